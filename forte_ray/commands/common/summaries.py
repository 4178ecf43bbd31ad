"""What each command returns. As text, it is what the command line prints."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from forte_ray.auditing.status import percent
from forte_ray.auditing.verdict import Verdict, about_group
from forte_ray.errors import AllFailed, listed, rounded_up
from forte_ray.notes import Warned
from forte_ray.report.notebook import Shown, report_in_frame
from forte_ray.storage.parts import WriteStats
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import RunFolder

Line = tuple[str, int | str, str]  # a label, a figure and a remark

_COPIES = "only the best file of each is kept"
_NO_PATCHES = (
    "(no patches, so small defects mostly go unseen: those need images, appearance and a vision transformer)"
)
USUAL_BATCH = 1000  # that `fit` speaks of


@dataclass(frozen=True, kw_only=True)
class Timed:
    """The summary of a command that may embed images."""

    limit: str | None = field(
        default=None, compare=False
    )  # the slowest stage, if this call embedded any on Ray

    def _limit(self) -> Line | None:
        return ("Limit", self.limit, "") if self.limit else None


def _lines(*lines: Line | None) -> str:
    return "\n".join(
        f"{label:<12}{f'{figure:>9,}' if isinstance(figure, int) else figure}  {remark}".rstrip()
        for label, figure, remark in filter(None, lines)
    )


def _failed(count: int, first: str | None, where: str) -> Line:
    first = first and first.replace("\n", "\\n")
    return "Failed", count, f"(see {where}; the first is {first})" if count else ""


def _layout(layout: str | None) -> "Line | None":
    return ("Took", layout, "") if layout else None


def _skipped(count: int) -> Line | None:
    return ("Skipped", count, "(DICOM or CIFTI objects that hold no image)") if count else None


def _volumes(file: str | None, scans: dict[str, Any] | None, alpha: float) -> list[Line | None]:
    lines: list[Line | None] = []
    if scans:
        patients = f"(of {scans['patients']:,} patient(s); the rows above are slices)"
        lines.append(("Scans", scans["scans"], patients))
        if trusted := scans["trusted_patients"]:
            chance = scans["scans"] * math.floor(alpha * (trusted + 1) + 1e-9) / (trusted + 1)
            expected = f"(about {chance:,.1f} expected by chance, from {trusted:,} trusted patient(s))"
            lines.append(("  flagged", scans["flagged"], expected))
        if scans["failed"]:
            lines.append(("  failed", scans["failed"], ""))
    if file:
        lines.append(("Volumes", file, ""))
    return lines


def _most_novel(breakdown: dict[str, Any]) -> Line | None:
    bounds = [(row["value"], row["novel_fraction_lower_bound"]) for row in breakdown["rows"]]
    named = [f"{value!r} at least {percent(bound)}" for value, bound in bounds if bound]
    return ("Most novel", f"by {breakdown['column']}: {', '.join(named[:3])}", "") if named else None


def _ruled_out(count: int) -> Line | None:
    return ("Ruled out", count, "(by --require)") if count else None


def require_some_success(folder: RunFolder, rows: WriteStats, written_to: Location) -> None:
    """Raise ``AllFailed`` if every row failed. The rows stay, for their reasons, and a rerun tries them all again."""
    if rows.failed == rows.read:
        folder.clear_work()
        folder.clear_embeddings()
        raise AllFailed(
            f"All {rows.read:,} row(s) failed. The first is {rows.first_failure}. "
            f"The `error` column in {written_to} has the rest."
        )


@dataclass(frozen=True, kw_only=True)
class EmbedSummary(Shown, Warned, Timed):
    """What `embed` has read and written."""

    out: str
    encoders: list[str]
    read: int
    embedded: int
    failed: int
    first_failure: str | None
    skipped: int

    def __str__(self) -> str:
        return _lines(
            ("Rows read", self.read, ""),
            ("Embedded", self.embedded, f"(by {', '.join(self.encoders)})"),
            _failed(self.failed, self.first_failure, "the `error` column"),
            _skipped(self.skipped),
            self._limit(),
            ("Embeddings", self.out, ""),
        )


@dataclass(frozen=True, kw_only=True)
class FitSummary(Shown, Warned, Timed):
    """What `fit` has read, and what its model can do."""

    out: str
    encoders: list[str]
    detector: str
    shards: int
    read: int
    failed: int
    first_failure: str | None
    skipped: int
    copies: int
    reference: int
    anchors: int
    calibration: int
    views: list[str]
    copy_rule: str  # near or exact
    patients: int | None  # that a scan is compared with
    smallest_alpha: float = 1
    detectable_fraction: float | None = None  # of plainly novel images, in a batch of 1,000
    added: int | None = None  # to the model that it extends
    picked: int = 0  # of all that were ever added, those that are no fair sample
    left_out: int = 0  # by --minus, from this model and those before it
    rejected: int = 0  # rows that it has learned to flag
    defects: list[str] = field(default_factory=list)  # that it can name
    report: str = ""

    def __str__(self) -> str:
        copy_rule = f"(by the {self.copy_rule} rule: each image counts once)" if self.copies else ""
        caution = "(the error rate is not promised for images like these)" if self.picked else ""
        provable = "no drift: it has too few images or groups"
        if self.detectable_fraction:
            share = percent(self.detectable_fraction, up=True)
            provable = f"drift in a batch of {USUAL_BATCH:,}, if about {share} of it is plainly novel"
        return _lines(
            ("Rows read", self.read, ""),
            _failed(self.failed, self.first_failure, "failed.json"),
            _skipped(self.skipped),
            ("Copies", self.copies, copy_rule),
            ("Trusted", self.reference + self.anchors + self.calibration, f"(by {', '.join(self.encoders)})"),
            ("  added", self.added, caution) if self.added else None,
            ("Left out", self.left_out, "(as you listed them, with their copies)") if self.left_out else None,
            ("Rejected", self.rejected, "(images like these are flagged too)") if self.rejected else None,
            ("Patients", self.patients, "(each new scan is ranked among theirs)") if self.patients else None,
            ("Judges", ", ".join(self.views), "" if "patches" in self.views else _NO_PATCHES),
            ("Can name", ", ".join(self.defects), "") if self.defects else None,
            ("Can flag", f"at any alpha from {rounded_up(self.smallest_alpha)}", ""),
            ("Can prove", provable, ""),
            self._limit(),
            ("Model", self.out, ""),
            ("Report", self.report, "(the oddest trusted images: junk among them hides the same junk later)"),
        )


@dataclass(frozen=True, kw_only=True)
class ScoreSummary(Shown, Warned, Timed):
    """What `score` has read and flagged."""

    out: str
    alpha: float
    read: int
    scored: int
    failed: int
    first_failure: str | None
    skipped: int
    flagged: int
    expected_by_chance: float  # flags, if every scored row were ordinary
    volumes: str | None  # the file with a row for each volume
    scans: dict[str, Any] | None = None  # as in `audit.json`
    ruled_out: int = 0  # rows that fail --require
    partly_read: int = 0  # files with further frames or bands

    def __str__(self) -> str:
        chance = f"(about {self.expected_by_chance:,.1f} expected by chance at alpha {self.alpha:g})"
        return _lines(
            ("Rows read", self.read, ""),
            ("Scored", self.scored, ""),
            _failed(self.failed, self.first_failure, "the `error` column"),
            _ruled_out(self.ruled_out),
            _skipped(self.skipped),
            ("Flagged", self.flagged, chance),
            self._limit(),
            ("Scores", self.out, ""),
            *_volumes(self.volumes, self.scans, self.alpha),
        )


@dataclass(frozen=True, kw_only=True)
class AuditSummary(Verdict, Timed):
    """The keys of ``audit.json``, and where things went."""

    out: str
    report: str
    volumes: str | None
    webhook_error: str | None
    kept: int | None = None
    layout: str | None = None  # what the source's folders were taken for

    def __str__(self) -> str:
        sampled = "(a random sample: the counts below are its own)" if self.drawn_from else ""
        suspects = self.discoveries if self.suspects is None else self.suspects
        lines: list[Line | None] = [
            ("Rows read", self.read, sampled),
            ("Scored", self.scored, ""),
            ("Copies", self.copies, f"(each picture counts once, and {_COPIES})") if self.copies else None,
            ("Seen", self.seen, "(in an earlier audit, so they are no evidence. Proved repeats are not kept)")
            if self.seen
            else None,
            _failed(self.failed, self.first_failure, "the report"),
            _ruled_out(self.ruled_out),
            _skipped(self.skipped),
            ("Flagged", self.flagged, f"(at alpha {self.alpha:g})"),
            ("Suspects", suspects, "(named by the audit)"),
        ]
        for group in self.suspect_groups or ():
            lines.append((f"  group {group['group']}", group["size"], f"({about_group(group)})"))
        if self.suspect_labels is not None:
            lines.append(("Labels", self.suspect_labels, "(seem wrong, and are kept as they are)"))
        if self.breakdown:
            lines.append(_most_novel(self.breakdown))
        if self.history:
            lines.append(("History", f"audit {self.history['number']:,} in {self.history['location']}", ""))
        lines += [
            None if self.kept is None or self.scans else ("Kept", self.kept, ""),
            _layout(self.layout),
            ("Status", self.status, ""),
            *_volumes(self.volumes, self.scans, self.alpha),
            self._limit(),
            ("Report", self.report, ""),
        ]
        return f"{self.in_words}\n\n{_lines(*lines)}"

    def _repr_html_(self) -> str:
        return report_in_frame(self.report, str(self))


@dataclass(frozen=True, kw_only=True)
class InspectSummary(Warned, Timed):
    """What `inspect` has read and kept."""

    out: str
    report: str
    read: int
    kept: int
    failed: int
    first_failure: str | None
    skipped: int
    copies: int
    conflicts: int = 0  # copies that are kept, since other things are said about them
    crops: int = 0  # crops and mirror images that are kept
    layout: str | None = None  # what the source's folders were taken for
    leaks: int | None = None  # rows that are also in a higher split, or in the set of --against
    crossings: dict[str, int] | None = (
        None  # if it has splits: the copies, or the patients, in each pair of them
    )
    suspect_labels: int | None = None  # with --label-column: the rows that have a `suggested_label`
    confused: list[dict[str, Any]] = field(default_factory=list)  # pairs of `classes`, each with its `count`
    alike: list[list[str]] = field(default_factory=list)  # pairs of classes that can't be told apart
    ruled_out: int = 0  # rows that fail --require
    defects: int = 0  # kept rows that have a `defect`
    odd_content: int
    odd_appearance: int
    views: list[str]
    scans: dict[str, int] | None  # how many `scans` there are, and how many are `kept`

    def __str__(self) -> str:
        odd = self.odd_content + self.odd_appearance
        views = f"({self.odd_content:,} by content, {self.odd_appearance:,} by appearance)"
        lines = _lines(
            ("Rows read", self.read, ""),
            _failed(self.failed, self.first_failure, "the report"),
            _ruled_out(self.ruled_out),
            _skipped(self.skipped),
            ("Copies", self.copies, f"({_COPIES})" if self.copies else ""),
            ("Conflicts", self.conflicts, "(copies with other labels, which are kept)")
            if self.conflicts
            else None,
            (
                "Crops",
                self.crops,
                "(and mirror images, which are kept. --drop-crops drops those that are proved)",
            )
            if self.crops
            else None,
            None if self.leaks is None else ("Leaks", self.leaks, "(also in a held-out set, so not kept)"),
            self._crossings(),
            self._labels(),
            ("Defects", self.defects, "(seem blurred, marked or the like: kept, and first among the oddest)")
            if self.defects
            else None,
            ("Oddest", odd, views)
            if odd
            else ("Oddest", "are in the report, and are kept unless you give --oddest", ""),
            ("Kept", self.kept, ""),
            ("Scans", self.scans["scans"], f"({self.scans['kept']:,} kept; the rows above are slices)")
            if self.scans
            else None,
            _layout(self.layout),
            self._limit(),
            ("Report", self.report, ""),
        )
        return f"With nothing trusted there is no error rate: every set has its oddest images. Look at them.\n\n{lines}"

    def _crossings(self) -> Line | None:
        if self.crossings is None:
            return None
        things = "patients" if self.scans else "copies"
        pairs = "".join(f"; {count:,} in {pair}" for pair, count in self.crossings.items())
        return "Two splits", sum(self.crossings.values()), f"({things} that lie in two splits{pairs})"

    def _labels(self) -> Line | None:
        if self.suspect_labels is None:
            return None
        most = "".join("; most often {!r} and {!r}".format(*pair["classes"]) for pair in self.confused[:1])
        most += "".join("; {!r} and {!r} can't be told apart".format(*pair) for pair in self.alike[:3])
        return "Labels", self.suspect_labels, f"(seem wrong, and are kept as they are{most})"

    def _repr_html_(self) -> str:
        return report_in_frame(self.report, str(self))


@dataclass(frozen=True, kw_only=True)
class ExportSummary(Shown, Warned):
    """What `export` has written."""

    out: str
    of: int  # rows in the run
    rows: int  # written, other than scans' slices
    scans: int
    changed: int  # left out, since their files have changed
    lost: int  # chosen, but with nothing that can be read
    relabelled: int = 0
    # Of ``rows``: not chosen, but in one sample or one row of a table with an image that is.
    with_sample: int = 0
    files: dict[str, int] | None = None  # what became of the source's files, unless a list was written
    runs: int = 1  # that this call wrote
    replaced: int = 0  # of ``rows``: repeats, in the place of earlier files that have gone
    emptied: list[str] = field(default_factory=list)  # the folders of classes that have lost all their images

    def __str__(self) -> str:
        files = Counter(self.files)
        labels = {
            "side_files": ("Side files", "(labels and the like, each with its image)"),
            "filtered": ("Tables", "(less the rows of dropped images)"),
            "others": ("Other files", "(copied as they are)"),
            "left_behind": ("Left behind", "(see the warnings)"),
        }
        return _lines(
            ("Exported", self.rows, f"(of {self.of:,} rows)") if self.rows or not self.scans else None,
            ("Runs", self.runs, "(new ones, each in a folder of its own)") if self.runs != 1 else None,
            ("Repeats", self.replaced, "(in the place of earlier files that have gone)")
            if self.replaced
            else None,
            ("Scans", self.scans, "") if self.scans else None,
            ("Relabelled", self.relabelled, "") if self.relabelled else None,
            ("  not chosen", self.with_sample, "(a sample is exported whole)") if self.with_sample else None,
            *((label, files[key], remark) for key, (label, remark) in labels.items() if files[key]),
            ("Emptied", len(self.emptied), f"(classes: {listed(self.emptied)})") if self.emptied else None,
            ("Changed", self.changed, "(left out)") if self.changed else None,
            ("Unreadable", self.lost, "(there is nothing to copy)") if self.lost else None,
            ("Written to", self.out, ""),
        )
