"""The one rule for what may be dropped as a copy or as a leak.

A file is a copy only if all of these hold:

1. Its stand-in is kept, and was compared with it directly.
2. The stand-in shows all that it shows, at the same resolution or better. Equal bytes prove that, or else ``proof``.
3. The same things are said about both.

A leak needs only the proof that a file in a higher split shows the same picture. For scans, the same patient is proof.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from forte_ray.annotations.layout import SPLITS
from forte_ray.dedup.alignment import Placement
from forte_ray.dedup.proof import Finding, compare
from forte_ray.errors import Unreadable
from forte_ray.images.isolation import isolated

DROPPED_KINDS = ("copy", "leak")
# These are named and kept: a copy of which other things are said, a crop or a mirror image, and a mere look-alike.
KEPT_KINDS = ("conflict", "crop", "unconfirmed")

_MOST_COMPARED = 8  # pictures of one cluster that the others are compared with, so that the time stays linear
_AT_ONCE = 16  # files that go to the decoding process with a stand-in


class Entry(NamedTuple):
    """One file of a set, or one scan."""

    id: str
    split: str | None
    said: Hashable  # equal if the same things are said
    may_stand_in: bool  # nothing else drops it


@dataclass(eq=False)
class Identicals:
    """The files that have just the same pixels."""

    cluster: int  # equal for the pictures that count as one, and for a patient's scans
    entries: list[Entry]  # the best first
    file: bytes | None = None
    slices: Sequence[int] = ()  # the hashes of a scan's
    # The entries that stand in, by what is said of them.
    kept: dict[Hashable, Entry] = field(default_factory=dict)
    # What comparing better pictures with it has shown.
    found: list[tuple["Identicals", Finding]] = field(default_factory=list)


class Fate(NamedTuple):
    kind: str | None  # None if the file is only named, since it or the other one is dropped for another cause
    other: Entry


Placements = Mapping[tuple[int, int], Placement]  # by the clusters of a whole and of its part


def fates_among(pictures: Sequence[Identicals], placements: Placements, drop_crops: bool) -> dict[int, Fate]:
    """Return the fates, by the identity of each entry that has one. The pictures come best first."""
    related = _Relations(pictures, placements)
    fates = dict(_leaks(pictures, related))
    leaked = set(fates)
    compared = Counter[int]()
    for picture in pictures:
        for entry in picture.entries:
            if id(entry) not in fates and (fate := _fate_of(entry, picture, related, leaked)):
                fates[id(entry)] = fate
            is_dropped = id(entry) in fates and fates[id(entry)].kind in DROPPED_KINDS
            if entry.may_stand_in and not is_dropped:
                picture.kept.setdefault(_terms(entry), entry)
        if picture.kept and compared[picture.cluster] < _MOST_COMPARED:
            compared[picture.cluster] += 1
            worse = [other for other in related.after(picture, drop_crops) if not _is_settled(other)]
            for other, finding in zip(worse, related.findings(picture, worse), strict=True):
                other.found.append((picture, finding))
    return fates


def _terms(entry: Entry) -> Hashable:
    return entry.split, entry.said


def _stand_in(entry: Entry, picture: Identicals) -> Entry | None:
    proved = [*(better for better, finding in picture.found if finding.stands_in), picture]
    return next((better.kept[_terms(entry)] for better in proved if _terms(entry) in better.kept), None)


def _is_settled(picture: Identicals) -> bool:
    return all(_stand_in(entry, picture) for entry in picture.entries)


def _fate_of(entry: Entry, picture: Identicals, related: "_Relations", leaked: set[int]) -> Fate | None:
    if stand_in := _stand_in(entry, picture):
        return Fate("copy", stand_in)
    alike = [*(better for better, finding in picture.found if finding.one_picture), picture]
    for other in (other for better in alike for other in better.kept.values()):
        if _terms(other) != _terms(entry):
            return Fate("conflict", other)
    if picture.slices:
        return None
    best, whole = related.best_of(picture.cluster), related.whole_of(picture.cluster)
    if best is not entry and id(best) not in leaked:
        return Fate("unconfirmed" if entry.may_stand_in and best.may_stand_in else None, best)
    if whole and id(whole) not in leaked:
        return Fate("crop" if whole.said == entry.said else "conflict", whole)
    return None


def _rank(entry: Entry) -> int:
    return SPLITS.index(entry.split) if entry.split else -1


def _leaks(pictures: Sequence[Identicals], related: "_Relations") -> Iterator[tuple[int, Fate]]:
    """Yield the entries whose picture is in a higher split too."""
    if len({entry.split for picture in pictures for entry in picture.entries} - {None}) < 2:
        return
    held = {picture: max(picture.entries, key=_rank) for picture in pictures}
    compared = Counter[int]()
    leaked = set[int]()

    def outranked(picture: Identicals, by: Entry) -> list[Entry]:
        return [
            entry for entry in picture.entries if 0 <= _rank(entry) < _rank(by) and id(entry) not in leaked
        ]

    for picture in sorted(pictures, key=lambda picture: -_rank(held[picture])):
        lower = []
        if compared[picture.cluster] < _MOST_COMPARED:
            lower = [other for other in related.around(picture) if outranked(other, held[picture])]
            compared[picture.cluster] += bool(lower)
        findings = [Finding(True)] * len(lower) if picture.slices else related.findings(picture, lower)
        for same in (
            picture,
            *(other for other, finding in zip(lower, findings, strict=True) if finding.one_picture),
        ):
            for entry in outranked(same, held[picture]):
                leaked.add(id(entry))
                yield id(entry), Fate("leak", held[picture])


def proved(file: bytes | None, others: Sequence[tuple[bytes | None, Placement | None]]) -> list[Finding]:
    """Compare a file with others, in another process. Nothing is proved of a file that can't be read."""
    findings = [Finding()] * len(others)
    places = [place for place, (data, _) in enumerate(others) if file and data]
    for start in range(0, len(places), _AT_ONCE):
        some = places[start : start + _AT_ONCE]
        with suppress(Unreadable):
            for place, finding in zip(some, isolated(compare, file, [others[p] for p in some]), strict=True):
                findings[place] = finding
    return findings


class _Relations:
    """Which pictures are worth comparing: those of one cluster, and those of a whole and its part."""

    def __init__(self, pictures: Sequence[Identicals], placements: Placements) -> None:
        self._places = {picture: place for place, picture in enumerate(pictures)}
        self._clusters = defaultdict[int, list[Identicals]](list)
        for picture in pictures:
            self._clusters[picture.cluster].append(picture)
        self._wholes = {part: whole for whole, part in placements}
        self._linked = defaultdict[int, dict[int, Placement]](dict)
        for (whole, part), placement in placements.items():
            self._linked[whole][part] = placement
            self._linked[part].setdefault(whole, placement.turned())

    def best_of(self, cluster: int) -> Entry:
        return self._clusters[cluster][0].entries[0]

    def whole_of(self, cluster: int) -> Entry | None:
        return self.best_of(self._wholes[cluster]) if cluster in self._wholes else None

    def around(self, picture: Identicals, with_crops: bool = True) -> list[Identicals]:
        clusters = [picture.cluster, *(self._linked[picture.cluster] if with_crops else ())]
        return [other for cluster in clusters for other in self._clusters[cluster] if other is not picture]

    def after(self, picture: Identicals, with_crops: bool) -> list[Identicals]:
        return [
            other for other in self.around(picture, with_crops) if self._places[other] > self._places[picture]
        ]

    def findings(self, picture: Identicals, others: Sequence[Identicals]) -> list[Finding]:
        if picture.slices:
            return [Finding(*[_holds_in_order(picture.slices, other.slices)] * 2) for other in others]
        placement_of: Callable[[int], Placement | None] = self._linked[picture.cluster].get
        return proved(picture.file, [(other.file, placement_of(other.cluster)) for other in others])


def _holds_in_order(slices: Sequence[int], wanted: Sequence[int]) -> bool:
    remaining = iter(slices)
    return all(one in remaining for one in wanted)
