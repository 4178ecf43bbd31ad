"""What each command returns. As text, it is what the command line prints."""

from dataclasses import dataclass

from forte_ray.drift.verdict import Verdict, percent
from forte_ray.errors import InputError


def _lines(*entries: tuple[str, int | str, str]) -> str:
    """A label, a figure and a remark on each line."""
    figures = (f"{value:>9,}" if isinstance(value, int) else value for _, value, _ in entries)
    return "\n".join(
        f"{label:<12}{figure}  {remark}".rstrip()
        for (label, _, remark), figure in zip(entries, figures, strict=True)
    )


def _failed(count: int, first: str | None, where: str) -> tuple[str, int, str]:
    first = first and first.replace("\n", "\\n")
    return "Failed", count, f"(see {where}; the first is {first})" if count else ""


def require_some_success(read: int, failed: int, first: str | None, out: str) -> None:
    if failed == read:
        raise InputError(
            f"All {read:,} row(s) failed. The first is {first}. The `error` column in {out} has the rest."
        )


@dataclass(frozen=True, kw_only=True)
class EmbedSummary:
    out: str
    encoders: list[str]
    read: int
    embedded: int
    failed: int
    first_failure: str | None

    def __str__(self) -> str:
        return _lines(
            ("Rows read", self.read, ""),
            ("Embedded", self.embedded, f"(by {', '.join(self.encoders)})"),
            _failed(self.failed, self.first_failure, "the `error` column"),
            ("Embeddings", self.out, ""),
        )


@dataclass(frozen=True, kw_only=True)
class FitSummary:
    out: str
    encoders: list[str]
    detector: str
    shards: int
    read: int
    failed: int
    first_failure: str | None
    copies: int
    reference: int
    anchors: int
    calibration: int

    def __str__(self) -> str:
        return _lines(
            ("Rows read", self.read, ""),
            _failed(self.failed, self.first_failure, "failed.json"),
            ("Copies", self.copies, "(each image counts once)" if self.copies else ""),
            ("Reference", self.reference, f"({', '.join(self.encoders)}; {self.shards} shard(s))"),
            ("Anchors", self.anchors, f"({self.detector} detector)"),
            ("Calibration", self.calibration, f"(p-values go down to {1 / (self.calibration + 1):.2g})"),
            ("Model", self.out, ""),
        )


@dataclass(frozen=True, kw_only=True)
class ScoreSummary:
    out: str
    alpha: float
    read: int
    scored: int
    failed: int
    first_failure: str | None
    flagged: int
    expected_by_chance: float  # flags, if every scored row were ordinary

    def __str__(self) -> str:
        chance = f"(about {self.expected_by_chance:,.1f} expected by chance at alpha {self.alpha:g})"
        return _lines(
            ("Rows read", self.read, ""),
            ("Scored", self.scored, ""),
            _failed(self.failed, self.first_failure, "the `error` column"),
            ("Flagged", self.flagged, chance),
            ("Scores", self.out, ""),
        )


@dataclass(frozen=True, kw_only=True)
class AuditSummary(Verdict):
    """The keys of ``audit.json``, and where things went."""

    out: str
    report: str
    webhook_error: str | None

    @property
    def first_failure(self) -> str | None:
        return f"{self.failures[0]['examples'][0]}: {self.failures[0]['cause']}" if self.failures else None

    def __str__(self) -> str:
        bounds = (
            f"{kind.replace('_', ' ')} {percent(b)}" for kind, b in self.bounds.items() if b is not None
        )
        learned = (
            f"by distance, and {self.learned_discoveries:,} by the classifier, "
            if self.learned_discoveries
            else ""
        )
        lines: list[tuple[str, int | str, str]] = [
            ("Rows read", self.read, ""),
            ("Scored", self.scored, f"({self.copies:,} are copies, and count once)" if self.copies else ""),
            _failed(self.failed, self.first_failure, "the report"),
            ("Discoveries", self.discoveries, f"({learned}at a false discovery rate of {self.fdr:g})"),
            ("Bounds", ", ".join(bounds), ""),
        ]
        if self.breakdown and (
            moved := [r for r in self.breakdown["rows"] if r["novel_fraction_lower_bound"]]
        ):
            named = (
                f"{row['value']!r} at least {percent(row['novel_fraction_lower_bound'])}" for row in moved[:3]
            )
            lines.append(("Most novel", f"by {self.breakdown['column']}: {', '.join(named)}", ""))
        if self.history:
            lines.append(("History", f"audit {self.history['number']:,} in {self.history['location']}", ""))
        lines += [("Drift", "yes" if self.drift else "no alarm", ""), ("Report", self.report, "")]
        return f"{self.verdict}\n{self.explanation}".rstrip() + f"\n\n{_lines(*lines)}"
