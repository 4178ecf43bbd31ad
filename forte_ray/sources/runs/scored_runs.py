"""The scores that a finished run has left, and a selection among their rows."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, ROW, SUSPECT_GROUP, VOLUME, rebatch
from forte_ray.errors import InputError, Unreadable, rounded_up
from forte_ray.sources.formats.footers import open_parquet
from forte_ray.sources.runs.id_lists import ROW_NUMBER, RUN, IdList, comparable
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.storage.addresses import locate
from forte_ray.storage.migrations import score_column_names, upgrade_scores
from forte_ray.storage.parts import parts_in, read_part
from forte_ray.storage.paths import File, Location, accessing, printable, thread_map
from forte_ray.storage.run_folder import FINISHED, STARTED, VOLUMES
from forte_ray.validation import parsing_stored, validate

COMMANDS = ("score", "audit", "inspect")

LEAST_ALPHA = "least_alpha"  # among the counts of an audit whose alpha was out of reach

_NAMED = ("is_outlier", "is_discovery", "is_learned_discovery")


def record_in(run: Location) -> dict[str, Any]:
    """Return what identifies the run in a folder, or nothing unless that is a run with scores."""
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
class ScoredRun:
    """The folder of a finished `score`, `audit` or `inspect`."""

    run: Location
    command: str
    passthrough: Sequence[str]  # the user's columns
    columns: Mapping[str, str]  # from their stored names to their present ones
    parts: Sequence[Location]
    starts: np.ndarray  # (parts + 1,) row numbers
    volumes: Location | None
    dropped_scans: pa.Array
    least_alpha: float | None = None  # if the run's own alpha was below it, so that nothing could be flagged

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
            shapes = thread_map(_shape, files)
            volumes = (folder / VOLUMES).file() and folder / VOLUMES
            starts = np.cumsum([0, *(rows for rows, _ in shapes)])
            with parsing_stored(run):
                counts = json.loads((run / FINISHED).read())["counts"]
                read = int(counts["read"])
                least_alpha = counts.get(LEAST_ALPHA)
                validate(least_alpha, float | None)
                validate(record["kept columns"], list[str])
            if not files or starts[-1] != read:
                raise InputError(
                    f"{run} has lost some of its scores. Restore it from a copy, or run the command again."
                )
        names = score_column_names(shapes[0][1], record["kept columns"])
        passthrough = [names.get(name, name) for name in record["kept columns"]]
        parts = [file.location for file in files]
        scores = cls(
            run,
            record["command"],
            passthrough,
            names,
            parts,
            starts,
            volumes,
            pa.array([], pa.string()),
            least_alpha,
        )
        if not volumes:
            return scores
        scans = scores.scans()
        return replace(scores, dropped_scans=scans[ID].filter(pc.invert(scans["keep"])).combine_chunks())

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def id_columns(self) -> list[str]:
        """The columns by which a list may name rows."""
        return [ID, VOLUME] if self.volumes else [ID]

    def scans(self) -> pa.Table:
        """Return a row for each scan, with its volume as its id. One that has no verdict is kept if all its slices
        are.
        """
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
        """Return the run with only the parts that hold these rows."""
        first = int(np.searchsorted(self.starts, start, "right")) - 1
        last = int(np.searchsorted(self.starts, stop))
        return replace(self, parts=self.parts[first:last], starts=self.starts[first : last + 1])

    def tables(self, also: Sequence[str] | None = ()) -> Iterator[pa.Table]:
        """Yield each part with the columns that a ``Selection`` needs, and ``also`` these. None stands for all."""
        needed = ID, ERROR, VOLUME, *_NAMED, "keep", SUSPECT_GROUP
        wanted = {
            stored: name for stored, name in self.columns.items() if also is None or name in (*needed, *also)
        }

        def read(part: Location) -> pa.Table:
            return upgrade_scores(read_part(part, list(wanted)).rename_columns(list(wanted.values())))

        for start in range(0, len(self.parts), 4):
            yield from thread_map(read, self.parts[start : start + 4])

    def keeps(self, table: pa.Table) -> np.ndarray:
        """Return a mask of the rows that are kept. A slice goes with its scan."""
        keep = table["keep"].to_numpy()
        if not self.volumes or VOLUME not in table.column_names:
            return keep
        whole = ~pc.is_in(table[VOLUME].cast(pa.string()), self.dropped_scans).to_numpy()
        return np.where(table[VOLUME].is_valid().to_numpy(), whole, keep)

    def listed(self, table: pa.Table, id_list: IdList) -> np.ndarray:
        """Return a mask of the rows that a list names: by id, by scan, or by group of suspects."""
        names = [name for name in self.id_columns if name in table.column_names]
        masks = [pc.is_in(comparable(table[name]), id_list.ids) for name in names]
        if SUSPECT_GROUP in table.column_names:
            in_group = pc.is_in(table[SUSPECT_GROUP], pa.array(id_list.groups, pa.int64()))
            masks.append(pc.and_not(in_group, pc.is_in(comparable(table[ID]), id_list.excepted)))
        return np.any([mask.to_numpy(zero_copy_only=False) for mask in masks], axis=0)


@dataclass(frozen=True)
class Selection:
    """The rows with `keep`, unless a list takes their place or adds to them."""

    scores: ScoredRun
    with_kept: bool = True
    listed: np.ndarray | None = None  # the ascending numbers of further rows
    scans: pa.Array | None = None  # the volumes of those
    others: bool = False  # all rows but these
    minus: "Selection | None" = None  # rows that are taken out again
    is_picked: bool = False  # the rows were chosen by their embeddings, and so are no fair sample

    @classmethod
    def of(cls, scores: ScoredRun, with_kept: bool, lists: Sequence[IdList], others: bool = False) -> Self:
        """Select rows by `keep` and by lists. The lists are matched once, since a table of ids is slow to build."""
        if with_kept and scores.least_alpha:
            raise InputError(
                f"The model could flag nothing at the alpha of {scores.run}, so its kept rows are not known to be "
                f"ordinary. Audit again with --alpha {rounded_up(scores.least_alpha)} or more, or fit on more images."
            )
        if not lists:
            return cls(scores, with_kept, others=others)
        for id_list in lists:
            if id_list.groups and id_list.runs and scores.run not in map(locate, id_list.runs):
                raise InputError(
                    f"{id_list.location} chooses groups of suspects of {id_list.runs[0]}, and those of {scores.run} "
                    f"are others. Give that run. If it has only moved, change the list's column {RUN}."
                )
        joined = lists[0]._replace(
            ids=pa.concat_arrays([id_list.ids for id_list in lists]),
            numbers=pa.concat_arrays([id_list.numbers for id_list in lists]),
            groups=[group for id_list in lists for group in id_list.groups],
            excepted=pa.concat_arrays([id_list.excepted for id_list in lists]),
        )
        tables = []
        start = 0
        for table in rebatch(scores.tables(), max(len(joined.ids), 1 << 16)):
            numbered = table.select(scores.id_columns).append_column(ROW, [start + np.arange(len(table))])
            tables.append(numbered.filter(scores.listed(table, joined)))
            start += len(table)
        matched = pa.concat_tables(tables)
        names = pa.concat_arrays([comparable(matched[name]) for name in scores.id_columns])
        if len(unknown := joined.ids.filter(pc.invert(pc.is_in(joined.ids, names))).unique()):
            raise InputError(
                f"{len(unknown):,} id(s) of the list are not in {scores.run}, such as {unknown[0].as_py()!r}. "
                "Give the run that it was made from. A spreadsheet may have changed ids that look like numbers."
            )
        matched = matched.filter(_meant(matched, joined, scores.run))
        scans = matched[VOLUME].cast(pa.large_string()).drop_null().unique() if scores.volumes else None
        is_picked = any(id_list.is_picked for id_list in lists)
        return cls(scores, with_kept, matched[ROW].to_numpy(), scans, others, is_picked=is_picked)

    @classmethod
    def of_all(cls, scores: ScoredRun) -> Self:
        return cls(scores, with_kept=False, others=True)

    def less(self, lists: Sequence[IdList]) -> Self:
        """Return the selection without the rows of these lists."""
        return replace(self, minus=self.of(self.scores, False, lists)) if lists else self

    def with_copies_of(self, gone: Collection[str]) -> Self:
        """Return the selection with the copies whose stand-ins lie in files that have changed or gone."""
        if not gone or not self.with_kept or self.others or "copy_of" not in self.scores.columns.values():
            return self
        names = {printable(address) for address in gone}
        rows = [] if self.listed is None else self.listed.tolist()
        rows += [row for row, _, name in self._dropped_as("copy") if {name, name.partition("#")[0]} & names]
        return replace(self, listed=np.unique(np.array(rows, np.int64)))

    def with_repeats_of(self, gone: Collection[str]) -> tuple[Self, dict[str, str]]:
        """Return the selection with one repeat of each of some earlier ids, and a map from the repeats to those."""
        if not gone or not self.with_kept or self.others:
            return self, {}
        rows = [] if self.listed is None else self.listed.tolist()
        repeats = dict[str, str]()
        for row, name, earlier in self._dropped_as("seen"):
            if earlier in gone and earlier not in repeats:
                repeats[earlier] = name
                rows.append(row)
        listed = np.unique(rows) if repeats else self.listed
        return replace(self, listed=listed), {name: earlier for earlier, name in repeats.items()}

    def _dropped_as(self, reason: str) -> Iterator[tuple[int, str, str]]:
        """Yield the number and the id of each row with this reason, and the id of the row that stands in for it."""
        for table, start in zip(self.scores.tables(["reason", "copy_of"]), self.scores.starts, strict=False):
            places = np.flatnonzero(pc.equal(table["reason"], reason).fill_null(False))
            ids, stand_ins = (table[name].take(places).to_pylist() for name in (ID, "copy_of"))
            yield from zip(start + places, ids, stand_ins, strict=True)

    def ids_in(self, manifest: SourceManifest, files: Set[str]) -> list[str]:
        """Return the ids of the selected rows that lie in the files at some addresses."""
        if not files:
            return []
        in_files = np.repeat(
            [any(file.location.address in files for file in entry.files) for entry in manifest],
            manifest.counts,
        )
        parts = zip(self.tables(), self.scores.starts, strict=False)
        return [
            name
            for (table, mask), start in parts
            for name in table[ID].filter(mask & in_files[start : start + len(table)]).to_pylist()
        ]

    def between(self, start: int, stop: int) -> Self:
        scores = self.scores.between(start, stop)
        listed = self.listed
        if listed is not None:
            listed = listed[slice(*np.searchsorted(listed, scores.starts[[0, -1]]))]
        return replace(
            self, scores=scores, listed=listed, minus=self.minus and self.minus.between(start, stop)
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
        if self.minus:
            mask &= ~self.minus._mask(table, start)
        return mask ^ self.others

    def tables(self, also: Sequence[str] | None = ()) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yield each part, with a mask of its selected rows."""
        for table, start in zip(self.scores.tables(also), self.scores.starts, strict=False):
            yield table, self._mask(table, int(start))

    def among_scans(self) -> pa.Table:
        table = self.scores.scans()
        return table.filter(self._mask(table, None))

    def takes_scans(self, selected: np.ndarray, unwanted: np.ndarray) -> np.ndarray:
        """Return whether to take the files of scans, from how many of their rows are ``selected`` and ``unwanted``.

        A file may hold several volumes. It is kept only if none of them is unwanted.
        """
        return (selected > 0) & ((unwanted == 0) | self.others | (not self.with_kept))

    def unwanted(self) -> np.ndarray:
        """Return a mask of the rows that are not selected, less the slices of scans that are mere copies."""
        if not self.scores.volumes or "reason" not in (scans := self.scores.scans()).column_names:
            return ~self.mask()
        copies = scans[ID].filter(pc.equal(scans["reason"], "copy")).combine_chunks()
        masks = (
            ~mask & ~pc.is_in(table[VOLUME].cast(pa.string()), copies).to_numpy()
            for table, mask in self.tables()
        )
        return np.concatenate(list(masks))

    def count_among(self, rows: Sequence[int]) -> int:
        """Return how many of some rows are selected."""
        parts = zip(self.tables(), self.scores.starts, strict=False)
        return sum(int(np.isin(start + np.flatnonzero(mask), rows).sum()) for (_, mask), start in parts)

    def mask(self) -> np.ndarray:
        """Return a mask of all the selected rows."""
        return np.concatenate([mask for _, mask in self.tables()])


def _meant(matched: pa.Table, id_list: IdList, run: Location) -> np.ndarray:
    """Return a mask of the matched rows that a list means. Where several have one id, its row numbers tell."""
    ids = comparable(matched[ID])
    counts = pc.value_counts(ids)
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    rows: dict[str, set[int]] = {}
    is_shared = pc.is_in(ids, shared)
    for name, row in zip(
        ids.filter(is_shared).to_pylist(), matched[ROW].filter(is_shared).to_pylist(), strict=True
    ):
        rows.setdefault(name, set()).add(row)
    numbers: dict[str, list[int | None]] = {}
    is_shared = pc.is_in(id_list.ids, shared)
    listed = (column.filter(is_shared).to_pylist() for column in (id_list.ids, id_list.numbers))
    for name, number in zip(*listed, strict=True):
        numbers.setdefault(name, []).append(number)
    unmeant = set[int]()
    for name, given in numbers.items():
        if rows[name].issuperset(given):
            unmeant |= rows[name].difference(given)
        elif len(given) < len(rows[name]):
            first, second, *_ = sorted(rows[name])
            raise InputError(
                f"The list's id {name!r} may be row {first} or row {second} of {run}. Give the row's number in a "
                f"column {ROW_NUMBER}, as the lists from `export` and the report have it."
            )
    return ~np.isin(matched[ROW].to_numpy(), list(unmeant))


def ids_in(id_list: IdList) -> pa.Array:
    """Return the ids that a list names, with those of the groups of suspects that it names whole."""
    if not id_list.groups:
        return id_list.ids
    scores = ScoredRun.open(id_list.run)
    listed = (comparable(table[ID].filter(scores.listed(table, id_list))) for table in scores.tables())
    return pa.concat_arrays([id_list.ids, *listed]).unique()
