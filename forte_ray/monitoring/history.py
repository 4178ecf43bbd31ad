"""A folder that keeps every audit of a series.

Files are only ever created, each under a name that no one else can take at the same time. So audits
that run at once need no lock, and each gets a number of its own.
"""

import itertools
import json
import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, TypedDict

from forte_ray.auditing.evidence.bounds import Exceedances, orders
from forte_ray.auditing.evidence.series import SKETCH_KEYS, Evidence, alone, in_series
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.verdict import Verdict
from forte_ray.columns import PATIENT
from forte_ray.errors import InputError
from forte_ray.notes import note
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.migrations import upgrade_history_entry
from forte_ray.storage.paths import Location, accessing, thread_map
from forte_ray.validation import parsing_stored, require_version, validate

FORMAT_VERSION = 3
SHOWN = 730  # of the latest audits, in a report

_HEADER = "history.json"
_AUDITS = "audits"


class HistoryEntry(NamedTuple):
    """The few kilobytes that a series needs of an audit."""

    number: int
    evidence: Evidence
    batch: str  # its fingerprint


class _Place(TypedDict):
    number: int
    pooled_bound: float


@dataclass(frozen=True)
class History:
    location: Location
    model_fingerprint: str
    settings: AuditSettings
    ancestors: Sequence[str] = ()  # of the model. The series may have begun with one of them.
    _known: dict[Location, HistoryEntry] = field(
        default_factory=dict, init=False, repr=False
    )  # files never change

    @property
    def _terms(self) -> dict[str, Any]:
        """What all audits of a series must agree on."""
        settings = self.settings
        return {
            "model": self.model_fingerprint,
            "confidence": settings.confidence,
            "grouping": settings.group_by,
        }

    def _header(self) -> dict[str, Any]:
        return _read(self.location / _HEADER, lambda header: {key: header[key] for key in self._terms})

    def check(self) -> None:
        """Refuse a history that is damaged, or is of another series."""
        with accessing(self.location):
            if self.location.file():
                raise InputError(f"{self.location} is a file. Give --history a folder.")
            if (self.location / _HEADER).file():
                terms = self._header()
                for key, value in self._terms.items():
                    if terms[key] != value and not (key == "model" and terms[key] in self.ancestors):
                        also = " and those that `fit --from` makes of it" if key == "model" else ""
                        raise InputError(
                            f"The history {self.location} holds audits with another {key} ({terms[key]}, not "
                            f"{value}). Keep to that one{also}, or start a new history."
                        )
            self._entries()

    def claim(self) -> None:
        """Start the history if it is new. This finds out before the work whether it can be written."""
        with accessing(self.location), suppress(FileExistsError):
            (self.location / _HEADER).create(_as_json(self._terms))
        self.check()

    def add(self, findings: Findings, **about: Any) -> list[Verdict]:
        """Judge an audit as the next of the series, and keep it. Return the latest verdicts, which end with its own."""
        duplicates = findings.duplicates
        sketch = frozenset(duplicates.lowest[:SKETCH_KEYS, 0].tolist())
        later = self.ancestors and self._header()["model"] != self.model_fingerprint
        model = self.model_fingerprint if later else ""
        evidence = Evidence(
            findings.exceedances,
            sketch,
            views=tuple(findings.views),
            model=model,
            mix_matched=findings.comparison.mix_matched,
        )
        while True:
            earlier = self._entries()
            for place, entry in enumerate(earlier):
                this = duplicates.fingerprint, evidence.views, model
                if (entry.batch, entry.evidence.views, entry.evidence.model) == this:
                    note(
                        "already_in_history",
                        f"These images are already audit {entry.number} of the history, so they count once.",
                    )
                    return self._judge(earlier[:place], entry.number, entry.evidence, findings, about)
            number = earlier[-1].number + 1 if earlier else 1
            series = self._judge(earlier, number, evidence, findings, about)
            content = {
                "audit": asdict(series[-1]),
                "exceedances": {kind: asdict(counts) for kind, counts in evidence.exceedances.items()},
                "sketch": sorted(evidence.sketch),
                "later_model": model,
            }
            with suppress(FileExistsError):  # another audit took the number, so this one comes after it
                self._file(number).create(_as_json(content))
                return series

    def _judge(
        self,
        earlier: Sequence[HistoryEntry],
        number: int,
        this: Evidence,
        findings: Findings,
        about: dict[str, Any],
    ) -> list[Verdict]:
        risk = self.settings.risk
        bounds = in_series([entry.evidence for entry in earlier], this, number, risk, findings.possible_views)
        history = {
            "location": str(self.location),
            "number": number,
            "bound_alone": max(alone(this.exceedances, risk).batch.values()),
            "pooled_bound": bounds.pooled,
            "pooled_audits": bounds.audits,
            "model_changed": this.model != (earlier[-1].evidence.model if earlier else ""),
        }
        verdict = Verdict.reach(findings, self.settings, bounds, history, **about)
        return [
            *thread_map(lambda entry: _read(self._file(entry.number), _brief), earlier[1 - SHOWN :]),
            verdict,
        ]

    def _file(self, number: int) -> Location:
        return self.location / _AUDITS / f"{number:06d}.json"

    def _entries(self) -> list[HistoryEntry]:
        new = (file for file in _audit_files(self.location) if file not in self._known)
        while files := list(itertools.islice(new, 256)):
            self._known.update(zip(files, thread_map(lambda file: _read(file, _entry), files), strict=True))
        return sorted(self._known.values(), key=lambda entry: entry.number)


def grouping_of(history: Location, of_scans: bool) -> str | None:
    """Return the grouping that a series began with. A new series has patients if its model is ``of_scans``."""
    with accessing(history):
        if (history / _HEADER).file():
            return _read(history / _HEADER, lambda header: header["grouping"])
    return PATIENT if of_scans else None


def _audit_files(history: Location) -> list[Location]:
    files = (file.location for file in (history / _AUDITS).files())
    return [file for file in files if re.fullmatch(r"\d+\.json", file.name)]


def audits_in(history: Location) -> int:
    return len(_audit_files(history))


def latest_in(history: Location) -> Verdict | None:
    files = _audit_files(history)
    return _read(files[-1], lambda content: Verdict.from_json(content["audit"])) if files else None


def _as_json(content: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **content}).encode()


def _read(file: Location, parse: Callable[[dict[str, Any]], Any]) -> Any:
    with parsing_stored(file, "Restore it from a copy, or start a new history"):
        content = json.loads(file.read())
        require_version(content["format_version"], FORMAT_VERSION, file)
        return parse(content)


def _brief(content: dict[str, Any]) -> Verdict:
    return replace(
        Verdict.from_json(content["audit"]),
        breakdown=None,
        failures=[],
        suspect_groups=None,
        changes=[],
        warnings=[],
    )


def _entry(content: dict[str, Any]) -> HistoryEntry:
    verdict = _brief(content)
    place = content["audit"]["history"]
    exceedances = {kind: Exceedances(**counts) for kind, counts in content["exceedances"].items()}
    counts, model = exceedances["distance"], upgrade_history_entry(content)["later_model"]
    for value, form in ((place, _Place), (counts, Exceedances), (counts.above, list[int]), (model, str)):
        validate(value, form)
    if (
        len(counts.above) != len(orders(counts.calibration))
        or not 0 <= min(counts.above) <= max(counts.above) <= counts.batch
    ):
        raise ValueError(counts)
    if place["number"] < 1 or counts.order is not None:
        raise ValueError(place, counts)
    evidence = Evidence(
        exceedances,
        array("q", content["sketch"]),
        verdict.drift,
        tuple(verdict.views),
        model,
        verdict.mix_matched,
    )
    return HistoryEntry(place["number"], evidence, verdict.batch_fingerprint)
