"""Apply the rule of ``dedup.dropping`` to a scored batch, wherever its rows are held.

The rows that may be copies or leaks are picked out. Tasks read their files again, each archive once. A shuffle brings
the files that must be compared together, and each row's fate is stored where the finishing step can look it up.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from forte_ray.annotations.classes import Classes
from forte_ray.annotations.layout import Place
from forte_ray.annotations.originals import AnyOriginals, Asked, Original, Originals
from forte_ray.cleaning.duplicates import CLUSTER, COMPARED, COPY_OF, among_first
from forte_ray.cleaning.look_alikes import LOOK_ALIKES, placement_of
from forte_ray.cleaning.phases import phase
from forte_ray.cleaning.shortlist import FILED_AS, KIND, Shortlist
from forte_ray.cleaning.units import DISTINCT, REPEATS
from forte_ray.columns import ID, PATIENT, ROW, VOLUME, are_parts, usable, with_columns
from forte_ray.dedup.clusters import COPY, QUALITY
from forte_ray.dedup.dropping import DROPPED_KINDS, KEPT_KINDS, Entry, Identicals, fates_among, proved
from forte_ray.detection.row_keys import hash_key
from forte_ray.executor import Blocks, Both, Executor
from forte_ray.notes import note
from forte_ray.pages import Pages, in_order_of

SPLIT = "__split"
WHOLES = "__wholes"  # LOOK_ALIKES: the picture in its own set that this one seems to be a crop or a mirror image of
HELD_OUT = "__held_out"  # LOOK_ALIKES: the pictures of another set that this one may be a leak of
COPY_KIND = "__copy_kind"  # one of DROPPED_KINDS or KEPT_KINDS, or null
CROSSING = "__crossing"  # the two splits that a leak lies in
PROVED_LEAK = "__proved_leak"  # the id in the other set

_GROUP = "__group"  # equal for the rows that are decided together
_SIGN_BIT = -(2**63)  # keeps the group of a patient apart from those that a row stands for
_ROWS_PER_TASK = 20_000  # of those that are read again
_MEMBERS = pa.schema(
    {
        ROW: pa.int64(),
        _GROUP: pa.int64(),
        ID: pa.string(),
        CLUSTER: pa.int64(),
        COPY: pa.int64(),
        QUALITY: pa.int64(),
        SPLIT: pa.string(),
        VOLUME: pa.string(),
        WHOLES: LOOK_ALIKES,
        HELD_OUT: LOOK_ALIKES,
        "said": pa.list_(pa.string()),
        "may_stand_in": pa.bool_(),
        "with_file": pa.bool_(),
        "file": pa.large_binary(),
        "address": pa.large_binary(),
        "is_held_out": pa.bool_(),  # a row of the other set, or one that is sent to be compared with such a row
    }
)
_FATES = pa.schema({ROW: pa.int64(), COPY_OF: pa.string(), COPY_KIND: pa.string(), CROSSING: pa.string()})
_LEAKS = pa.schema({ROW: pa.int64(), PROVED_LEAK: pa.string()})
_RESULTS = pa.unify_schemas([_FATES, _LEAKS])
Member = dict[str, Any]  # a row of _MEMBERS


@dataclass(frozen=True)
class DropRule:
    """What the user has asked for, and where the files can be read again."""

    ignore_labels: bool = False
    drop_crops: bool = False
    originals: AnyOriginals | None = None
    held_out: Originals | None = None  # those of the other set


@dataclass(frozen=True)
class Fates:
    results: Pages  # of _RESULTS

    @classmethod
    def settle(
        cls,
        executor: Executor,
        scored: Blocks,
        classes: Classes,
        rule: DropRule,
        is_dropped: Callable[[pa.Table], np.ndarray],
    ) -> Self:
        """Decide on scored rows, which are in order. ``is_dropped`` gives a mask of those that something else drops."""

        def related() -> Blocks:
            links, scans = scored.map_reduce(lambda table: Both(_links(table), _scans(table)))
            repeated = [
                patient for patient, count in Counter(patient for patient, _ in scans).items() if count > 1
            ]
            return scored.mapped(
                _Picking(classes, rule, _groups(links), np.array(repeated, np.int64), is_dropped)
            )

        def decided() -> Blocks | None:
            members = phase(executor, "Related", related, in_order=True)
            if not len(members):
                return None
            groups = executor.made_by(_reading_again(executor, scored, members, rule)).shuffle(
                _GROUP, "Proving"
            )
            return groups.mapped(functools.partial(_decided, drop_crops=rule.drop_crops))

        return cls(phase(executor, "Fates", decided))

    def added_to(self, table: pa.Table) -> pa.Table:
        """Return scored rows with their final COPY_OF, and with COPY_KIND, CROSSING and PROVED_LEAK."""
        results = self.results.along(table, _RESULTS)
        nothing = pa.nulls(len(table), pa.string())
        of_own_set = results.filter(results[PROVED_LEAK].is_null()).select(_FATES.names)
        unrelated = pa.table([table[ROW], table[COPY_OF], nothing, nothing], _FATES)
        copies = in_order_of(table, pa.concat_tables([of_own_set, unrelated]))
        leaks = in_order_of(table, results.select(_LEAKS.names).drop_null().sort_by(PROVED_LEAK))
        return with_columns(
            table, {name: copies[name] for name in _FATES.names} | {PROVED_LEAK: leaks[PROVED_LEAK]}
        )


def _reading_again(
    executor: Executor, scored: Blocks, members: Pages, rule: DropRule
) -> list[Callable[[], pa.Table]]:
    """Return jobs that give the members with their files, and the files of the other set that they look like."""
    tasks = max(math.ceil(len(members) / _ROWS_PER_TASK), executor.workers)
    read = functools.partial(_with_originals, members, rule.ignore_labels)
    jobs: list[Callable[[], pa.Table]] = []
    if rule.originals:
        originals = rule.originals.knowing_labels(
            lambda: dict(itertools.chain(*map(_numbered_ids, members.between(0, executor.count)))),
            lambda: [name for _, name in scored.map_reduce(_numbered_ids)],
        )
        jobs += [functools.partial(read, share, share.start, share.stop) for share in originals.shares(tasks)]
    else:
        cuts = (executor.count * task // tasks for task in range(tasks + 1))
        jobs += [functools.partial(read, None, start, stop) for start, stop in itertools.pairwise(cuts)]
    if rule.held_out and (asked := sorted(set(scored.map_reduce(_asked_of_other_set)))):
        for share in rule.held_out.shares(tasks):
            of_share = [one for one in asked if share.start <= one.row < share.stop]
            jobs.append(functools.partial(_held_out, share, of_share))
    return jobs


def _numbered_ids(table: pa.Table) -> list[tuple[int, str]]:
    return list(zip(table[ROW].to_pylist(), table[ID].to_pylist(), strict=True))


def _links(table: pa.Table) -> list[tuple[int, int]]:
    """Return the clusters of each part and its whole. A whole is the row that stands for its cluster."""
    if WHOLES not in table.column_names:
        return []
    parts = table.select([CLUSTER, WHOLES]).drop_null().to_pylist()
    return [(part[CLUSTER], whole["row"]) for part in parts for whole in part[WHOLES]]


def _patients(slices: pa.Table) -> np.ndarray:
    """Return the _GROUP of each slice, which stands for its patient."""
    names = zip(slices[PATIENT].to_pylist(), slices[VOLUME].to_pylist(), strict=True)
    return np.array(
        [hash_key(str(patient or scan).encode()) | _SIGN_BIT for patient, scan in names], np.int64
    )


def _scans(table: pa.Table) -> Counter[tuple[int, str]]:
    """Count the slices of each patient and scan."""
    slices = table.filter(are_parts(table))
    return Counter(
        zip(_patients(slices).tolist(), slices[VOLUME].to_pylist(), strict=True) if len(slices) else ()
    )


def _groups(links: Sequence[tuple[int, int]]) -> pa.Table:
    """Return each linked CLUSTER with its _GROUP, which is the first cluster that it is connected with."""
    clusters, ends = np.unique(np.array(links, np.int64).reshape(-1, 2), return_inverse=True)
    graph = coo_array((np.ones(len(links)), tuple(ends.reshape(-1, 2).T)), shape=(len(clusters),) * 2)
    _, firsts, components = np.unique(connected_components(graph)[1], return_index=True, return_inverse=True)
    return pa.table(
        {CLUSTER: clusters, _GROUP: clusters[firsts][components], COMPARED: among_first(components)}
    )


@dataclass(frozen=True)
class _Picking:
    """Gives the rows that are related to another, as _MEMBERS. One file is asked for of each picture to compare."""

    classes: Classes
    rule: DropRule
    groups: pa.Table
    patients: np.ndarray  # those with several scans
    is_dropped: Callable[[pa.Table], np.ndarray]

    def __call__(self, table: pa.Table) -> pa.Table:
        missing = {
            name: pa.nulls(len(table), _MEMBERS.field(name).type)
            for name in (VOLUME, WHOLES, HELD_OUT)
            if name not in table.column_names
        }
        table = with_columns(table, missing)
        linked = self.groups.take(pc.index_in(table[CLUSTER], self.groups[CLUSTER].combine_chunks()))
        is_slice, may_leak = are_parts(table), table[HELD_OUT].is_valid().to_numpy()
        has_copies = table[REPEATS].to_numpy() > 0
        is_related = usable(table) & (has_copies | linked[_GROUP].is_valid().to_numpy() | may_leak)
        groups, clusters = (
            keys.to_numpy().copy() for keys in (pc.coalesce(linked[_GROUP], table[CLUSTER]), table[CLUSTER])
        )
        if is_slice.any():
            groups[is_slice] = clusters[is_slice] = _patients(table.filter(is_slice))
            is_related[is_slice] = np.isin(groups[is_slice], self.patients)
        stands_for_link = linked[COMPARED].fill_null(False).to_numpy() & table[DISTINCT].to_numpy()
        added = {
            _GROUP: groups,
            CLUSTER: clusters,
            VOLUME: table[VOLUME].cast(pa.string()),
            "may_stand_in": is_slice | ~(self.is_dropped(table) | may_leak),
            "with_file": ~is_slice & (table[COMPARED].to_numpy() | stands_for_link),
        }
        table = with_columns(table, added).filter(is_related)
        members = table.select([name for name in (*_MEMBERS.names, FILED_AS) if name in table.column_names])
        return pa.Table.from_pylist(
            list(map(self._with_class, members.to_pylist(), self.classes.places_of(table))), _MEMBERS
        )

    def _with_class(self, member: Member, place: Place) -> Member:
        # An image with a companion is said to have that very one, so no other stands in for it.
        companion = member[ID] if place.is_paired and member[VOLUME] is None else None
        said = [member[FILED_AS] if self.classes.column else None, "/".join(place.classes), companion]
        statements = [f"{kind}:{text}" for kind, text in enumerate(said) if text]
        return member | {"said": [] if self.rule.ignore_labels else statements}


def _by(key: str, members: Sequence[Member]) -> Iterator[list[Member]]:
    alike = defaultdict[Any, list[Member]](list)
    for member in members:
        alike[member[key]].append(member)
    return iter(alike.values())


def _with_originals(
    members: Pages, ignore_labels: bool, originals: AnyOriginals | None, start: int, stop: int
) -> pa.Table:
    """Return some members with their files and all that is said of them. A row comes again for each possible leak."""
    rows = [row for table in members.between(start, stop) for row in table.to_pylist()]
    asked = [Asked(row[ROW], row[ID], bool(row["with_file"] or row[HELD_OUT])) for row in rows]
    trials = []
    for row, original in zip(
        rows, originals.read(asked) if originals else [Original()] * len(rows), strict=True
    ):
        row["said"] += [] if ignore_labels else sorted(original.said.digests)
        row[SPLIT] = row[SPLIT] or original.said.split
        row["address"] = original.address and original.address.encode(errors="surrogatepass")
        row["file"] = original.file
        for other in row[HELD_OUT] or ():
            trials.append(row | {_GROUP: ~other["row"], HELD_OUT: [other], "is_held_out": True})
    return pa.Table.from_pylist([*rows, *trials], _MEMBERS)


def _asked_of_other_set(table: pa.Table) -> list[Asked]:
    return [Asked(other["row"], other[ID], True) for other in pc.list_flatten(table[HELD_OUT]).to_pylist()]


def _held_out(originals: Originals, asked: Sequence[Asked]) -> pa.Table:
    pairs = zip(asked, replace(originals, gives_statements=False).read(asked), strict=True)
    rows = [{_GROUP: ~one.row, "file": original.file, "is_held_out": True} for one, original in pairs]
    return pa.Table.from_pylist(rows, _MEMBERS)


def _decided(table: pa.Table, drop_crops: bool) -> pa.Table:
    """Return _RESULTS for whole groups. Only one group's files are unpacked at a time."""
    order = np.argsort(table[_GROUP].to_numpy(), kind="stable")
    results: list[dict[str, Any]] = []
    table = table.take(order)
    cuts = np.flatnonzero(np.diff(table[_GROUP].to_numpy())) + 1
    for start, stop in itertools.pairwise([0, *cuts.tolist(), len(table)]) if len(table) else ():
        group = table[start:stop].to_pylist()
        results += _leaks_of_one(group) if group[0]["is_held_out"] else _fates_of(group, drop_crops)
    return pa.Table.from_pylist(results, _RESULTS)


def _leaks_of_one(group: Sequence[Member]) -> Iterator[dict[str, Any]]:
    """Compare one picture of the other set with the rows that look like it."""
    file = next((member["file"] for member in group if member[ROW] is None), None)
    rows = [member for member in group if member[ROW] is not None]
    findings = proved(file, [(row["file"], placement_of(row[HELD_OUT][0])) for row in rows])
    for row, finding in zip(rows, findings, strict=True):
        if finding.one_picture:
            yield {ROW: row[ROW], PROVED_LEAK: row[HELD_OUT][0][ID]}


def _fates_of(group: Sequence[Member], drop_crops: bool) -> Iterator[dict[str, Any]]:
    # The slices of a scan are one entry, and so are the rows of a list that name one file.
    is_scan = group[0][VOLUME] is not None
    members = [member | {"entry": member[VOLUME] or member["address"] or member[ROW]} for member in group]
    rows_of = list(_by("entry", sorted(members, key=lambda member: member[ROW])))
    rows_of.sort(key=lambda rows: (-(len(rows) if is_scan else rows[0][QUALITY]), rows[0][ROW]))
    entries = list(map(_entry_of, rows_of))
    pictures: dict[Any, Identicals] = {}
    for entry, rows in zip(entries, rows_of, strict=True):
        slices = tuple(row[COPY] for row in rows) if is_scan else ()
        picture = pictures.setdefault(
            slices or rows[0][COPY], Identicals(rows[0][CLUSTER], [], slices=slices)
        )
        picture.entries.append(entry)
        picture.file = picture.file or rows[0]["file"]
    placements = {
        (whole["row"], member[CLUSTER]): placement
        for member in group
        for whole in member[WHOLES] or ()
        if (placement := placement_of(whole))
    }
    fates = fates_among(list(pictures.values()), placements, drop_crops)
    for entry, rows in zip(entries, rows_of, strict=True):
        kind, other = fates.get(id(entry), (None, None))
        crossing = (
            " and ".join(sorted(map(str, (entry.split, other.split)))) if other and kind == "leak" else None
        )
        for row in rows if other or not is_scan else ():
            yield {ROW: row[ROW], COPY_OF: other and other.id, COPY_KIND: kind, CROSSING: crossing}


def _entry_of(rows: Sequence[Member]) -> Entry:
    said = frozenset(tuple(row["said"]) for row in rows)
    return Entry(
        rows[0][VOLUME] or rows[0][ID], rows[0][SPLIT], said, all(row["may_stand_in"] for row in rows)
    )


def copy_flags(table: pa.Table) -> dict[str, np.ndarray]:
    """Return a mask of the rows of each COPY_KIND, and of the slices that are dropped as copies."""
    kinds = (*DROPPED_KINDS, *KEPT_KINDS)
    flags = {kind: pc.equal(table[COPY_KIND], kind).fill_null(False).to_numpy() for kind in kinds}
    return flags | {"repeated_slices": flags["copy"] & are_parts(table)}


def warn_of_copies(counts: Mapping[str, int], shortlist: Shortlist, rule: DropRule) -> None:
    """Warn of the copies that are not dropped. ``counts`` has what ``copy_flags`` gives."""
    for row in shortlist.notable.filter(pc.field(KIND) == "conflict")[:1].to_pylist():
        note(
            "label_conflicts",
            f"{counts['conflict']:,} picture(s) come again with another class, other labels or another companion, such "
            f"as {row[ID]} and {row['copy_of']}. Neither is dropped as a copy. If those don't matter, give "
            "--ignore-labels.",
        )
    if counts["unconfirmed"]:
        has_files = rule.originals and rule.originals.gives_files
        cause = (
            "the files differ in some detail"
            if has_files
            else "that is proved only on a source of image files"
        )
        note(
            "unconfirmed_copies",
            f"{counts['unconfirmed']:,} row(s) look like copies, and count once. They are not dropped, since {cause}. "
            "The column copy_of names the file that each looks like.",
        )
    if counts["repeated_slices"]:
        note(
            "repeated_slices",
            f"{counts['repeated_slices']:,} slice(s) are repeated from another scan of their patient, which is kept.",
        )
