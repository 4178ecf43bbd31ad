"""The list of what has changed. Its four sorts of test divide one risk, so they keep one false alarm rate."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from forte_ray.auditing.changes.candidates import Candidate, Change
from forte_ray.auditing.evidence.series import alone
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.status import percent
from forte_ray.auditing.unit_samples import SHOWN, Example
from forte_ray.cleaning.shortlist import KIND
from forte_ray.columns import DEFECT, ID, ROW, SUSPECT_GROUP

_HOW_ODD = {
    "content": "show something that the trusted images don't",
    "appearance": "differ from the trusted images in texture, sharpness or colour",
    "detail": "have a small part that is unlike any of the trusted images",
    "rejected": "like the images that you rejected",
    "learned": "differ from the trusted images in a way that only a classifier sees",
}

_SHARES = {"novelty": 0.5, "property": 0.2, "mix": 0.2, "missing": 0.1}  # of the risk
_MOST_CHANGES, _MOST_GROUPS = 8, 3


def list_changes(findings: Findings, risk: float) -> list[Change]:
    """Return the changes that are proven at this risk, the most important first."""
    proven: dict[str, Candidate] = {}
    for candidate in findings.comparison.candidates:
        if candidate.p_value <= risk * _SHARES[candidate.change["kind"]]:
            proven.setdefault(candidate.change["name"], candidate)
    candidates = [*proven.values(), *_novelty(findings, risk), *_missing(findings, risk)]
    candidates.sort(key=lambda candidate: -candidate.importance)
    return [candidate.change for candidate in candidates[:_MOST_CHANGES]]


def _missing(findings: Findings, risk: float) -> Iterator[Candidate]:
    missing = findings.comparison.missing
    if missing and missing.bound(risk * _SHARES["missing"]):
        bound = missing.bound(risk)
        text = f"At least {percent(bound)} of the trusted {findings.things} have few or no counterparts in the batch."
        change = Change(kind="mix", name="missing", text=text, before=missing.examples, after=[], folders={})
        yield Candidate(change, 0, bound / 2)


def _novelty(findings: Findings, risk: float) -> Iterator[Candidate]:
    """Yield the largest groups of suspects, or else one entry for all that is novel, if some novelty is proven."""
    if not any(alone(findings.exceedances, risk * _SHARES["novelty"]).batch.values()):
        return
    scored = findings.duplicates.scored
    rows = findings.shortlist.notable.sort_by([("score", "descending")]).to_pylist()
    rows = [row for row in rows if row[KIND] in ("suspect", "flagged", "telling")]
    # The groups of a batch of scans are of slices, so they are not told.
    groups = [] if findings.scans else findings.groups[:_MOST_GROUPS]
    for group in groups:
        members = [row for row in rows if row[SUSPECT_GROUP] == group["group"]]
        text = (
            f"{group['size']:,} images ({group['size'] / scored:.0%}) form group {group['group']}: they are like each "
            f"other, and {_HOW_ODD[group['reason']]}.{_about_defects(members)}"
        )
        yield Candidate(_novel(f"group {group['group']}", text, members), 0, 0.9 * group["size"] / scored)
    if not groups:
        bound = max(alone(findings.exceedances, risk).batch.values())
        text = f"At least {percent(bound)} of {findings.things} are unlike the trusted ones.{_about_defects(rows)}"
        yield Candidate(_novel("novel", text, rows), 0, 0.9 * bound)


def common_defect(defects: Iterable[str | None]) -> str | None:
    """Return the defect that most of some rows have, if there is one."""
    counts = Counter(defects)
    return next((defect for defect, count in counts.items() if 2 * count > counts.total()), None)


def _about_defects(rows: list[dict[str, Any]]) -> str:
    defect = common_defect(row[DEFECT] for row in rows)
    return f" Most have the defect {defect}." if defect else ""


def _novel(name: str, text: str, rows: list[dict[str, Any]]) -> Change:
    """Return an entry with a spread of these rows, and their nearest trusted images."""
    shown = rows[:: max(1, len(rows) // SHOWN)][:SHOWN]
    return Change(
        kind="novelty",
        name=name,
        text=text,
        before=[Example(row=None, id=name) for name in dict.fromkeys(row["nearest_id"] for row in shown)],
        after=[Example(row=row[ROW], id=row[ID]) for row in shown],
        folders={},
    )
