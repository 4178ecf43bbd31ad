"""A history's audits in a row, for its own page and for the links between that and theirs."""

import itertools
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import quote

from forte_ray.auditing.verdict import Verdict
from forte_ray.storage.addresses import relative_path

HISTORY_PAGE = "index.html"


class PastAudit(NamedTuple):
    number: int
    verdict: Verdict
    link: str | None  # None for an audit of an earlier release, or one in another store
    has_new_model: bool

    @property
    def bound(self) -> float:
        return max(self.verdict.novel_fraction_lower_bound, self.verdict.pooled_bound)


@dataclass(frozen=True)
class Timeline:
    audits: Sequence[PastAudit]  # the oldest first
    link: str | None  # to the history's page

    @classmethod
    def of(cls, series: Sequence[Verdict], folder: str) -> Self:
        """Return the timeline for a page in ``folder``. Each verdict must have its place in the history."""
        places = [verdict.history or {} for verdict in series]
        history = places[-1]["location"]
        to_history = relative_path(history, folder)

        def link(*parts: str | None) -> str | None:
            if None in parts:
                return None
            return quote(f"./{posixpath.normpath('/'.join(map(str, parts)))}", errors="surrogateescape")

        audits = [
            PastAudit(
                place["number"],
                verdict,
                link(to_history, place.get("folder"), "report.html"),
                place.get("model_changed", False),
            )
            for verdict, place in zip(series, places, strict=True)
        ]
        return cls(audits, link(to_history, HISTORY_PAGE))

    @property
    def is_drifting(self) -> bool:
        return self.audits[-1].verdict.drift

    @property
    def onset(self) -> PastAudit | None:
        """The audit with which the latest stretch of drift began. Its evidence may reach back over earlier ones."""
        until = list(itertools.dropwhile(lambda audit: not audit.verdict.drift, reversed(self.audits)))
        drifting = list(itertools.takewhile(lambda audit: audit.verdict.drift, until))
        if not drifting:
            return None
        first = drifting[-1].verdict
        needed_others = (
            first.history and first.pooled_bound > first.tolerance >= first.novel_fraction_lower_bound
        )
        earlier = first.history["pooled_audits"] - 1 if first.history and needed_others else 0
        return until[min(len(drifting) - 1 + max(earlier, 0), len(until) - 1)]
