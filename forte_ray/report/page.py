"""The report: one file, with nothing to fetch."""

import base64
import hashlib
import shlex
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2

from forte_ray.columns import ID, ROW
from forte_ray.drift.auditing import Findings
from forte_ray.drift.inspection import Inspection
from forte_ray.drift.verdict import REASONS, STATUSES, Verdict, percent
from forte_ray.inputs.id_lists import RISKY, RUN
from forte_ray.report import charts
from forte_ray.report.cards import Card
from forte_ray.report.contents import BATCH, TRUSTED, Image, Pictures, as_json, clipped, script_data
from forte_ray.report.exhibits import Exhibits, Named
from forte_ray.report.thumbnails import Album

_MOST_BYTES = 9_900_000
_SHOWN = 4  # pictures of each group


def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("forte_ray.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.globals |= {"statuses": STATUSES, "reasons": REASONS}
    found.filters |= {
        "percent": percent,
        "level": lambda share: f"{100 * share:.10g}%",
        "number": "{:,}".format,
        "clipped": clipped,
        "last_part": lambda name: clipped("/".join(name.split("/")[-2:]), 44),
        "quoted": lambda word: shlex.quote(clipped(word, 1000)),
    }
    return found


def audit_page(
    series: Sequence[Verdict],
    findings: Findings,
    exhibits: Exhibits,
    albums: Sequence[Album] | None,
    run: str,
    cards: Sequence[Card] = (),
) -> bytes:
    """``series`` ends with this audit, whose folder is ``run``."""
    audit, counts = series[-1], findings.totals.counts
    groups = [
        [(BATCH, Named(own["row"], own["id"])) for own in group["typical"][:_SHOWN]]
        for group in findings.groups
    ]
    strips = [
        [(side, image) for image in images]
        for card in cards
        for side, images in ((BATCH, card.slices), (TRUSTED, card.nearest_slices))
    ]
    cutoff = findings.discoveries.thresholds["distance"]
    telling = (
        audit.bounds["learned"] and not audit.learned_discoveries
    )  # else its picks are noise, or are suspects
    rows = [row for row in exhibits.rows if telling or row["kind"] != "kept"]
    data = {
        "kinds": {
            "suspect": counts["suspects"],
            "flagged": counts["only_flagged"],
            "failed": counts["failed"],
        },
        "groups": [group["size"] for group in findings.groups],
        "scores": audit.scored
        and charts.distributions(
            findings.edges, findings.totals.histogram, findings.reference_scores, cutoff
        ),
        "history": charts.timeline(series),
        "tolerance": audit.tolerance,
    }
    things = "slices" if audit.scans else "images"
    about = {
        "audit": audit,
        "cards": cards,
        "things": things,
        "near_copies": findings.near_copies,
        "failures": audit.failures,
    }
    return _page(
        "audit.html",
        Exhibits(rows, exhibits.labels, exhibits.spots),
        albums,
        TRUSTED,
        groups,
        strips,
        run,
        data,
        about,
    )


def inspection_page(
    found: Inspection,
    exhibits: Exhibits,
    albums: Sequence[Album] | None,
    source: str,
    run: str,
    scans: dict[str, int] | None,
) -> bytes:
    counts = found.totals.counts
    reasons = [reason for reason in ("content", "appearance", "copy") if counts[reason]]
    groups = [
        [(BATCH, Named(row[ROW], row[ID])) for row in exhibits.rows if row["reason"] == reason][:_SHOWN]
        for reason in reasons
    ]
    kinds = {
        "oddest": counts["content"] + counts["appearance"],
        "copy": counts["copy"],
        "failed": counts["failed"],
    }
    data: dict[str, Any] = {
        "kinds": kinds,
        "groups": [],
        "scores": counts["read"] > counts["failed"]
        and charts.distributions(found.edges, found.totals.histogram, None, found.cutoff),
        "history": [],
    }
    about = {
        "found": found,
        "counts": counts,
        "shown": reasons,
        "source": source,
        "scans": scans,
        "failures": found.totals.causes(),
    }
    return _page(
        "inspection.html",
        exhibits,
        albums,
        BATCH,
        groups,
        [],
        run,
        data,
        about | {"things": "slices" if scans else "images"},
    )


def _page(
    template: str,
    exhibits: Exhibits,
    albums: Sequence[Album] | None,
    other: int,
    groups: Sequence[Sequence[Image]],
    strips: Sequence[Sequence[Image]],
    run: str,
    data: dict[str, Any],
    about: dict[str, Any],
) -> bytes:
    """The first screen's pictures are in its markup, so that they show where scripts don't run."""
    pictures = Pictures.find((image for own in (*groups, *strips) for image in own), exhibits, albums, other)
    folder = resources.files(__package__)
    licences, code = (
        (folder / "vendor" / name).read_text("utf-8") for name in ("LICENSES.txt", "chart.umd.min.js")
    )
    scripts = [
        f"/*\n{licences}*/\n{code}",
        *((folder / f"templates/{name}.js").read_text("utf-8") for name in ("browser", "charts")),
    ]
    data = data | {
        "run": run,
        "runColumn": RUN,
        "risky": RISKY,
        "labels": list(map(clipped, exhibits.labels)),
        "trusted": other == TRUSTED,
    }
    page = templates().get_template(template)

    def rendered(more: dict[str, Any]) -> bytes:
        return page.render(
            **about,
            run=run,
            data=data,
            has_map=bool(exhibits.spots),
            excuses=pictures.excuses,
            typical=[[(image[1].id, pictures.found.get(image)) for image in own] for own in groups],
            scripts=scripts,
            hashes=[
                base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts
            ],
            json=as_json(data | more),
        ).encode(errors="backslashreplace")

    return rendered(script_data(exhibits, pictures, strips, other, _MOST_BYTES - len(rendered({}))))
