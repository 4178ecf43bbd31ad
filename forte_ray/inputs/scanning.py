"""Find a source's readers: sort DICOM files into volumes, and settle the types of the kept columns.

Tars and volumes are not gone through, unless a count is asked for. The work is cut into jobs whose results are
JSON, so that a cluster can run them and a rerun can skip them.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from forte_ray.columns import (
    ERROR,
    FOLDER,
    GEOMETRY,
    ID,
    IMAGE,
    NEAR_HASH,
    PIXEL_HASH,
    SLICE_COLUMNS,
    appearance_column,
    embedding_column,
)
from forte_ray.errors import EmptySource, listed, note
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.inputs.mri.assembly import assemble
from forte_ray.inputs.mri.volumes import TYPES, Volumes
from forte_ray.inputs.probing import Probe, probe
from forte_ray.inputs.readers.base import Failure, Reader, RowReader, as_types, common_type, key_of
from forte_ray.inputs.readers.image_files import ImageFiles, InputFile, access_probes
from forte_ray.inputs.readers.parquet import ParquetRows
from forte_ray.inputs.readers.picked import Picked
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.source import Item, MissingColumn, Source
from forte_ray.inputs.unread import note_left_out


class Job(NamedTuple):
    key: int  # equal for jobs with the same result
    call: Callable[[], Any]


Runner = Callable[[str, Sequence[Job]], list[Any]]  # takes a label, and gives each job's result
Thing = TypeVar("Thing")

_TYPED_FROM = 8  # rows
_JOB_FILES = 256
_JOB_BYTES = 128 << 20


def run_here(label: str, jobs: Sequence[Job]) -> list[Any]:
    return [job.call() for job in jobs]


def no_rows(source: Source) -> EmptySource:
    return EmptySource(f"The source {source} is empty. None of its files holds an image. Give one that does.")


def scan(source: Source, run: Runner = run_here, count: bool = False) -> Rows:
    readers, skipped = readers_of(source, run, count)
    if not readers:
        raise no_rows(source)
    of_slices = source.of_slices or any(isinstance(reader, Volumes) for reader in readers)
    columns = {name: _column_type(name, readers, source) for name in source.kept if name != ID}
    if of_slices:
        columns |= {
            name: _column_type(name, readers, source) for name in SLICE_COLUMNS if name not in columns
        }
        columns[GEOMETRY] = TYPES[GEOMETRY]
    columns |= {ID: pa.string(), ERROR: pa.string()}
    if source.holds_images:
        columns[IMAGE] = pa.large_binary()
    else:
        columns |= {PIXEL_HASH: pa.string(), NEAR_HASH: pa.string()}
        vectors = [*map(embedding_column, source.widths), *map(appearance_column, source.appearances)]
        columns |= dict.fromkeys(vectors, pa.list_(pa.float32()))
    return Rows(source, readers, pa.schema(columns), of_slices, skipped)


def _column_type(name: str, readers: Sequence[RowReader], source: Source) -> pa.DataType:
    offered = [columns for reader in readers if (columns := reader.columns) is not None]
    kinds = [columns[name] for columns in offered if name in columns]
    if name in source.kept and offered and not kinds:
        known = listed(dict.fromkeys(itertools.chain(*offered)))
        hint = f" If {source.tables[0]} has it, name that table as a source." if source.tables else ""
        raise MissingColumn(f"{source} has no column {name}. Its columns include: {known}.{hint}", name)
    if name in source.kept and len(kinds) < len(offered):
        note(f"Some of the source's files have no column {name}, so it is null in their rows.")
    return TYPES[name] if name in TYPES and not kinds else common_type(kinds)


def _typed(archives: Sequence[Reader], kept: Sequence[str], run: Runner, count: bool) -> list[Reader]:
    """The first rows suggest the types. If they don't show every kept column, all rows are gone through."""
    if archives and not count:
        named = [name for name in kept if name not in (ID, FOLDER)]
        types = archives[0].count_rows(named, _TYPED_FROM)["types"] if named else {}
        if all(types.get(name, "null") != "null" for name in named):
            return [archive.knowing(types | {FOLDER: "string"}) for archive in archives]
    jobs = [Job(key_of(one.units(), kept), functools.partial(one.count_rows, kept)) for one in archives]
    return [archive.knowing(**found) for archive, found in zip(archives, run("Indexing", jobs), strict=True)]


def readers_of(source: Source, run: Runner = run_here, count: bool = False) -> tuple[list[RowReader], int]:
    """The readers in the source's order, and how many DICOM and CIFTI objects were skipped."""
    items: dict[int, Item] = dict(enumerate(source.items))
    archives = {place: item for place, item in items.items() if isinstance(item, Reader)}
    items |= zip(archives, _typed(list(archives.values()), source.kept, run, count), strict=True)

    unsure = {
        place: item
        for place, item in items.items()
        if isinstance(item, InputFile) and (item.sidecars or not item.named_as(*IMAGE_SUFFIXES))
    }
    batches = _batches(list(unsure.values()), lambda entry: [entry])
    about = source.kept, source.secret
    jobs = [Job(key_of([e.key for e in b], about), functools.partial(_probe_all, b, *about)) for b in batches]
    results = run("Opening", jobs)
    probes: dict[int, Probe] = dict(zip(unsure, itertools.chain(*results), strict=True))
    for place, found in probes.items():
        entry = unsure[place]
        if error := found.get("error"):
            items[place] = Failure(entry.name, error, entry.values)
        elif found["kind"] != "image":
            del items[place]
    note_left_out(
        [
            unsure[place].file
            for place, found in probes.items()
            if found["kind"] is None and place not in items
        ]
    )

    volumes, patients = assemble(unsure, probes, source)
    if volumes and not source.uploaded:
        note(patients)
    items |= volumes
    if count:
        batched = _batches(list(volumes.values()), lambda own: own.entries)
        jobs = [Job(key_of([v.units() for v in b]), functools.partial(_count_all, b)) for b in batched]
        counts = zip(volumes.items(), itertools.chain(*run("Slicing", jobs)), strict=True)
        items |= {place: own.knowing(rows) for (place, own), rows in counts}

    described = {(name, kind) for found in probes.values() for name, kind in found.get("types", {}).items()}
    types = {
        name: common_type(as_types({name: k})[name] for n, k in described if n == name)
        for name, _ in described
    }
    readers = _joined([items[place] for place in sorted(items)], types)
    readers = (
        Picked(reader, source.picked[reader.file])
        if isinstance(reader, Reader | ParquetRows) and reader.file in source.picked
        else reader
        for reader in readers
    )
    skipped = sum(found["kind"] == "no image" for found in probes.values())
    return [reader for reader in readers if reader.count != 0], skipped


def _batches(things: Sequence[Thing], files: Callable[[Thing], Sequence[InputFile]]) -> Iterator[list[Thing]]:
    batch, count, size = [], 0, 0
    for thing in things:
        batch.append(thing)
        count += len(files(thing))
        size += sum(entry.file.size for entry in files(thing))
        if count >= _JOB_FILES or size >= _JOB_BYTES:
            yield batch
            batch, count, size = [], 0, 0
    if batch:
        yield batch


def _probe_all(entries: Sequence[InputFile], wanted: Sequence[str], secret: str) -> list[Probe]:
    others = access_probes(entries)
    return [probe(entry, others, wanted, secret) for entry in entries]


def _count_all(batch: Sequence[Volumes]) -> list[int]:
    return [volumes.count_rows() for volumes in batch]


def _joined(items: Sequence[Item], described: dict[str, pa.DataType]) -> Iterator[RowReader]:
    """Neighbouring files with the same columns share a reader."""

    def key(item: Item) -> Any:
        return isinstance(item, InputFile) and (item.listed and item.listed.types,)

    for are_files, run in itertools.groupby(items, key):
        group: list[Any] = list(run)
        yield from [ImageFiles(group, {**described, **group[0].types})] if are_files else group
