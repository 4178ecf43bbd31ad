"""An audit's status, decided in one place from all the evidence, and the sentences that tell it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from forte_ray.auditing.evidence.bounds import POWER
from forte_ray.errors import count_of, rounded_up

# The worst comes first.
STATUSES = {"broken": "Broken", "drift": "Drift", "inconclusive": "Inconclusive", "no_alarm": "No alarm"}


def percent(share: float, up: bool = False) -> str:
    """Format a share, rounded down or ``up`` so that a claim never grows in the telling."""
    digits = max(1, 1 - math.floor(math.log10(100 * share))) if share else 0
    scaled = round(100 * share * 10**digits, 6)
    return f"{(math.ceil if up else math.floor)(scaled) / 10**digits:.{digits}f}%"


class Losses(NamedTuple):
    """The part of a batch that can't be used, counted in one unit."""

    unit: str  # rows, scans or files
    total: int
    failed: int
    repeats: int = 0

    def __str__(self) -> str:
        faults = [f"{self.failed:,} failed"] if self.failed else []
        if self.repeats:
            faults.append(f"{self.repeats:,} repeat a flagged image, or a few others again and again")
        return f"Of its {self.total:,} {self.unit}, {' and '.join(faults)}."


@dataclass(frozen=True, kw_only=True)
class Grounds:
    """All that the status rests on."""

    losses: list[Losses]  # in rows first, then in scans and files, since one failed row may stand for one
    max_failed: float
    scored: int
    flagged: int
    trusted: int  # rows that are the trusted images themselves
    unseen: int = 0  # rows that lack something which the model judges by
    ruled_out: int = 0
    scans: dict[str, Any] | None  # as in `audit.json`
    comparable: bool  # false if the batch has groups, and the model was fitted without
    bound: float  # on the novel share
    tolerance: float
    changed: bool = False  # in its mix or in a property
    alarming_change: bool = False  # one of those is of a kind that the user counts as drift
    detectable: float | None  # the share of plainly novel rows that would lift the bound over the tolerance
    alpha: float
    least_alpha: float
    # For the sentences.
    confidence: float
    subject: str  # what the bound is a share of, such as "these 400 images"
    group_by: str | None
    sampled: bool
    too_few: str  # how many rows or groups it would take, if no share at all could be proven

    @property
    def drift(self) -> bool:
        return self.bound > self.tolerance or self.alarming_change


class Decision(NamedTuple):
    status: str
    verdict: str  # its first sentence says what to do


def decide(grounds: Grounds) -> Decision:
    """Return the status and the verdict. ``no_alarm`` means that the audit looked, and would have noticed."""
    scans = grounds.scans or {}
    odd_scans = f"the {count_of(scans['flagged'], 'flagged scan')}" if scans.get("flagged") else ""
    excess = [loss for loss in grounds.losses if loss.failed + loss.repeats > grounds.max_failed * loss.total]
    if excess:
        action = "Don't use this batch until its source is mended."
        return _decision("broken", action, str(excess[0]), _claim(grounds), _scans(grounds))

    failures = str(grounds.losses[0]._replace(repeats=0)) if grounds.losses[0].failed else ""
    if grounds.drift:
        action = f"Review {odd_scans or 'the report'} before you use this batch."
        asked = "It has changed in a way that --alarm-on counts as drift." if grounds.alarming_change else ""
        return _decision("drift", action, _claim(grounds), asked, _scans(grounds), failures)

    if doubt := _doubt(grounds):
        cure, reason = doubt
        action = f"Don't rely on this audit: {f'review {odd_scans}, and ' if odd_scans else ''}{cure}."
        return _decision("inconclusive", action, reason, _claim(grounds), _scans(grounds), failures)

    action = f"You can use this batch{f' once you have reviewed {odd_scans}' if odd_scans else ''}."
    changed = "It has changed, but not in a way that counts as drift." if grounds.changed else ""
    return _decision(
        "no_alarm", action, changed, _claim(grounds) or _nothing_shown(grounds), _scans(grounds), failures
    )


def _decision(status: str, *sentences: str) -> Decision:
    return Decision(status, " ".join(filter(None, sentences)))


def _doubt(grounds: Grounds) -> tuple[str, str] | None:
    """Return what to do and why, if the audit can't vouch for a batch in which it proved no drift."""
    scans = grounds.scans or {}
    if not grounds.comparable:
        return (
            "fit the model with --group-by, or give --group-by id if the rows are independent",
            "The batch comes in groups and the model was fitted without, so even an ordinary batch could look novel.",
        )
    if grounds.ruled_out > grounds.scored:
        return (
            "check its source, and the conditions of --require",
            f"{grounds.ruled_out:,} rows fail those, and only {grounds.scored:,} could be scored.",
        )
    if 2 * grounds.trusted > grounds.scored:
        return (
            "audit new images, or check these with `forte-ray inspect`",
            f"{grounds.trusted:,} of these {grounds.scored:,} rows are the trusted images themselves, which an audit "
            "can't judge.",
        )
    if grounds.unseen > grounds.max_failed * grounds.scored:
        return (
            "audit the images, or make their embeddings with `forte-ray embed --model`",
            f"The model also judges appearance or patches, which it can't see in {grounds.unseen:,} of these "
            f"{grounds.scored:,} rows. So damage would mostly go unseen.",
        )
    more = f"audit more {'patients' if scans else 'images'} at once, or fit on more"
    if grounds.detectable is None:
        return more, grounds.too_few or "A batch this small could never exceed your tolerance."
    if grounds.alpha < grounds.least_alpha:
        return (
            f"fit on more, or give --alpha {rounded_up(grounds.least_alpha)}",
            f"The model is too small to flag {'every scan' if scans else 'any image'} at alpha {grounds.alpha:g}.",
        )
    # With no tolerance, a batch that is half novel must be caught. With one, a batch halfway from there to all.
    if grounds.detectable > (1 + grounds.tolerance) / 2:
        return (
            more,
            f"It is sure to show drift only if {percent(grounds.detectable, up=True)} were plainly novel.",
        )
    if 2 * grounds.flagged >= grounds.scored or (scans and 2 * (scans["flagged"] or 0) >= scans["scans"] > 0):
        return (
            "look through the report",
            f"At least half of the batch is flagged, with {grounds.flagged:,} of its {grounds.scored:,} rows.",
        )
    return None


def _counting(grounds: Grounds) -> str:
    return f", counting each {grounds.group_by} equally" if grounds.group_by else ""


def _claim(grounds: Grounds) -> str:
    if not grounds.scored:
        return "No image could be scored."
    if not grounds.bound:
        return ""
    opening = "Going by a random sample, and with" if grounds.sampled else "With"
    claim = (
        f"{opening} {100 * grounds.confidence:.10g}% confidence, at least {percent(grounds.bound)} of "
        f"{grounds.subject} are novel{_counting(grounds)}."
    )
    if grounds.bound > grounds.tolerance:
        return claim
    return f"{claim} That is not over your tolerance of {100 * grounds.tolerance:g}%."


def _nothing_shown(grounds: Grounds) -> str:
    assert grounds.detectable
    subject = f"a random sample of {grounds.subject}" if grounds.sampled else grounds.subject
    return (
        f"No drift was shown in {subject}. If {percent(grounds.detectable, up=True)} were plainly "
        f"novel{_counting(grounds)}, an audit like this would show it {round(10 * POWER)} times in 10. Rarer or "
        "subtler novelty can go unseen."
    )


def _scans(grounds: Grounds) -> str:
    if not (counts := grounds.scans):
        return ""
    scans = f"{count_of(counts['scans'], 'scan')} of {count_of(counts['patients'], 'patient')}"
    if counts["flagged"] is None:
        return f"The batch has {scans}."
    failed = f", and {counts['failed']:,} failed to be read whole" if counts["failed"] else ""
    return f"Of {scans}, {counts['flagged']:,} {'is' if counts['flagged'] == 1 else 'are'} flagged{failed}."
