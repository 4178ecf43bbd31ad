"""An audit's result: what ``audit.json`` holds, and its sentences."""

import json
import math
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime
from typing import Any, Self

from forte_ray.drift.auditing import MAX_FAILED, Findings, Settings
from forte_ray.drift.bounds import POWER, enough_for_a_verdict, uniform_slack_bound
from forte_ray.drift.scans import in_words
from forte_ray.drift.series import Bounds
from forte_ray.forms import conform

FORMAT_VERSION = 2

STATUSES = {
    "broken": "Broken",
    "drift": "Drift",
    "inconclusive": "Inconclusive",
    "no_alarm": "No alarm",
}  # worst first

REASONS = {
    "content": "odd in content",
    "appearance": "odd in appearance",
    "learned": "told apart by a classifier",
}

_EVIDENCE = {
    "distance": "more images lie far from the trusted ones than chance allows",
    "learned": "a classifier can tell the batch from the trusted images",
}
_CAUTION = " A classifier also notices other compression, or another mix of familiar content."


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def percent(share: float, up: bool = False) -> str:
    """Rounded down, or up, so that a claim never grows in the telling."""
    digits = max(1, 1 - math.floor(math.log10(100 * share))) if share else 0
    scaled = round(100 * share * 10**digits, 6)
    return f"{(math.ceil if up else math.floor)(scaled) / 10**digits:.{digits}f}%"


def about_group(group: dict[str, Any]) -> str:
    """A group of suspects, in a few words."""
    guess = [f"a guess: {group['guess']}"] if group["guess"] else []
    sources = [f"{own['share']:.0%} have {own['column']} {own['value']!r}" for own in group["sources"][:2]]
    return "; ".join([REASONS[group["reason"]], *guess, *sources])


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """docs/audits.md describes each field."""

    verdict: str = ""
    status: str = ""
    drift: bool
    novel_fraction_lower_bound: float
    confidence: float
    tolerance: float
    evidence: str | None
    bounds: dict[str, float | None]
    detectable_fraction: float | None
    needed: dict[str, int] | None
    read: int
    drawn_from: int | None = None
    scored: int
    failed: int
    skipped: int = 0
    copies: int
    most_repeats: int | None = None
    trusted: int | None = None
    max_failed: float = MAX_FAILED
    views: list[str] = field(default_factory=lambda: ["content"])
    scans: dict[str, Any] | None = None
    group_by: str | None
    units: int
    calibration_units: int
    fdr: float
    suspects: int | None = None
    suspect_groups: list[dict[str, Any]] | None = None
    discoveries: int
    learned_discoveries: int | None
    alpha: float
    flagged: int
    learned_rules: dict[str, dict[str, float]] | None
    breakdown: dict[str, Any] | None
    failures: list[dict[str, Any]]
    history: dict[str, Any] | None
    source: str
    model: str
    model_fingerprint: str
    batch_fingerprint: str
    created: str
    format_version: int = FORMAT_VERSION

    @classmethod
    def reach(
        cls,
        findings: Findings,
        settings: Settings,
        bounds: Bounds,
        history: dict[str, Any] | None,
        **about: Any,
    ) -> Self:
        counts, census, tally = findings.totals.counts, findings.census, findings.tally
        kind = max(bounds.own, key=bounds.own.__getitem__)
        exceedances, risk = findings.exceedances["distance"], bounds.distance_risk
        detectable = exceedances.detectable(risk)
        needed = {
            "batch_units": enough_for_a_verdict(exceedances.calibration, risk),
            "units_on_each_side": enough_for_a_verdict(None, risk),
        }
        histogram = tally.units["distance"].copy()
        histogram[-1] += exceedances.batch - histogram.sum()  # a sample's copies
        slack = uniform_slack_bound(findings.calibrations["distance"], histogram, settings.risk)
        rules = {
            name: {"level": rule.level, "flagged": counts[name]} for name, rule in findings.rules.items()
        }
        scored = counts["read"] - counts["failed"]
        result = cls(
            drift=max(bounds.own[kind], bounds.pooled) > float(settings.tolerance),
            novel_fraction_lower_bound=bounds.own[kind],
            confidence=settings.confidence,
            tolerance=float(settings.tolerance),
            evidence=kind if bounds.own[kind] else None,
            bounds={"distance": None, "learned": None} | bounds.own | {"uniform_slack": slack},
            detectable_fraction=detectable,
            needed=None if detectable else needed,
            read=counts["read"],
            drawn_from=findings.drawn_from,
            scored=scored,
            failed=counts["failed"],
            copies=scored - census.distinct,
            most_repeats=census.most_repeats,
            trusted=counts["trusted"],
            max_failed=float(settings.max_failed),
            views=findings.views,
            group_by=settings.group_by,
            units=census.units,
            calibration_units=exceedances.calibration,
            fdr=settings.fdr,
            suspects=counts["suspects"],
            suspect_groups=findings.groups,
            discoveries=counts["discoveries"],
            learned_discoveries=counts["learned_discoveries"] if rules else None,
            alpha=settings.alpha,
            flagged=counts["flagged"],
            learned_rules=rules or None,
            breakdown=findings.breakdown,
            failures=findings.totals.causes(),
            history=history,
            batch_fingerprint=census.fingerprint,
            **about,
        )
        # What the bound would be, were every row plainly novel.
        most = max(
            replace(own, above=(own.batch,) * len(own.above)).bound(risk)
            for own in findings.exceedances.values()
        )
        result = replace(result, status=result._status(provable=bool(detectable) and most > result.tolerance))
        scans = f"{in_words(result.scans)} " if result.scans else ""
        return replace(
            result, verdict=f"{result._breakage()}{result._familiarity()}{scans}{result._sentences(most)}"
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Version 1 has no status. It gets the one that its counts give."""
        stored = cls(**content)
        conform(stored, cls)
        if stored.status not in ("", *STATUSES):
            raise ValueError(stored.status)
        return stored if stored.status else replace(stored, status=stored._status(provable=not stored.needed))

    def _status(self, provable: bool) -> str:
        if self.failed + (self.most_repeats or 0) > self.max_failed * self.read:
            return "broken"
        return "drift" if self.drift else "no_alarm" if provable else "inconclusive"

    def _breakage(self) -> str:
        if self.status != "broken" or not self.scored:
            return ""
        counts = {"failed": self.failed, "repeat a single image": self.most_repeats}
        faults = " and ".join(f"{count:,} {fault}" for fault, count in counts.items() if count)
        return f"This batch is broken: of its {self.read:,} rows, {faults}. "

    def _familiarity(self) -> str:
        if self.status == "broken" or 2 * (self.trusted or 0) <= self.scored:
            return ""
        return (
            f"{self.trusted:,} of these {self.scored:,} rows are the trusted images themselves, which an audit "
            "can't judge. To check those, use `forte-ray inspect`. "
        )

    def to_json(self) -> bytes:
        return json.dumps(
            {key.name: getattr(self, key.name) for key in fields(Verdict)}, indent=1, allow_nan=False
        ).encode()

    @property
    def first_failure(self) -> str | None:
        return f"{self.failures[0]['examples'][0]}: {self.failures[0]['cause']}" if self.failures else None

    @property
    def pooled_bound(self) -> float:
        return self.history["pooled_bound"] if self.history else 0

    @property
    def explanation(self) -> str:
        """Which kind of evidence spoke, and what it means."""
        spoke = sorted(((self.bounds[kind] or 0, kind) for kind in _EVIDENCE), reverse=True)
        parts = [_EVIDENCE[kind] for bound, kind in spoke if bound]
        if not parts:
            return f"The evidence: {_EVIDENCE['distance']}." if self.pooled_bound else ""
        return f"The evidence: {', and '.join(parts)}." + (_CAUTION if self.evidence == "learned" else "")

    def _sentences(self, most: float) -> str:
        if not self.scored:
            return "No image could be scored, so this audit says nothing."
        bound, sure = self.novel_fraction_lower_bound, f"With {100 * self.confidence:.10g}% confidence"
        things = f"{'distinct ' if self.copies else ''}{'slices' if self.scans else 'images'}"
        images = f"these {self.scored - self.copies:,} {things}"
        if self.drawn_from:
            images = f"the source's {self.drawn_from:,} {'scans' if self.scans else 'images'}"
            sure = f"Going by a random sample, and with {100 * self.confidence:.10g}% confidence"
            images = f"the slices of {images}" if self.scans else images
        equally = f", counting each {self.group_by} equally" if self.group_by else ""
        if self.history and self.pooled_bound > bound and bound <= self.tolerance:
            bound, images = (
                self.pooled_bound,
                f"the images in the last {self.history['pooled_audits']} audits",
            )
        if bound:
            claim = f"{sure}, at least {percent(bound)} of {images} are novel{equally}."
            quiet = f" That is not over your tolerance of {100 * self.tolerance:g}%."
            return claim if self.drift else f"{claim}{quiet} {self._out_of_reach(most)}".rstrip()
        if self.needed:
            return self._too_few(**self.needed)
        images = f"a random sample of {images}" if self.drawn_from else images
        if most <= self.tolerance:
            return f"No drift was shown in {images}. {self._out_of_reach(most)}"
        assert self.detectable_fraction
        return (
            f"No drift was shown in {images}. If {percent(self.detectable_fraction, up=True)} were plainly "
            f"novel{equally}, an audit like this would show it {round(10 * POWER)} times in 10. Rarer or subtler "
            "novelty can go unseen."
        )

    def _out_of_reach(self, most: float) -> str:
        if most > self.tolerance:
            return ""
        return (
            f"A batch this small could show no more than {percent(most, up=True)} to be novel, so it could never "
            "exceed your tolerance."
        )

    def _too_few(self, batch_units: int, units_on_each_side: int) -> str:
        units = f"groups (by {self.group_by})" if self.group_by else "distinct images"
        cure = f"It takes at least {batch_units:,} in the batch"
        if units_on_each_side < batch_units:
            cure += f", or {units_on_each_side} with a model fitted on {3 * units_on_each_side}"
        return (
            f"There are too few {units} to conclude anything: {self.units:,} in the batch, and "
            f"{self.calibration_units:,} that the model holds back to compare with. {cure}."
        )
