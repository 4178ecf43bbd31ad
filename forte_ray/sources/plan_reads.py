"""Plan a source's readers: sort DICOM files into volumes, and settle the types of the user's columns.

Tars and volumes are not gone through, unless a count is asked for. The work is cut into jobs whose results are
JSON, so that a cluster can run them and a rerun can skip them.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from forte_ray.columns import (
    DAMAGE_KIND,
    DECODED_COLUMNS,
    ERROR,
    FOLDER,
    GEOMETRY,
    ID,
    IMAGE,
    PIXEL_GRID,
    PROPERTIES,
    SLICE_COLUMNS,
    appearance_column,
    damaged_column,
    embedding_column,
    patches_column,
)
from forte_ray.errors import EmptySource, listed
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.file_contents import Probe, probe
from forte_ray.sources.formats.base import (
    Failure,
    Reader,
    RowReader,
    as_types,
    common_type,
    key_of,
    version_of,
)
from forte_ray.sources.formats.image_files import ImageFiles, InputFile, access_probes
from forte_ray.sources.formats.marks import MOST_MARKS
from forte_ray.sources.formats.parquet import ParquetRows
from forte_ray.sources.formats.selected_rows import SelectedRows
from forte_ray.sources.mri.assembly import assemble
from forte_ray.sources.mri.volumes import TYPES, Volumes
from forte_ray.sources.rows import Rows
from forte_ray.sources.source import Item, MissingColumn, Source
from forte_ray.sources.unsupported import note_left_out
from forte_ray.storage.paths import File


class Job(NamedTuple):
    key: int  # equal for jobs with the same result
    call: Callable[[], Any]


JobRunner = Callable[[str, Sequence[Job]], list[Any]]  # takes a label, and gives each job's result
Thing = TypeVar("Thing")

_TYPED_FROM = 8  # rows
_JOB_FILES = 256
_JOB_BYTES = 128 << 20


def run_here(label: str, jobs: Sequence[Job]) -> list[Any]:
    return [job.call() for job in jobs]


def no_rows(source: Source) -> EmptySource:
    return EmptySource(f"The source {source} is empty. None of its files holds an image. Give one that does.")


def plan_reads(source: Source, run: JobRunner = run_here, count: bool = False) -> Rows:
    """Return a source's rows. With ``count``, archives and volumes are gone through, so that the rows have numbers."""
    readers, skipped, without_rows = readers_of(source, run, count)
    if not readers:
        raise no_rows(source)
    of_slices = source.record.of_slices or any(isinstance(reader, Volumes) for reader in readers)
    columns = {name: _column_type(name, readers, source) for name in source.passthrough if name != ID}
    if of_slices:
        columns |= {
            name: _column_type(name, readers, source) for name in SLICE_COLUMNS if name not in columns
        }
        columns |= {GEOMETRY: TYPES[GEOMETRY], PROPERTIES: pa.string()}
    columns |= {ID: pa.string(), ERROR: pa.string()}
    if source.holds_images:
        columns[IMAGE] = pa.large_binary()
    else:
        columns |= dict.fromkeys([*DECODED_COLUMNS, DAMAGE_KIND], pa.string())
        if source.with_grids:
            columns[PIXEL_GRID] = pa.string()
        further = [
            column(name) for name in source.appearances for column in (appearance_column, damaged_column)
        ]
        further += [patches_column(name) for name, spec in source.record.specs.items() if spec.bank]
        vectors = [*map(embedding_column, source.widths), *further]
        columns |= dict.fromkeys(vectors, pa.list_(pa.float32()))
    return Rows(source, readers, pa.schema(columns), of_slices, skipped, without_rows)


def _column_type(name: str, readers: Sequence[RowReader], source: Source) -> pa.DataType:
    offered = [columns for reader in readers if (columns := reader.columns) is not None]
    kinds = [columns[name] for columns in offered if name in columns]
    if name in source.passthrough and name not in source.guessed_columns and offered and not kinds:
        known = listed(dict.fromkeys(itertools.chain(*offered)))
        hint = f" If {source.tables[0]} has it, name that table as a source." if source.tables else ""
        raise MissingColumn(f"{source} has no column {name}. Its columns include: {known}.{hint}", name)
    if name in source.passthrough and name not in source.guessed_columns and len(kinds) < len(offered):
        note(
            "missing_column",
            f"Some of the source's files have no column {name}, so it is null in their rows.",
        )
    return TYPES[name] if name in TYPES and not kinds else common_type(kinds)


def _typed(
    archives: Sequence[Reader], passthrough: Sequence[str], run: JobRunner, count: bool
) -> list[Reader]:
    """Give archives their columns' types. The first rows suggest those, unless they lack one of the user's columns."""
    if archives and not count:
        named = [name for name in passthrough if name not in (ID, FOLDER)]
        types = archives[0].count_rows(named, _TYPED_FROM)["types"] if named else {}
        if all(types.get(name, "null") != "null" for name in named):
            return [archive.knowing(types | {FOLDER: "string"}) for archive in archives]
    stride = sum(archive.weight for archive in archives) // MOST_MARKS + 1
    jobs = [
        Job(
            key_of(archive.units(), passthrough),
            functools.partial(archive.count_rows, passthrough, None, stride),
        )
        for archive in archives
    ]
    return [
        archive.knowing(**counted) for archive, counted in zip(archives, run("Indexing", jobs), strict=True)
    ]


class Readers(NamedTuple):
    readers: list[RowReader]  # in the source's order
    skipped: int  # DICOM and CIFTI objects that hold no image
    without_rows: list[File]  # those, and all other files that were looked into and are not read


def readers_of(source: Source, run: JobRunner = run_here, count: bool = False) -> Readers:
    """Look into the files that need it, and return the source's readers."""
    items: dict[int, Item] = dict(enumerate(source.items))
    archives = {place: item for place, item in items.items() if isinstance(item, Reader)}
    items |= zip(archives, _typed(list(archives.values()), source.passthrough, run, count), strict=True)
    unsure = {
        place: item
        for place, item in items.items()
        if isinstance(item, InputFile) and (item.sidecars or not item.named_as(*IMAGE_SUFFIXES))
    }
    probes = dict(zip(unsure, _probes_of(list(unsure.values()), source, run), strict=True))
    volumes = assemble(unsure, probes, source)
    in_scans = {file for scan in volumes.values() for file in scan.files}
    without_rows = {}
    for place, result in probes.items():
        entry = unsure[place]
        if entry.file in in_scans:
            del items[place]
        elif error := result.get("error"):
            items[place] = Failure(entry.name, error, entry.values, entry.file)
        elif result["kind"] != "image":
            del items[place]
            without_rows[entry.file] = result["kind"]
    note_left_out([file for file, kind in without_rows.items() if kind is None])
    items |= zip(volumes, _counted(list(volumes.values()), run) if count else volumes.values(), strict=True)
    readers = _joined([items[place] for place in sorted(items)], _sidecar_types(probes.values()))
    selected = [_selected(reader, source) for reader in readers]
    skipped = sum(result["kind"] == "no image" for result in probes.values())
    empty = [reader.file for reader in selected if isinstance(reader, Reader) and reader.count == 0]
    return Readers([reader for reader in selected if reader.count != 0], skipped, [*without_rows, *empty])


def _probes_of(entries: Sequence[InputFile], source: Source, run: JobRunner) -> Iterator[Probe]:
    jobs = []
    for batch in _batches(entries, lambda entry: [entry]):
        shared = [source.descriptions.get(entry.file.location, []) for entry in batch]
        versions = [list(map(version_of, files)) for files in shared]
        key = key_of([entry.key for entry in batch], source.passthrough, source.secret, versions)
        jobs.append(Job(key, functools.partial(_probe_all, batch, shared, source.passthrough, source.secret)))
    return itertools.chain(*run("Opening", jobs))


def _counted(scans: Sequence[Volumes], run: JobRunner) -> list[Volumes]:
    jobs = [
        Job(key_of([volumes.units() for volumes in batch]), functools.partial(_count_all, batch))
        for batch in _batches(scans, lambda volumes: volumes.entries)
    ]
    counts = itertools.chain(*run("Slicing", jobs))
    return [volumes.knowing(rows) for volumes, rows in zip(scans, counts, strict=True)]


def _sidecar_types(probes: Iterable[Probe]) -> dict[str, pa.DataType]:
    kinds: dict[str, set[pa.DataType]] = {}
    for result in probes:
        for name, kind in as_types(result.get("types", {})).items():
            kinds.setdefault(name, set()).add(kind)
    return {name: common_type(seen) for name, seen in kinds.items()}


def _selected(reader: RowReader, source: Source) -> RowReader:
    if isinstance(reader, Reader | ParquetRows) and reader.file in source.picked:
        return SelectedRows(reader, source.picked[reader.file])
    return reader


def _batches(things: Sequence[Thing], files: Callable[[Thing], Sequence[InputFile]]) -> Iterator[list[Thing]]:
    batch = []
    count = 0
    size = 0
    for thing in things:
        batch.append(thing)
        count += len(files(thing))
        size += sum(entry.file.size for entry in files(thing))
        if count >= _JOB_FILES or size >= _JOB_BYTES:
            yield batch
            batch = []
            count = 0
            size = 0
    if batch:
        yield batch


def _probe_all(
    entries: Sequence[InputFile], shared: Sequence[Sequence[File]], wanted: Sequence[str], secret: str
) -> list[Probe]:
    others = access_probes(entries)
    return [probe(entry, others, wanted, secret, files) for entry, files in zip(entries, shared, strict=True)]


def _count_all(batch: Sequence[Volumes]) -> list[int]:
    return [volumes.count_rows() for volumes in batch]


def _joined(items: Sequence[Item], described: dict[str, pa.DataType]) -> Iterator[RowReader]:
    """Yield the readers, with one for neighbouring image files that have the same columns."""

    def key(item: Item) -> Any:
        return isinstance(item, InputFile) and (item.listed and item.listed.types,)

    for are_files, run in itertools.groupby(items, key):
        group: list[Any] = list(run)
        yield from [ImageFiles(group, {**described, **group[0].types})] if are_files else group
