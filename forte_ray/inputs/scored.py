"""The scores that a finished run has left, and a choice among their rows."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, SUSPECT_GROUP, VOLUME, beside, regrouped
from forte_ray.errors import InputError, Unreadable
from forte_ray.forms import conform, stored
from forte_ray.inputs.id_lists import IdList
from forte_ray.inputs.readers.footers import open_parquet
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import File, Location, accessing, each
from forte_ray.storage.run_folder import FINISHED, STARTED, VOLUMES

COMMANDS = ("score", "audit", "inspect")

_NAMED = ("is_outlier", "is_discovery", "is_learned_discovery")


def record_in(run: Location) -> dict[str, Any]:
    """Empty, unless this is the folder of a run with scores."""
    try:
        record = json.loads((run / STARTED).read()) if (run / STARTED).file() else {}
        return record if record["command"] in COMMANDS else {}
    except (ValueError, KeyError, TypeError):
        return {}


def _shape(file: File) -> tuple[int, list[str]]:
    try:
        with open_parquet(file) as parquet:
            return parquet.metadata.num_rows, parquet.schema_arrow.names
    except Unreadable as error:
        raise InputError(f"Can't read {file.location}: {error}. Restore it from a copy.") from None


@dataclass(frozen=True)
class Scores:
    run: Location
    command: str
    kept: Sequence[str]  # the user's columns
    columns: Sequence[str]
    parts: Sequence[Location]
    starts: np.ndarray  # (parts + 1,) row numbers
    volumes: Location | None
    dropped_scans: pa.Array

    @classmethod
    def open(cls, run: Location) -> Self:
        with accessing(run):
            if run.name == "scores" and not record_in(run) and record_in(run.parent):
                run = run.parent
            if not (record := record_in(run)):
                raise InputError(
                    f"{run} holds no scores. Give a folder that `score`, `audit` or `inspect` wrote."
                )
            if not (run / FINISHED).file():
                raise InputError(
                    f"{run} is the output of a run that has not finished. Run that command again."
                )
            folder = run if record["command"] == "score" else run / "scores"
            files = list(parts_in(folder).values())
            shapes, volumes = each(_shape, files), (folder / VOLUMES).file() and folder / VOLUMES
            starts = np.cumsum([0, *(rows for rows, _ in shapes)])
            with stored(run):
                read = int(json.loads((run / FINISHED).read())["counts"]["read"])
                conform(record["kept columns"], list[str])
            if not files or starts[-1] != read:
                raise InputError(
                    f"{run} has lost some of its scores. Restore it from a copy, or run the command again."
                )
        parts, nothing = [file.location for file in files], pa.array([], pa.string())
        own = cls(
            run, record["command"], record["kept columns"], shapes[0][1], parts, starts, volumes, nothing
        )
        return (
            replace(
                own,
                dropped_scans=pc.filter(
                    (scans := own.scans())[ID], pc.invert(scans["keep"])
                ).combine_chunks(),
            )
            if volumes
            else own
        )

    def __len__(self) -> int:
        return int(self.starts[-1])

    def scans(self) -> pa.Table:
        """A row for each, called by its volume. One that has no verdict is kept if all its slices are."""
        assert self.volumes
        table = read_part(self.volumes)
        keep = table["keep"] if "keep" in table.column_names else pa.nulls(len(table), pa.bool_())
        if keep.null_count:
            keep = pc.coalesce(keep, pc.equal(pc.add(table["failed"], table["flagged"]), 0))
        table = table.select([name for name in table.column_names if name != "keep"])
        return (
            table.drop_columns(VOLUME)
            .add_column(0, ID, table[VOLUME].cast(pa.string()))
            .add_column(1, "keep", keep)
        )

    def between(self, start: int, stop: int) -> Self:
        """Knows only the parts that hold these rows."""
        first, last = (
            int(np.searchsorted(self.starts, start, "right")) - 1,
            int(np.searchsorted(self.starts, stop)),
        )
        return replace(self, parts=self.parts[first:last], starts=self.starts[first : last + 1])

    def tables(self, also: Sequence[str] | None = ()) -> Iterator[pa.Table]:
        """Each part's columns for ``Choice``, and ``also`` these. None is all."""
        own = ID, ERROR, VOLUME, *_NAMED, beside(self.kept, "keep"), beside(self.kept, SUSPECT_GROUP)
        wanted = [name for name in self.columns if also is None or name in (*own, *also)]
        for start in range(0, len(self.parts), 4):
            yield from each(lambda part: read_part(part, wanted), self.parts[start : start + 4])

    def keeps(self, table: pa.Table) -> np.ndarray:
        """Format version 1 has no `keep`. A slice goes with its scan."""
        if (name := beside(self.kept, "keep")) in table.column_names:
            keep = table[name].to_numpy()
        else:
            named = [table[name].fill_null(False).to_numpy() for name in _NAMED if name in table.column_names]
            keep = table[ERROR].is_null().to_numpy() & ~np.any(named, axis=0)
        if not self.volumes or VOLUME not in table.column_names:
            return keep
        whole = ~pc.is_in(table[VOLUME].cast(pa.string()), self.dropped_scans).to_numpy()
        return np.where(table[VOLUME].is_valid().to_numpy(), whole, keep)

    def listed(self, table: pa.Table, picks: IdList) -> np.ndarray:
        names = [name for name in (ID, *[VOLUME] * bool(self.volumes)) if name in table.column_names]
        masks = [pc.is_in(table[name].cast(pa.large_string()), picks.ids) for name in names]
        if (name := beside(self.kept, SUSPECT_GROUP)) in table.column_names:
            masks.append(pc.is_in(table[name], pa.array(picks.groups, pa.int64())))
        return np.any([mask.to_numpy() for mask in masks], axis=0)


@dataclass(frozen=True)
class Choice:
    """The rows with `keep`, unless a list takes their place or adds to them."""

    scores: Scores
    with_kept: bool = True
    listed: np.ndarray | None = None  # the ascending numbers of further rows
    scans: pa.Array | None = None  # the volumes of those
    others: bool = False  # all rows but these

    @classmethod
    def of(cls, scores: Scores, with_kept: bool, lists: Sequence[IdList], others: bool = False) -> Self:
        """A list is matched once, since a table of its ids is slow to build for each part."""
        if not lists:
            return cls(scores, with_kept, others=others)
        ids = pa.concat_arrays([one.ids for one in lists]).unique()
        picks = lists[0]._replace(ids=ids, groups=[group for one in lists for group in one.groups])
        rows, found, start = [], [], 0
        for table in regrouped(scores.tables(), max(len(ids), 1 << 16)):
            mask = scores.listed(table, picks)
            rows.append(start + np.flatnonzero(mask))
            found.append(table.filter(mask).select([ID, *[VOLUME] * bool(scores.volumes)]))
            start += len(table)
        names = [
            column.cast(pa.large_string()).combine_chunks() for column in pa.concat_tables(found).columns
        ]
        if len(unknown := ids.filter(pc.invert(pc.is_in(ids, pa.concat_arrays(names))))):
            raise InputError(
                f"{len(unknown):,} id(s) of the list are not in {scores.run}, such as {unknown[0].as_py()!r}. "
                "Give the run that it was made from. A spreadsheet may have changed ids that look like numbers."
            )
        return cls(
            scores,
            with_kept,
            np.concatenate(rows),
            names[-1].drop_null().unique() if scores.volumes else None,
            others,
        )

    def between(self, start: int, stop: int) -> Self:
        scores = self.scores.between(start, stop)
        if self.listed is None:
            return replace(self, scores=scores)
        return replace(
            self,
            scores=scores,
            listed=self.listed[slice(*np.searchsorted(self.listed, scores.starts[[0, -1]]))],
        )

    def _mask(self, table: pa.Table, start: int | None) -> np.ndarray:
        mask = self.scores.keeps(table) & self.with_kept
        if self.listed is not None and start is not None:
            mask[self.listed[slice(*np.searchsorted(self.listed, [start, start + len(table)]))] - start] = (
                True
            )
        if self.scans is not None:
            mask |= pc.is_in(
                table[ID if start is None else VOLUME].cast(pa.large_string()), self.scans
            ).to_numpy()
        return mask ^ self.others

    def tables(self, also: Sequence[str] | None = ()) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Each part, with a mask of its chosen rows."""
        for table, start in zip(self.scores.tables(also), self.scores.starts, strict=False):
            yield table, self._mask(table, int(start))

    def among_scans(self) -> pa.Table:
        table = self.scores.scans()
        plain = replace(self, scores=replace(self.scores, kept=()))
        return table.filter(plain._mask(table, None))

    def of_file(self, mask: np.ndarray) -> bool:
        """Whether to take a scan's file, which may hold several volumes. It is kept only if all of them are."""
        return bool(mask.any() if self.others or not self.with_kept else len(mask) and mask.all())
