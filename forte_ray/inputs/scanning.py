"""Find a source's rows: go through its tars, sort DICOM files into volumes, and count slices.

The work is cut into jobs whose results are JSON, so that a cluster can run them and a rerun can skip them.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from forte_ray.columns import ERROR, ID, IMAGE, PIXEL_HASH, SLICE_COLUMNS, embedding_column
from forte_ray.errors import EmptySource, listed, note
from forte_ray.images.formats import IMAGE_SUFFIXES
from forte_ray.inputs.mri.nifti import NiftiFile
from forte_ray.inputs.mri.patients import patients_by_path, pseudonym
from forte_ray.inputs.mri.series import DicomSeries
from forte_ray.inputs.mri.volumes import Volumes
from forte_ray.inputs.probing import Probe, probe
from forte_ray.inputs.readers.base import Failure, RowReader, common_type
from forte_ray.inputs.readers.image_files import ImageFiles, InputFile, access_probes
from forte_ray.inputs.readers.sidecars import as_types
from forte_ray.inputs.readers.tars import Tar
from forte_ray.inputs.rows import Rows
from forte_ray.inputs.source import Item, MissingColumn, Source

Job = Callable[[], Any]
Runner = Callable[[str, Sequence[Job]], list[Any]]  # takes a label, and gives each job's result
Thing = TypeVar("Thing")

_JOB_FILES = 256
_JOB_BYTES = 128 << 20


def run_here(label: str, jobs: Sequence[Job]) -> list[Any]:
    return [job() for job in jobs]


def scan(source: Source, run: Runner = run_here) -> Rows:
    spans, skipped = spans_of(source, run)
    if not (count := sum(map(len, spans))):
        raise EmptySource(
            f"The source {source} is empty. None of its files holds an image. Give one that does."
        )
    of_slices = source.of_slices or any(isinstance(span, Volumes) for span in spans)
    columns = {name: _column_type(name, spans, source) for name in source.kept if name != ID}
    if of_slices:
        columns |= {name: _column_type(name, spans, source) for name in SLICE_COLUMNS if name not in columns}
    columns |= {ID: pa.string(), ERROR: pa.string()}
    if source.holds_images:
        columns[IMAGE] = pa.large_binary()
    else:
        columns[PIXEL_HASH] = pa.string()
        columns |= {embedding_column(encoder): pa.list_(pa.float32()) for encoder in source.widths}
    return Rows(source, spans, pa.schema(columns), count, of_slices, skipped)


def _column_type(name: str, spans: Sequence[RowReader], source: Source) -> pa.DataType:
    offered = [columns for span in spans if (columns := span.columns) is not None]
    kinds = [columns[name] for columns in offered if name in columns]
    if name in source.kept and offered and not kinds:
        known = listed(dict.fromkeys(itertools.chain(*offered)))
        raise MissingColumn(f"{source} has no column {name}. Its columns include: {known}.", name)
    if name in source.kept and len(kinds) < len(offered):
        note(f"Some of the source's files have no column {name}, so it is null in their rows.")
    return common_type(kinds)


def spans_of(source: Source, run: Runner = run_here) -> tuple[list[RowReader], int]:
    """The spans in the source's order, and how many DICOM objects were skipped."""
    items: dict[int, Item] = dict(enumerate(source.items))
    tars = {place: item for place, item in items.items() if isinstance(item, Tar)}
    surveys = run("Indexing", [functools.partial(tar.survey, source.kept) for tar in tars.values()])
    items |= {place: tar.surveyed(survey) for (place, tar), survey in zip(tars.items(), surveys, strict=True)}

    unsure = {
        place: item
        for place, item in items.items()
        if isinstance(item, InputFile) and (item.sidecars or not item.named_as(*IMAGE_SUFFIXES))
    }
    batches = _batches(list(unsure.values()), lambda entry: [entry])
    results = run(
        "Opening", [functools.partial(_probe_all, batch, source.kept, source.secret) for batch in batches]
    )
    probes: dict[int, Probe] = dict(zip(unsure, itertools.chain(*results), strict=True))
    for place, found in probes.items():
        entry = unsure[place]
        if error := found.get("error"):
            items[place] = Failure(entry.name, error, entry.values)
        elif found["kind"] != "image":
            del items[place]
    if others := [
        unsure[place] for place, found in probes.items() if found["kind"] is None and place not in items
    ]:
        note(f"Left out {len(others):,} file(s) that hold no image, such as {others[0].file.location}.")

    volumes = _volumes(unsure, probes, source.secret)
    batched = _batches(list(volumes.values()), lambda own: own.entries)
    counts = itertools.chain(*run("Slicing", [functools.partial(_survey_all, batch) for batch in batched]))
    items |= {place: own.surveyed(rows) for (place, own), rows in zip(volumes.items(), counts, strict=True)}

    described = {(name, kind) for found in probes.values() for name, kind in found.get("types", {}).items()}
    types = {
        name: common_type(as_types({name: k})[name] for n, k in described if n == name)
        for name, _ in described
    }
    spans = _joined([items[place] for place in sorted(items)], types)
    return [span for span in spans if len(span)], Counter(found["kind"] for found in probes.values())[
        "other dicom"
    ]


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


def _survey_all(batch: Sequence[Volumes]) -> list[list[int]]:
    return [volumes.survey() for volumes in batch]


def _volumes(entries: dict[int, InputFile], probes: dict[int, Probe], secret: str) -> dict[int, Volumes]:
    """A series stands where its first file does."""
    places = [place for place, found in probes.items() if found["kind"] in ("dicom", "nifti")]
    patients = {}
    for place in places:
        about, header = entries[place].listed, probes[place].get("header")
        patients[place] = (
            pseudonym(about.patient, secret) if about and about.patient else header and header["patient"]
        )
    nameless = [place for place in places if not patients[place]]
    patients |= zip(
        nameless, patients_by_path([entries[place].file.location for place in nameless]), strict=True
    )

    volumes: dict[int, Volumes] = {}
    series: dict[tuple[str, str], list[int]] = {}
    for place in places:
        if header := probes[place].get("header"):
            series.setdefault((str(patients[place]), header["series"]), []).append(place)
        else:
            volumes[place] = NiftiFile(entries=[entries[place]], patient=str(patients[place]))
    for (patient, _), own in series.items():
        headers = [probes[place]["header"] for place in own]
        volumes[own[0]] = DicomSeries.assemble([entries[place] for place in own], headers, patient)
    return volumes


def _joined(items: Sequence[Item], described: dict[str, pa.DataType]) -> Iterator[RowReader]:
    """Neighbouring files with the same columns become one span."""

    def key(item: Item) -> Any:
        return isinstance(item, InputFile) and (item.listed and item.listed.types,)

    for are_files, run in itertools.groupby(items, key):
        group: list[Any] = list(run)
        yield from [ImageFiles(group, {**described, **group[0].types})] if are_files else group
