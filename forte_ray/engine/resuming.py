"""What an earlier try has left of a stage's work, even if the source has changed since."""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import xxhash

from forte_ray.engine.writing import Output, Work, record_of
from forte_ray.sources.formats.base import UNCOUNTED, key_of
from forte_ray.sources.rows import Partition, expanded
from forte_ray.storage.parts import WriteStats, part_at, parts_in
from forte_ray.storage.paths import File, thread_map

_LONGEST_UNIT = 1 << 32


def key_of_partition(partition: Partition) -> int:
    only = partition.only is not None and xxhash.xxh3_64_intdigest(partition.only.tobytes())
    return key_of(partition.start, only, partition.source_key, partition.schema.types, partition.version())


def take_stock(
    partitions: Sequence[Partition], output: Output
) -> tuple[dict[int, WriteStats], list[Work], int]:
    """Return the finished partitions by their start, the work that is left, and how many of its rows are saved.

    Files that are of no use are deleted. Those that belong to no finished partition leave the output.
    """
    by_key = {key_of_partition(partition): partition for partition in partitions}

    def summary(file: File) -> tuple[int, int, WriteStats] | None:
        if record := record_of(file):
            return record.partition, record.parts, record.stats
        file.location.remove()
        return None

    parts = list(parts_in(output.folder).values())
    by_partition: dict[int, list[tuple[File, int, WriteStats]]] = defaultdict(list)
    for file, about in zip(parts, thread_map(summary, parts), strict=True):
        if about:
            by_partition[about[0]].append((file, about[1], about[2]))
    done = {}
    stale = []
    for key, files in by_partition.items():
        if key in by_key:
            names = {part_at(output.folder, by_key[key].start + n).name for n in range(files[0][1])}
            placed = [stats for file, _, stats in files if file.location.name in names]
            if names and len(placed) == len(names):
                done[by_key.pop(key).start] = functools.reduce(operator.add, placed)
                files = [entry for entry in files if entry[0].location.name not in names]
        stale += [
            (file.location, f"{key}-{file.location.name.partition('.')[0]}.chunk") for file, _, _ in files
        ]
    thread_map(lambda move: move[0].move(output.waiting / move[1]), stale)

    chunks = [file for file in output.waiting.files() if file.location.name.endswith(".chunk")]
    saved = defaultdict(list)
    foreign = []
    rows = 0
    for file, about in zip(chunks, thread_map(summary, chunks), strict=True):
        if about and about[0] in by_key:
            saved[about[0]].append(file)
            rows += about[2].read
        elif about:
            foreign.append(file)
    if foreign:
        rows += _share_out(foreign, by_key, saved)
    return done, [Work(partition, key, saved[key]) for key, partition in by_key.items()], rows


def _share_out(files: Sequence[File], partitions: dict[int, Partition], saved: dict[int, list[File]]) -> int:
    """Give each partition the files that have rows of its units, and return how many rows those are."""
    runs = [record.runs if record else np.empty((0, 2), np.int64) for record in thread_map(record_of, files)]
    firsts, counts = np.vstack(runs).T
    order = np.argsort(firsts)
    rows = 0
    firsts, counts = firsts[order], counts[order]
    owners = np.repeat(np.arange(len(files)), list(map(len, runs)))[order]
    for key, partition in partitions.items():
        starts, lengths = partition.units({}).T
        stops = starts + np.where(lengths == UNCOUNTED, _LONGEST_UNIT, lengths)
        lows, highs = np.searchsorted(firsts, starts), np.searchsorted(firsts, stops)
        matches = expanded(np.column_stack([lows, highs - lows]))
        saved[key] += [files[owner] for owner in np.unique(owners[matches])]
        rows += int(counts[matches].sum())
    return rows
