"""An audit's changes and groups as its page tells them: one entry for each cause, which knows its images."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from forte_ray.auditing.changes.sentences import common_defect
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.suspect_groups import sources_of
from forte_ray.auditing.unit_samples import SHOWN
from forte_ray.auditing.verdict import Verdict, about_change
from forte_ray.cleaning.shortlist import LABELS
from forte_ray.columns import ID, PROPERTIES
from forte_ray.report.contents import clipped
from forte_ray.report.thumbnail_source import Named
from forte_ray.report.units import OTHER, OWN, Image, Unit, Units
from forte_ray.sources.requirements import Requirement

_FEWEST = 4  # odd images with one defect or reason, that get an entry
_SAME_IMAGES = 0.8  # of a cause's images, that must show a change if the cause is to explain that


@dataclass
class Cause:
    members: np.ndarray  # a mask of the page's units
    share: float  # of the batch
    changes: list[dict[str, Any]]  # as `audit.json` has them, less those that only name the group
    group: dict[str, Any] | None = None
    how_odd: str | None = None  # the reason or the defect, if its images are odd ones

    def explains(self, other: "Cause") -> bool:
        """Return whether the other is a changed property that this one's images account for."""
        is_property = not other.how_odd and other.changes[0]["kind"] == "property"
        have_it = (self.members & other.members).sum() > _SAME_IMAGES * self.members.sum()
        return is_property and have_it and 2 * self.share >= other.share


def told_changes(audit: Verdict, findings: Findings, units: Units) -> tuple[list[dict[str, Any]], Units]:
    """Return the entries, the most important first, and the units with the places of the entries that they are in."""
    causes: list[Cause] = []
    for cause in _causes(audit, findings, units.listed):
        if known := next((known for known in causes if known.explains(cause)), None):
            known.changes += cause.changes
            continue
        explained = [place for place, known in enumerate(causes) if cause.explains(known)]
        cause.changes += [change for place in explained for change in causes[place].changes]
        causes = [known for place, known in enumerate(causes) if place not in explained]
        causes.insert(min(explained, default=len(causes)), cause)
    # The largest group is among the first two, since a phone's first screen has room for no more.
    largest = next((place for place, cause in enumerate(causes) if cause.group), 0)
    if largest > 1:
        causes.insert(1, causes.pop(largest))
    listed = [
        replace(unit, changes=[number for number, cause in enumerate(causes) if cause.members[place]])
        for place, unit in enumerate(units.listed)
    ]
    return [_entry(cause, findings, units.listed) for cause in causes], replace(units, listed=listed)


def _causes(audit: Verdict, findings: Findings, units: Sequence[Unit]) -> Iterator[Cause]:
    numbers = np.array([unit.group or 0 for unit in units], int)
    # The groups of a batch of scans are of slices.
    groups = {} if audit.scans else {f"group {group['group']}": group for group in findings.groups}

    def of_group(group: dict[str, Any]) -> Cause:
        members = numbers == group["group"]
        defect = common_defect(unit.defect for unit in itertools.compress(units, members))
        return Cause(members, group["size"] / audit.scored, [], group, defect or group["reason"])

    for change in audit.changes:
        if group := groups.pop(change["name"], None):
            yield of_group(group)
        elif change["kind"] == "novelty" and not audit.scans and (parts := _by_how_odd(units, audit)):
            yield from parts
        else:
            yield Cause(_members(change, units), change.get("share", 0), [change])
    yield from map(of_group, groups.values())


def _by_how_odd(units: Sequence[Unit], audit: Verdict) -> list[Cause]:
    """Where an audit is sure of too few images to group them, sort the odd ones by their defects and reasons."""
    kinds = np.array([(unit.defect or unit.reason or "") if "flagged" in unit.tags else "" for unit in units])
    counts = Counter(filter(None, kinds.tolist()))
    return [
        Cause(kinds == kind, count / counts.total() * audit.flagged / audit.scored, [], None, kind)
        for kind, count in counts.most_common()
        if count >= _FEWEST
    ]


def _members(change: dict[str, Any], units: Sequence[Unit]) -> np.ndarray:
    if condition := change.get("condition"):
        properties = pa.table({PROPERTIES: pa.array([unit.properties for unit in units], pa.string())})
        return Requirement.parse(condition).is_met(properties).to_numpy(zero_copy_only=False)
    if change["kind"] == "novelty":
        return np.array([bool({"flagged", "suspects", "telling"} & set(unit.tags)) for unit in units], bool)
    return np.array([unit.label in change["folders"].get("more", ()) for unit in units], bool)


def _entry(cause: Cause, findings: Findings, units: Sequence[Unit]) -> dict[str, Any]:
    members = list(itertools.compress(units, cause.members))
    group, first = cause.group, next(iter(cause.changes), {})
    is_novelty = bool(cause.how_odd or first["kind"] == "novelty")
    sources = group["sources"] if group else _sources(members, findings, is_novelty)
    typical = [example["row"] for example in group["typical"]] if group else []
    values = {source["value"] for source in sources}

    def rank(unit: Unit) -> tuple[int, bool]:
        """The typical images come first, and then those from the named source."""
        return typical.index(unit.row) if unit.row in typical else len(typical), values.isdisjoint(
            unit.columns
        )

    shown = sorted((unit for unit in members if unit.images), key=rank)[:SHOWN]
    after = [unit.images[unit.worst or 0] for unit in shown] or _images(OWN, first.get("after", ()))
    nearest = (
        unit.beside_images for unit in (*shown, *members) if unit.relation == "nearest" and unit.beside_images
    )
    before = dict.fromkeys(images[len(images) // 2] for images in nearest)
    return {
        "texts": [clipped(about_change(change), 600) for change in cause.changes],
        "condition": None if cause.how_odd else first.get("condition"),
        "group": group and {key: group[key] for key in ("group", "size")},
        "how_odd": cause.how_odd,
        "sources": [source | {"column": clipped(source["column"])} for source in sources],
        "after": after,
        "before": list(before)[:SHOWN] if is_novelty else _images(OTHER, first["before"]),
    }


def _sources(members: Sequence[Unit], findings: Findings, are_odd: bool) -> list[dict[str, Any]]:
    """A page lists odd images more often than others. So of a mixed set, only those that it drew at random count."""
    drawn = findings.shortlist.drawn.table
    ids = set(drawn[ID].to_pylist())
    lists_all = are_odd or findings.shortlist.holds_all
    labels = [unit.columns for unit in members if unit.row is not None and (lists_all or unit.id in ids)]
    return sources_of(labels, findings.labels, drawn[LABELS].to_pylist())


def _images(side: int, examples: Sequence[dict[str, Any]]) -> list[Image]:
    return [Image(side, Named(example["row"], example[ID])) for example in examples]
