"""A folder that keeps every audit of a series.

Files are only ever created, each under a name that no one else can take at the same time. So audits
that run at once need no lock, and each gets a number of its own.
"""

import json
import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, TypedDict

from forte_ray.auditing.evidence.bounds import Exceedances, orders
from forte_ray.auditing.evidence.series import SKETCH_KEYS, Evidence, alone, in_series
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.verdict import Verdict
from forte_ray.columns import PATIENT
from forte_ray.errors import InputError
from forte_ray.notes import note
from forte_ray.options.shared import AuditSettings
from forte_ray.storage.addresses import relative_path
from forte_ray.storage.digests import digests_of
from forte_ray.storage.migrations import upgrade_history_entry
from forte_ray.storage.paths import File, Location, accessing
from forte_ray.validation import parsing_stored, require_version, validate

FORMAT_VERSION = 4
SHOWN = 730  # of the latest audits, in a report

_CHANGES_SHOWN = 3  # of each of those
_HEADER = "history.json"
_AUDITS = "audits"


class HistoryEntry(NamedTuple):
    """The few kilobytes that a series needs of an audit."""

    number: int
    evidence: Evidence
    verdict: Verdict  # without its details


class _Place(TypedDict):
    number: int
    pooled_bound: float


@dataclass(frozen=True)
class History:
    location: Location
    model_fingerprint: str
    settings: AuditSettings
    ancestors: Sequence[str] = ()  # of the model. The series may have begun with one of them.
    run: Location | None = None  # the folder of the audit that is added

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
            self._digests()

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
            partly_calibrated=findings.comparison.mix_matched or bool(findings.requirements),
        )
        while True:
            earlier = self._entries()
            for place, entry in enumerate(earlier):
                this = duplicates.fingerprint, evidence.views, model
                if (entry.verdict.batch_fingerprint, entry.evidence.views, entry.evidence.model) == this:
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
            "folder": self.run and relative_path(self.run.address, self.location.address),
            "bound_alone": max(alone(this.exceedances, risk).batch.values()),
            "pooled_bound": bounds.pooled,
            "pooled_audits": bounds.audits,
            "model_changed": this.model != (earlier[-1].evidence.model if earlier else ""),
        }
        verdict = Verdict.reach(findings, self.settings, bounds, history, **about)
        return [*(entry.verdict for entry in earlier[1 - SHOWN :]), verdict]

    def latest(self) -> list[Verdict]:
        """Return the latest verdicts, without their details."""
        return [entry.verdict for entry in self._entries()[-SHOWN:]]

    def _file(self, number: int) -> Location:
        return self.location / _AUDITS / f"{number:06d}.json"

    def _digests(self) -> list[bytes]:
        return digests_of(_audit_files(self.location), _digest, self.location / "cache/audits")

    def _entries(self) -> list[HistoryEntry]:
        return sorted(
            (_entry(json.loads(digest)) for digest in self._digests()), key=lambda entry: entry.number
        )


def is_history(folder: Location) -> bool:
    return bool((folder / _HEADER).file())


def grouping_of(history: Location, of_scans: bool) -> str | None:
    """Return the grouping that a series began with. A new series has patients if its model is ``of_scans``."""
    with accessing(history):
        if is_history(history):
            return _read(history / _HEADER, lambda header: header["grouping"])
    return PATIENT if of_scans else None


def _audit_files(history: Location) -> list[File]:
    return [file for file in (history / _AUDITS).files() if re.fullmatch(r"\d+\.json", file.location.name)]


def audits_in(history: Location) -> int:
    return len(_audit_files(history))


def latest_in(history: Location) -> Verdict | None:
    files = _audit_files(history)
    return _read(files[-1].location, lambda content: Verdict.from_json(content["audit"])) if files else None


def _as_json(content: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **content}).encode()


def _read(file: Location, parse: Callable[[dict[str, Any]], Any]) -> Any:
    with parsing_stored(file, "Restore it from a copy, or start a new history"):
        content = json.loads(file.read())
        require_version(content["format_version"], FORMAT_VERSION, file)
        return parse(content)


def _digest(file: Location) -> bytes:
    """Check an audit's file, and return it without what neither a later audit nor its report needs."""

    def brief(content: dict[str, Any]) -> bytes:
        verdict = Verdict.from_json(content["audit"])
        changes: list[Any] = [
            change | {"before": [], "after": []} for change in verdict.changes[:_CHANGES_SHOWN]
        ]
        verdict = replace(
            verdict, breakdown=None, failures=[], suspect_groups=None, changes=changes, warnings=[]
        )
        content = upgrade_history_entry(content) | {"audit": asdict(verdict)}
        _check(content)
        return json.dumps(content).encode()

    return _read(file, brief)


def _check(content: dict[str, Any]) -> None:
    place, counts = content["audit"]["history"], _entry(content).evidence.exceedances["distance"]
    model = content["later_model"]
    for value, form in ((place, _Place), (counts, Exceedances), (counts.above, list[int]), (model, str)):
        validate(value, form)
    if (
        len(counts.above) != len(orders(counts.calibration))
        or not 0 <= min(counts.above) <= max(counts.above) <= counts.batch
    ):
        raise ValueError(counts)
    if place["number"] < 1 or counts.order is not None:
        raise ValueError(place, counts)


def _entry(digest: dict[str, Any]) -> HistoryEntry:
    verdict = Verdict(**digest["audit"])
    evidence = Evidence(
        {kind: Exceedances(**counts) for kind, counts in digest["exceedances"].items()},
        array("q", digest["sketch"]),
        verdict.drift,
        tuple(verdict.views),
        digest["later_model"],
        verdict.mix_matched or bool(verdict.require),
    )
    return HistoryEntry(digest["audit"]["history"]["number"], evidence, verdict)
