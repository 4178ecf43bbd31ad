"""What the report of each command holds."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from forte_ray.auditing.breakdown import MAX_VALUES
from forte_ray.auditing.findings import Findings
from forte_ray.auditing.verdict import Verdict
from forte_ray.cleaning.label_check import GIVEN_LABEL
from forte_ray.cleaning.row_counts import cause_of
from forte_ray.cleaning.shortlist import LONGEST_LABEL
from forte_ray.columns import FOLDER, ID, ROW
from forte_ray.detection.fitting.steps import Fitted
from forte_ray.detection.space import features
from forte_ray.inspection.steps import Inspection
from forte_ray.report import charts
from forte_ray.report.changes import told_changes
from forte_ray.report.contents import clipped
from forte_ray.report.likeness import Likeness, neighbours_among
from forte_ray.report.rendering import Page
from forte_ray.report.thumbnail_source import Named
from forte_ray.report.timeline import Timeline
from forte_ray.report.units import MOST_PICTURED, OTHER, OWN, Image, Labels, Units, image_units, trusted_units

_CLASSES_WITH_EXAMPLES = 60
_MOST_CLASS_NAMES = 2000  # that the page offers


def _common(
    command: str, run: str, things: str, labels: Labels, failures: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    causes = [
        {"cause": clipped(cause_of(entry["cause"])), "text": clipped(entry["cause"]), "count": entry["count"]}
        for entry in failures
        if entry["examples"]
    ]
    return {
        "command": command,
        "run": run,
        "things": things,
        "label_column": labels.column or FOLDER,
        "class_names": list(labels.class_names[:_MOST_CLASS_NAMES]),
        "causes": causes if things == "images" else [],
    }


def audit_units(audit: Verdict, findings: Findings, labels: Labels) -> Units:
    """Return an audit's images. Kept ones that the classifier ranks highest are listed if it has no suspect to show."""
    with_telling = bool(audit.bounds["learned"]) and not audit.learned_discoveries
    return image_units(findings.shortlist, findings.labels, labels, OTHER, with_telling, findings.least_alpha)


def audit_page(
    series: Sequence[Verdict],
    findings: Findings,
    units: Units,
    likeness: Likeness,
    labels: Labels,
    run: str,
) -> Page:
    """Return an audit's report. ``series`` ends with this audit, whose folder is ``run``."""
    audit = series[-1]
    changes, units = told_changes(audit, findings, units)
    data = _common("audit", run, findings.things, labels, audit.failures) | {
        "model": audit.model,
        "created": audit.created,
        "alpha": audit.alpha,
        "is_sample": bool(audit.drawn_from),
        "can_export": audit.alpha >= findings.least_alpha,
        "changes": changes,
    }
    if audit.scans:  # all that follows would be about slices
        data["breakdown"] = audit.breakdown and _by_scans(audit.breakdown["column"], units)
    else:
        data["breakdown"] = audit.breakdown and _by_images(audit.breakdown)
        data["scores"] = charts.of_audit(findings, audit.alpha) if audit.scored else None
    timeline = Timeline.of(series, run) if audit.history else None
    about = {"audit": audit, "near_copies": findings.near_copies, "timeline": timeline}
    return Page(template="audit.html", units=units, data=data, about=about, likeness=likeness)


def _by_images(breakdown: dict[str, Any]) -> dict[str, Any]:
    rows = [
        {
            "value": row["value"] and row["value"][-LONGEST_LABEL:],
            "bound": row["novel_fraction_lower_bound"],
            "counts": {
                "all": row["scored"] + row["failed"],
                **{tag: row[tag] for tag in ("flagged", "failed")},
            },
        }
        for row in breakdown["rows"]
    ]
    return {"column": clipped(breakdown["column"]), "values": breakdown["values"], "rows": rows}


def _by_scans(column: str, units: Units) -> dict[str, Any]:
    """Count the listed scans for each value. Those with the most that are not kept come first."""
    by_value: dict[str | None, Counter[str]] = {}
    for unit in units.listed:
        if unit.row is None:
            by_value.setdefault(unit.columns[0], Counter()).update(["all", *unit.tags])
    values = sorted(by_value, key=lambda value: -by_value[value]["dropped"] / by_value[value]["all"])
    rows = [
        {"value": value, "counts": {tag: by_value[value][tag] for tag in ("all", "flagged", "failed")}}
        for value in values[:MAX_VALUES]
    ]
    return {"column": clipped(column), "values": len(values), "rows": rows}


def inspection_page(
    inspection: Inspection,
    units: Units,
    likeness: Likeness,
    labels: Labels,
    source: str,
    run: str,
    things: str = "images",
) -> Page:
    """Return the report of `inspect`, whose folder is ``run``."""
    counts = inspection.row_counts.counts
    data = _common("inspect", run, things, labels, inspection.row_counts.causes())
    data["drops_oddest"] = inspection.drops_oddest
    if things == "images" and counts["read"] > counts["failed"]:
        data["scores"] = charts.distributions(
            inspection.edges, inspection.row_counts.histogram, None, inspection.cutoff
        )
    if findings := inspection.label_findings:
        data["confused"] = findings.confused()
        pairs = ((unit.label, unit.suggested) for unit in units.listed if unit.suggested)
        wanted = list(dict.fromkeys(itertools.chain(*pairs)))[:_CLASSES_WITH_EXAMPLES]
        examples: dict[str, list[Image]] = {}
        for row in findings.examples.to_pylist():
            examples.setdefault(row[GIVEN_LABEL], []).append(Image(OWN, Named(row[ROW], row[ID])))
        data["examples"] = [
            {"label": label, "images": examples[label]} for label in wanted if label in examples
        ]
    about = {"inspection": inspection, "source": source}
    return Page(template="inspection.html", units=units, data=data, about=about, likeness=likeness)


def fit_page(fitted: Fitted, model: str) -> Page:
    """Return the report of `fit`, in which the user rejects the junk among the oddest trusted images."""
    assert fitted.oddest is not None
    scans = fitted.scorer.scans
    data = _common("fit", model, "scans" if scans else "images", Labels(), [])
    rows = np.array([] if scans else sorted(fitted.oddest["row"].to_pylist()[:MOST_PICTURED]), np.int64)
    neighbours = neighbours_among(rows, features(fitted.shards.vectors(rows))) if len(rows) else {}
    about = {"trusted": len(scans.scans) if scans else fitted.scorer.trusted_rows}
    units = trusted_units(fitted.oddest, scans)
    return Page(template="fit.html", units=units, data=data, about=about, likeness=Likeness((), neighbours))
