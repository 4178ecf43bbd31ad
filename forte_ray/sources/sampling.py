"""Draw some of a source's rows at random, without decoding any.

Without groups, every set of that many rows is equally likely, however the shards differ in size. With groups, each
group has the same chance, and none gives a second row until all have given one. A scan is drawn whole, as one row.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from forte_ray.columns import ERROR, ID, ROW, VOLUME
from forte_ray.sources.formats.base import Failure, RowReader, as_text, key_of
from forte_ray.sources.formats.image_files import ImageFiles
from forte_ray.sources.formats.selected_rows import SelectedRows
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.sources.plan_reads import Job, JobRunner
from forte_ray.sources.rows import Partition, Rows, expanded

_JOBS, _JOB_ROWS = 256, 50_000  # the most jobs that read a column of groups, and the fewest rows for one


class SampleRequest(NamedTuple):
    size: int
    group_by: str | None  # as the user or the model named it


def drawn(rows: Rows, sample: SampleRequest, run: JobRunner) -> Rows:
    """Return a random sample of the rows, which is the same for the same source. Rows of anything but scans must be
    counted.
    """
    seed = key_of(rows.source.identity())
    grouping = rows.grouping(sample.group_by)
    if rows.of_slices and rows.source.holds_images:
        return _scans(rows, sample.size, grouping, seed)
    if rows.count <= sample.size:
        return rows
    if grouping or rows.of_slices:
        total, chosen = _by_groups(rows, sample.size, grouping, seed, run)
    else:
        total = rows.count
        chosen = np.random.default_rng(seed).choice(rows.count, sample.size, replace=False)
    if len(chosen) == rows.count:
        return rows
    return replace(rows, readers=list(_taken(rows.readers, np.sort(chosen))), drawn_from=total)


def in_turns(runs: np.ndarray, most: int) -> np.ndarray:
    """Keep the (n, 4) runs of rows of the first ``most`` things, when the groups take turns to give one.

    A run has its group's lot, its thing's lot, its first row and its length. What is first among all runs is also
    first among any part of them, so parts can be thinned on their own.
    """
    things, thing = np.unique(runs[:, :2], axis=0, return_inverse=True)
    turn = np.arange(len(things)) - np.searchsorted(things[:, 0], things[:, 0])
    return runs[np.isin(thing, np.lexsort((things[:, 0], turn))[:most])]


def _by_groups(
    rows: Rows, size: int, grouping: str | None, seed: int, run: JobRunner
) -> tuple[int, np.ndarray]:
    """Return how many rows or scans there are, and the drawn rows' numbers."""
    names = dict.fromkeys([ID, ERROR, *filter(None, [grouping]), *([VOLUME] if rows.of_slices else [])])
    labels = replace(rows, schema=pa.schema(map(rows.schema.field, names)))
    jobs = [
        Job(
            key_of(seed, part.start, size, grouping), functools.partial(_first_of, part, size, grouping, seed)
        )
        for part in labels.partitions(max(_JOB_ROWS, rows.count // _JOBS))
    ]
    results = run("Drawing", jobs)
    runs = np.vstack([np.array(result["runs"], np.int64).reshape(-1, 4) for result in results])
    ends = [result["ends"] for result in results]
    # A scan that spans two jobs was counted by both.
    split = sum(before[1] == after[0] for before, after in itertools.pairwise(ends))
    return sum(result["things"] for result in results) - split, expanded(in_turns(runs, size)[:, 2:])


def _first_of(part: Partition, size: int, grouping: str | None, seed: int) -> dict[str, object]:
    held = [np.empty((0, 4), np.int64)]
    things = 0
    first = None
    last = None
    for table in part.read():
        numbers = table[ROW].to_pylist()
        nothing = [None] * len(table)
        scans = table[VOLUME].to_pylist() if VOLUME in table.column_names else nothing
        runs: list[list[int]] = []
        for row, scan, group in zip(
            numbers, scans, table[grouping].to_pylist() if grouping else nothing, strict=True
        ):
            lot = key_of(seed, row if scan is None else scan)
            things = things + (lot != last)
            first = first or lot
            last = lot
            runs.append([lot if group is None else key_of(seed, "group", as_text(group)), lot, row, 1])
        held.append(np.array(runs, np.int64).reshape(-1, 4))
        if len(held) > 1024:
            held = [in_turns(np.vstack(held), size)]
    return {"runs": in_turns(np.vstack(held), size).tolist(), "things": things, "ends": [first, last]}


def _scans(rows: Rows, size: int, grouping: str | None, seed: int) -> Rows:
    """Draw whole scans, whose headers say whose they are. Any other file among them is drawn whole too."""
    files = [
        part
        for reader in rows.readers
        for part in (reader.split(1) if isinstance(reader, ImageFiles) else [reader])
    ]
    if len(files) <= size:
        return rows

    def group(number: int, reader: RowReader) -> object:
        known = (
            reader.row(reader.entries[0], "", "")
            if isinstance(reader, Volumes) and grouping != VOLUME
            else {}
        )
        return as_text(known.get(grouping or "")) or number

    runs = [[key_of(seed, "group", group(n, part)), key_of(seed, n), n, 1] for n, part in enumerate(files)]
    chosen = in_turns(np.array(runs, np.int64), size)[:, 2]
    return replace(rows, readers=[files[number] for number in chosen], drawn_from=len(files))


def _taken(readers: Sequence[RowReader], chosen: np.ndarray) -> Iterator[RowReader]:
    starts = np.cumsum([0, *(reader.count or 0 for reader in readers)])
    cuts = np.searchsorted(chosen, starts)
    for number in np.flatnonzero(np.diff(cuts)).tolist():
        reader = readers[number]
        offsets = chosen[cuts[number] : cuts[number + 1]] - starts[number]
        if isinstance(reader, ImageFiles):
            yield reader.only(offsets)
        elif isinstance(reader, SelectedRows):
            yield SelectedRows(reader.whole, reader.offsets[offsets])
        else:
            yield reader if isinstance(reader, Failure) else SelectedRows(reader, offsets)
