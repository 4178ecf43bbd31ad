"""An audit's result: what ``audit.json`` holds, and its sentences."""

import json
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Self

from forte_ray.auditing.changes.candidates import Change
from forte_ray.auditing.changes.sentences import list_changes
from forte_ray.auditing.evidence.bounds import enough_for_a_verdict, uniform_slack_bound
from forte_ray.auditing.evidence.series import Bounds
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.status import STATUSES, Grounds, Losses, decide
from forte_ray.cleaning.row_counts import example_failure
from forte_ray.columns import PATIENT
from forte_ray.errors import listed
from forte_ray.notes import Warned, warnings_to_store
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.migrations import upgrade_verdict
from forte_ray.validation import validate

FORMAT_VERSION = 4


REASONS = {
    "content": "odd in content",
    "appearance": "odd in appearance",
    "detail": "odd in a small part",
    "rejected": "like the images that you rejected",
    "learned": "told apart by a classifier",
}
_EVIDENCE = {
    "distance": "more images lie far from the trusted ones than chance allows",
    "learned": "a classifier can tell the batch from the trusted images",
    "scans": "more scans outrank the trusted ones than chance allows",
}
_CAUTION = " A classifier also notices slight changes, such as other compression."
_ALARMING = {
    "novelty": (),
    "mix": ("mix",),
    "any": ("mix", "property"),
}  # the kinds of change that count as drift


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def about_group(group: dict[str, Any]) -> str:
    """Describe a group of suspects in a few words."""
    sources = [
        f"{source['share']:.0%} have {source['column']} {source['value']!r}"
        for source in group["sources"][:2]
    ]
    return "; ".join([REASONS[group["reason"]], *sources])


def about_change(change: dict[str, Any]) -> str:
    """Return a change's sentence, with the folders that it concerns."""
    folders = [
        f"{how.capitalize()} common: {listed(names)}." for how, names in change["folders"].items() if names
    ]
    return " ".join([change["text"], *folders])


@dataclass(frozen=True, kw_only=True)
class Verdict(Warned):
    """An audit's result. docs/audits.md describes each field."""

    verdict: str
    status: str
    drift: bool
    novel_fraction_lower_bound: float
    missing_fraction_lower_bound: float | None
    changes: list[dict[str, Any]]
    confidence: float
    tolerance: float
    evidence: str | None
    bounds: dict[str, float | None]
    detectable_fraction: float | None
    needed: dict[str, int] | None
    read: int
    drawn_from: int | None
    scored: int
    failed: int
    skipped: int = 0
    ruled_out: int = 0
    require: list[str] = field(default_factory=list)
    seen: int = 0
    suspect_labels: int | None = None
    copies: int
    most_repeats: int | None
    trusted: int | None
    repeats: int | None
    max_failed: float
    views: list[str]
    scans: dict[str, Any] | None
    group_by: str | None
    units: int
    calibration_units: int
    mix_matched: bool
    fdr: float
    suspects: int | None
    suspect_groups: list[dict[str, Any]] | None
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
        settings: AuditSettings,
        bounds: Bounds,
        history: dict[str, Any] | None,
        **about: Any,
    ) -> Self:
        """Return the verdict on these findings. ``about`` has the fields that say what was audited, and when."""
        comparable = _is_comparable(findings, settings)
        if not comparable:
            bounds = Bounds(dict.fromkeys(bounds.batch, 0.0), bounds.risks)
            history = history and history | {"bound_alone": 0.0, "pooled_bound": 0.0, "pooled_audits": 0}
        strongest = max(bounds.batch, key=bounds.batch.__getitem__)
        slack = _uniform_slack(findings, settings) if comparable else 0.0
        detectable = _detectable(findings, bounds, tolerance=0)
        needed = None if detectable else _needed(findings, bounds)
        risk = sum(bounds.risks.values())  # in a series, this audit's share
        changes = list_changes(findings, risk) if comparable else []
        missing = findings.comparison.missing
        grounds = _grounds(findings, settings, bounds, comparable, needed, changes)
        status, sentences = decide(grounds)
        return cls(
            verdict=sentences,
            status=status,
            drift=grounds.drift,
            novel_fraction_lower_bound=bounds.batch[strongest],
            missing_fraction_lower_bound=missing.bound(risk) if missing and comparable else 0.0,
            changes=list(map(dict, changes)),
            evidence=strongest if bounds.batch[strongest] else None,
            bounds={"distance": None, "learned": None} | bounds.batch | {"uniform_slack": slack},
            detectable_fraction=detectable,
            needed=needed,
            confidence=settings.confidence,
            tolerance=grounds.tolerance,
            max_failed=grounds.max_failed,
            group_by=settings.group_by,
            fdr=settings.fdr,
            alpha=settings.alpha,
            history=history,
            warnings=warnings_to_store(),
            **_measured(findings),
            **about,
        )

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Read a verdict of any format version. Call it within ``parsing_stored``, which names the damage."""
        verdict = cls(**upgrade_verdict(content))
        validate(verdict, cls)
        if verdict.status not in STATUSES:
            raise ValueError(verdict.status)
        return verdict

    def to_json(self) -> bytes:
        return json.dumps(
            {key.name: getattr(self, key.name) for key in fields(Verdict)}, indent=1, allow_nan=False
        ).encode()

    @property
    def first_failure(self) -> str | None:
        return example_failure(self.failures)

    @property
    def pooled_bound(self) -> float:
        return self.history["pooled_bound"] if self.history else 0

    @property
    def explanation(self) -> str:
        """Which kind of evidence spoke, and what it means."""
        spoke = sorted(((self.bounds.get(kind) or 0, kind) for kind in _EVIDENCE), reverse=True)
        parts = [_EVIDENCE[kind] for bound, kind in spoke if bound]
        if not parts:
            return f"The evidence: {_EVIDENCE['distance']}." if self.pooled_bound else ""
        return f"The evidence: {', and '.join(parts)}." + (_CAUTION if self.evidence == "learned" else "")

    @property
    def in_words(self) -> str:
        """The verdict, its evidence and the changes, as lines of text."""
        lines = [self.verdict, *filter(None, [self.explanation])]
        if self.changes:
            lines += ["", "What changed:", *(f"- {about_change(change)}" for change in self.changes)]
        return "\n".join(lines)


def _measured(findings: Findings) -> dict[str, Any]:
    """Return the fields of a verdict that only repeat what was measured."""
    counts = findings.row_counts.counts
    duplicates = findings.duplicates
    rules = {name: {"level": rule.level, "flagged": counts[name]} for name, rule in findings.rules.items()}
    return {
        **{
            name: counts[name] for name in ("read", "failed", "trusted", "flagged", "suspects", "discoveries")
        },
        "drawn_from": findings.drawn_from,
        "scored": duplicates.scored,
        "copies": duplicates.scored - duplicates.distinct,
        "ruled_out": counts["rule"],
        "require": findings.requirements,
        "seen": duplicates.seen,
        "suspect_labels": counts["suggested"] if findings.checks_labels else None,
        "most_repeats": duplicates.most_repeats,
        "repeats": findings.repeats,
        "views": findings.views,
        "scans": findings.scans,
        "units": findings.units,
        "calibration_units": findings.exceedances["distance"].calibration,
        "mix_matched": findings.comparison.mix_matched,
        "suspect_groups": findings.groups,
        "learned_discoveries": counts["learned_discoveries"] if rules else None,
        "learned_rules": rules or None,
        "breakdown": findings.breakdown,
        "failures": findings.row_counts.causes(),
        "batch_fingerprint": duplicates.fingerprint,
    }


def _is_comparable(findings: Findings, settings: AuditSettings) -> bool:
    """Return whether the model's groups suit the batch's. A stray scan among photographs doesn't make a batch
    grouped.
    """
    duplicates = findings.duplicates
    if findings.model_has_groups or not settings.group_by or findings.units == duplicates.new:
        return True
    return (
        findings.scans is not None
        and settings.group_by == PATIENT
        and 2 * findings.scans["patients"] < findings.units
    )


def _detectable(findings: Findings, bounds: Bounds, tolerance: float) -> float | None:
    """Return the least share that the audit is sure to show. The learned ranking is left out: its power isn't known."""
    shares = [
        counts.detectable(bounds.risks[kind], tolerance)
        for kind, counts in findings.exceedances.items()
        if kind != "learned"
    ]
    return min(filter(None, shares), default=None)


def _needed(findings: Findings, bounds: Bounds) -> dict[str, int]:
    risk = bounds.risks["distance"]
    return {
        "batch_units": enough_for_a_verdict(findings.exceedances["distance"].calibration, risk),
        "units_on_each_side": enough_for_a_verdict(None, risk),
    }


def _uniform_slack(findings: Findings, settings: AuditSettings) -> float:
    histogram = findings.rank_histogram.units["distance"].copy()
    histogram[-1] += findings.exceedances["distance"].batch - histogram.sum()  # a sample's copies
    return uniform_slack_bound(findings.calibrations["distance"], histogram, settings.risk)


def _grounds(
    findings: Findings,
    settings: AuditSettings,
    bounds: Bounds,
    comparable: bool,
    needed: dict[str, int] | None,
    changes: list[Change],
) -> Grounds:
    counts = findings.row_counts.counts
    tolerance = float(settings.tolerance)
    bound = max(bounds.batch.values())
    subject = _subject(findings, bounds)
    if bounds.pooled > bound and bound <= tolerance:
        bound = bounds.pooled
        subject = f"the images in the last {bounds.audits} audits"
    return Grounds(
        losses=_losses(findings),
        max_failed=float(settings.max_failed),
        scored=findings.duplicates.scored,
        flagged=counts["flagged"],
        trusted=counts["trusted"],
        unseen=findings.unseen,
        ruled_out=counts["rule"],
        scans=findings.scans,
        comparable=comparable,
        bound=bound,
        tolerance=tolerance,
        changed=any(change["kind"] != "novelty" for change in changes),
        alarming_change=any(change["kind"] in _ALARMING[settings.alarm_on] for change in changes),
        detectable=_detectable(findings, bounds, tolerance),
        alpha=settings.alpha,
        least_alpha=findings.least_alpha,
        confidence=settings.confidence,
        subject=subject,
        group_by=settings.group_by,
        sampled=bool(findings.drawn_from),
        too_few=_too_few(findings, settings.group_by, **needed) if needed else "",
    )


def _losses(findings: Findings) -> list[Losses]:
    counts = findings.row_counts.counts
    losses = [Losses("rows", counts["read"], counts["failed"], findings.repeats)]
    if scans := findings.scans:  # a file that is too damaged to be known as a scan counts as one
        total = scans["scans"] + counts["read"] - counts["slices"]
        losses.append(Losses("scans", total, scans["failed"] + counts["failed"] - counts["failed_slices"]))
    if findings.files:
        losses.append(Losses("files", findings.files, counts["lost_files"]))
    return losses


def _subject(findings: Findings, bounds: Bounds) -> str:
    """Return what the largest bound is a share of."""
    duplicates, scans = findings.duplicates, findings.scans
    of_whole_scans = "scans" in bounds.batch and bounds.batch["scans"] == max(bounds.batch.values())
    if findings.drawn_from:
        source = f"the source's {findings.drawn_from:,} {'scans' if scans else 'images'}"
        return f"the slices of {source}" if scans and not of_whole_scans else source
    if scans and of_whole_scans:
        return f"these {scans['scans']:,} scans"
    distinct = "new " if duplicates.seen else "distinct " if duplicates.distinct < duplicates.scored else ""
    return f"these {duplicates.new:,} {distinct}{'slices' if scans else 'images'}"


def _too_few(findings: Findings, group_by: str | None, batch_units: int, units_on_each_side: int) -> str:
    units = (
        f"groups (by {group_by})"
        if group_by
        else "new images"
        if findings.duplicates.seen
        else "distinct images"
    )
    cure = f"It takes at least {batch_units:,} in the batch"
    if units_on_each_side < batch_units:
        cure += f", or {units_on_each_side} with a model fitted on {3 * units_on_each_side}"
    return (
        f"There are too few {units} to conclude anything: {findings.units:,} in the batch, and "
        f"{findings.exceedances['distance'].calibration:,} that the model holds back to compare with. {cure}."
    )
