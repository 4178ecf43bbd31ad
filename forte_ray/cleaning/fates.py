"""Apply the rule of ``dedup.dropping`` to a scored batch, wherever its rows are held.

The rows that may be copies or leaks are picked out. Tasks read their files again, each archive once. A shuffle brings
the files that must be compared together, and each row's fate is stored where the finishing step can look it up.
"""

import functools
import itertools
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
from forte_ray.annotations.originals import AnyOriginals, Asked, Original, Originals
from forte_ray.cleaning.duplicates import CLUSTER, COPY_OF
from forte_ray.cleaning.look_alikes import LOOK_ALIKES, placement_of
from forte_ray.cleaning.pages import Pages
from forte_ray.cleaning.shortlist import FILED_AS, KIND, Shortlist
from forte_ray.cleaning.units import REPEATS
from forte_ray.columns import ID, PATIENT, ROW, VOLUME, are_parts, usable, with_columns
from forte_ray.dedup.clusters import COPY, QUALITY
from forte_ray.dedup.dropping import DROPPED_KINDS, KEPT_KINDS, Entry, Identicals, fates_among, proved
from forte_ray.detection.row_keys import hash_key
from forte_ray.executor import Blocks, Executor
from forte_ray.notes import note

SPLIT = "__split"
WHOLES = "__wholes"  # LOOK_ALIKES: the picture in its own set that this one seems to be a crop or a mirror image of
HELD_OUT = "__held_out"  # LOOK_ALIKES: the pictures of another set that this one may be a leak of
COPY_KIND = "__copy_kind"  # one of DROPPED_KINDS or KEPT_KINDS, or null
CROSSING = "__crossing"  # the two splits that a leak lies in
PROVED_LEAK = "__proved_leak"  # the id in the other set

_GROUP = "__group"  # equal for the rows that are decided together
_SIGN_BIT = -(2**63)  # keeps the group of a patient apart from those that a row stands for
_ROWS_PER_TASK = 20_000  # of those that are read again
_MOST_FILES = 2000  # that are read again for one group. Its other pictures are kept.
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
    copies: Pages
    leaks: Pages

    @classmethod
    def settle(
        cls,
        executor: Executor,
        scored: Blocks,
        classes: Classes,
        rule: DropRule,
        is_dropped: Callable[[pa.Table], np.ndarray],
    ) -> Self:
        """Decide on scored rows. ``is_dropped`` gives a mask of those that something else drops."""
        links = scored.map_reduce(_links)
        pick = functools.partial(
            _members, classes=classes, rule=rule, groups=_groups(links), is_dropped=is_dropped
        )
        grouped = scored.shuffle(pick, _GROUP)
        members = Pages.stored(grouped, _asking_for_files, executor.blob_store("Related"))
        stores = executor.blob_store("Fates"), executor.blob_store("Leaks")
        if not len(members):
            return cls(*(Pages(store, Counter()) for store in stores))

        tasks = -(-len(members) // _ROWS_PER_TASK)
        jobs: list[Callable[[], pa.Table]] = [
            functools.partial(_with_originals, members, rule.ignore_labels, None, executor.count)
        ]
        if originals := rule.originals:
            originals = originals.knowing_labels(
                lambda: dict(grouped.map_reduce(_numbered_ids)),
                lambda: [name for _, name in sorted(scored.map_reduce(_numbered_ids))],
            )
            shares = originals.shares(max(tasks, executor.workers))
            jobs = [
                functools.partial(_with_originals, members, rule.ignore_labels, share, share.stop)
                for share in shares
            ]
        if rule.held_out and (asked := sorted(set(grouped.map_reduce(_asked_of_other_set)))):
            for share in rule.held_out.shares(max(tasks, executor.workers)):
                jobs.append(
                    functools.partial(
                        _held_out, share, [a for a in asked if share.start <= a.row < share.stop]
                    )
                )
        decide = functools.partial(_decided, drop_crops=rule.drop_crops)
        results = executor.made_by(jobs).shuffle(lambda table: table, _GROUP).shuffle(decide, ROW)
        return cls(
            Pages.stored(results, _of_own_set, stores[0]), Pages.stored(results, _of_other_set, stores[1])
        )

    def added_to(self, table: pa.Table) -> pa.Table:
        """Return scored rows with their final COPY_OF, and with COPY_KIND, CROSSING and PROVED_LEAK."""
        nothing = pa.nulls(len(table), pa.string())
        copies = self.copies.in_place_of(pa.table([table[ROW], table[COPY_OF], nothing, nothing], _FATES))
        leaks = self.leaks.in_place_of(pa.table([table[ROW], nothing], _LEAKS))
        return with_columns(
            table, {name: copies[name] for name in _FATES.names} | {PROVED_LEAK: leaks[PROVED_LEAK]}
        )


def _numbered_ids(table: pa.Table) -> list[tuple[int, str]]:
    return list(zip(table[ROW].to_pylist(), table[ID].to_pylist(), strict=True))


def _links(table: pa.Table) -> list[tuple[int, int]]:
    """Return the clusters of each part and its whole. A whole is the row that stands for its cluster."""
    if WHOLES not in table.column_names:
        return []
    parts = table.select([CLUSTER, WHOLES]).drop_null().to_pylist()
    return [(part[CLUSTER], whole["row"]) for part in parts for whole in part[WHOLES]]


def _groups(links: Sequence[tuple[int, int]]) -> pa.Table:
    """Return each linked CLUSTER with its _GROUP, which is the first cluster that it is connected with."""
    clusters, ends = np.unique(np.array(links, np.int64).reshape(-1, 2), return_inverse=True)
    graph = coo_array((np.ones(len(links)), tuple(ends.reshape(-1, 2).T)), shape=(len(clusters),) * 2)
    _, firsts, components = np.unique(connected_components(graph)[1], return_index=True, return_inverse=True)
    return pa.table({CLUSTER: clusters, _GROUP: clusters[firsts][components]})


def _members(
    table: pa.Table,
    classes: Classes,
    rule: DropRule,
    groups: pa.Table,
    is_dropped: Callable[[pa.Table], np.ndarray],
) -> pa.Table:
    """Return the rows that are related to another, and all slices, as _MEMBERS."""
    missing = {
        name: pa.nulls(len(table), _MEMBERS.field(name).type)
        for name in (VOLUME, WHOLES, HELD_OUT)
        if name not in table.column_names
    }
    table = with_columns(table, missing)
    linked = groups[_GROUP].take(pc.index_in(table[CLUSTER], groups[CLUSTER].combine_chunks()))
    is_slice, may_leak = are_parts(table), table[HELD_OUT].is_valid().to_numpy()
    is_related = usable(table) & ((table[REPEATS].to_numpy() > 0) | linked.is_valid().to_numpy() | may_leak)
    added = {
        _GROUP: pc.coalesce(linked, table[CLUSTER]),
        "may_stand_in": is_slice | ~(is_dropped(table) | may_leak),
    }
    table = with_columns(table, added).filter(is_related | is_slice)
    members = table.select(
        [name for name in (*_MEMBERS.names, FILED_AS, PATIENT) if name in table.column_names]
    ).to_pylist()
    for member, place in zip(members, classes.places_of(table), strict=True):
        # An image with a companion is said to have that very one, so no other stands in for it.
        said = [member[FILED_AS] if classes.column else None, "/".join(place.classes)]
        said.append(member[ID] if place.is_paired and member[VOLUME] is None else None)
        member["said"] = (
            [] if rule.ignore_labels else [f"{kind}:{text}" for kind, text in enumerate(said) if text]
        )
        if member[VOLUME] is not None:
            member[VOLUME] = str(member[VOLUME])
            patient = hash_key(str(member[PATIENT] or member[VOLUME]).encode())
            member[_GROUP] = member[CLUSTER] = patient | _SIGN_BIT
    return pa.Table.from_pylist(members, _MEMBERS)


def _by(key: str, members: Sequence[Member]) -> Iterator[list[Member]]:
    alike = defaultdict[Any, list[Member]](list)
    for member in members:
        alike[member[key]].append(member)
    return iter(alike.values())


def _best_first(members: Sequence[Member]) -> list[Member]:
    return sorted(members, key=lambda member: (-member[QUALITY], member[ROW]))


def _asking_for_files(table: pa.Table) -> pa.Table:
    """Ask for one file of each picture that must be compared with another. A patient's only scan is let go."""
    members = []
    for group in _by(_GROUP, table.to_pylist()):
        if group[0][VOLUME] is not None:
            members += group if len({member[VOLUME] for member in group}) > 1 else []
            continue
        pictures = list(_by(COPY, _best_first(group)))
        for alike in pictures[:_MOST_FILES] if len(pictures) > 1 else ():
            alike[0]["with_file"] = True
        members += group
    return pa.Table.from_pylist(members, _MEMBERS)


def _with_originals(
    members: Pages, ignore_labels: bool, originals: AnyOriginals | None, stop: int
) -> pa.Table:
    """Return some members with their files and all that is said of them. A row comes again for each possible leak."""
    rows = [
        row
        for table in members.between(originals.start if originals else 0, stop)
        for row in table.to_pylist()
    ]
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


def _of_own_set(results: pa.Table) -> pa.Table:
    return results.filter(results[PROVED_LEAK].is_null()).select(_FATES.names)


def _of_other_set(results: pa.Table) -> pa.Table:
    return results.select(_LEAKS.names).drop_null().sort_by(PROVED_LEAK)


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
