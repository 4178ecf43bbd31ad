"""The report: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from typing import Any

import jinja2

from forte_ray.drift.auditing import Findings
from forte_ray.drift.verdict import STATUSES, Verdict, percent
from forte_ray.report import charts
from forte_ray.report.cards import Card
from forte_ray.report.exhibits import Exhibits, Suspect
from forte_ray.report.thumbnails import Pictures

_LONGEST_TEXT = 300  # of a name or a value, which keeps the page's size bounded


def shown_suspects(verdict: Verdict, exhibits: Exhibits) -> dict[str, list[Suspect]]:
    """The learned ranking's picks are noise unless it found something. The kind that spoke comes first."""
    learned = verdict.bounds["learned"] or verdict.learned_discoveries
    kinds = [kind for kind in exhibits.suspects if kind == "distance" or learned]
    return {
        kind: exhibits.suspects[kind] for kind in sorted(kinds, key=lambda kind: kind != verdict.evidence)
    }


def _clipped(text: Any, length: int = _LONGEST_TEXT) -> str:
    """Both ends of a long text."""
    text = str(text)
    return text if len(text) <= length else f"{text[: length // 3]}…{text[length // 3 - length + 1 :]}"


def render(
    series: Sequence[Verdict],
    findings: Findings,
    exhibits: Exhibits,
    pictures: Pictures,
    cards: Sequence[Card] = (),
) -> bytes:
    """``series`` ends with this audit."""
    verdict = series[-1]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("forte_ray.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "percent": percent,
        "level": lambda share: f"{100 * share:.10g}%",
        "number": "{:,}".format,
        "clipped": _clipped,
        "last_part": lambda name: _clipped("/".join(name.split("/")[-2:]), 44),
    }
    page = templates.get_template("report.html").render(
        audit=verdict,
        statuses=STATUSES,
        suspects=shown_suspects(verdict, exhibits),
        pictures=pictures,
        cards=cards,
        things="slices" if verdict.scans else "images",
        near_copies=findings.near_copies,
        distributions=charts.distributions(findings, findings.reference_scores) if verdict.scored else None,
        scatter=charts.scatter(exhibits) if verdict.scored else None,
        timeline=charts.timeline(series) if verdict.history else None,
    )
    return page.encode(errors="backslashreplace")
