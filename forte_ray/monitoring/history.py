"""A folder that keeps every audit of a series.

Files are only ever created, each under a name that no one else can take at the same time. So audits
that run at once need no lock, and each gets a number of its own.
"""

import json
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from forte_ray.drift.auditing import Findings, Settings
from forte_ray.drift.bounds import Exceedances
from forte_ray.drift.series import SKETCH_KEYS, Evidence, alone, in_series
from forte_ray.drift.verdict import Verdict
from forte_ray.errors import InputError, note
from forte_ray.storage.paths import Location, accessing

FORMAT_VERSION = 2

_HEADER = "history.json"
_AUDITS = "audits"


class Entry(NamedTuple):
    number: int
    evidence: Evidence
    verdict: Verdict


@dataclass(frozen=True)
class History:
    location: Location
    model_fingerprint: str
    settings: Settings
    ancestors: Sequence[str] = ()  # of the model. The series may have begun with one of them.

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
        """Judge an audit as the next of the series, and keep it. Returns the series up to it."""
        census = findings.census
        sketch = frozenset(census.lowest[:SKETCH_KEYS, 0].tolist())
        later = self.ancestors and self._header()["model"] != self.model_fingerprint
        model = self.model_fingerprint if later else ""
        evidence = Evidence(findings.exceedances, sketch, views=tuple(findings.views), model=model)
        while True:
            earlier = self._entries()
            for place, entry in enumerate(earlier):
                this = census.fingerprint, findings.views, model
                if (entry.verdict.batch_fingerprint, entry.verdict.views, entry.evidence.model) == this:
                    note(f"These images are already audit {entry.number} of the history, so they count once.")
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
                (self.location / _AUDITS / f"{number:06d}.json").create(_as_json(content))
                return series

    def _judge(
        self, earlier: Sequence[Entry], number: int, this: Evidence, findings: Findings, about: dict[str, Any]
    ) -> list[Verdict]:
        risk = self.settings.risk
        bounds = in_series([entry.evidence for entry in earlier], this, number, risk, findings.possible_views)
        history = {
            "location": str(self.location),
            "number": number,
            "bound_alone": max(alone(this.exceedances, risk).own.values()),
            "pooled_bound": bounds.pooled,
            "pooled_audits": bounds.audits,
            "model_changed": this.model != (earlier[-1].evidence.model if earlier else ""),
        }
        verdict = Verdict.reach(findings, self.settings, bounds, history, **about)
        return [*(entry.verdict for entry in earlier), verdict]

    def _entries(self) -> list[Entry]:
        numbered = _audit_files(self.location)
        with ThreadPoolExecutor(8) as pool:
            return sorted(
                pool.map(lambda file: _read(file, _entry), numbered), key=lambda entry: entry.number
            )


def _audit_files(history: Location) -> list[Location]:
    files = (file.location for file in (history / _AUDITS).files())
    return [file for file in files if re.fullmatch(r"\d+\.json", file.name)]


def audits_in(history: Location) -> int:
    return len(_audit_files(history))


def _as_json(content: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION, **content}).encode()


def _read(file: Location, parse: Callable[[dict[str, Any]], Any]) -> Any:
    try:
        content = json.loads(file.read())
        if content["format_version"] in (1, FORMAT_VERSION):
            return parse(content)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged. Restore it from a copy, or start a new history.") from None
    raise InputError(f"{file} was written by a later release. Upgrade forte-ray.")


def _entry(content: dict[str, Any]) -> Entry:
    verdict = Verdict.from_json(content["audit"])
    exceedances = {kind: Exceedances(**counts) for kind, counts in content["exceedances"].items()}
    evidence = Evidence(
        exceedances,
        frozenset(content["sketch"]),
        verdict.drift,
        tuple(verdict.views),
        content.get("later_model", ""),
    )
    return Entry(content["audit"]["history"]["number"], evidence, verdict)
