"""Put a page together: one file, with nothing to fetch."""

import base64
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import jinja2

from forte_ray.auditing.status import STATUSES, percent
from forte_ray.auditing.verdict import REASONS, Verdict, about_change
from forte_ray.notes import warnings_to_store
from forte_ray.report.contents import Pictures, as_json, bulk_data, clipped
from forte_ray.report.likeness import Likeness
from forte_ray.report.thumbnail_source import ThumbnailSource
from forte_ray.report.timeline import Timeline
from forte_ray.report.units import OWN, Image, Units
from forte_ray.sources.runs.id_lists import RISKY

_MOST_BYTES = 14_500_000
_LIBRARIES = ("preact.umd.js", "htm.js", "chart.umd.min.js")
_IMPORT = re.compile(r'^import [^;]* from "\./([\w-]+\.js)";\n', re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Page:
    """All that a page shows. ``data`` may hold an ``Image`` at any depth, which gets its picture."""

    template: str
    units: Units
    data: dict[str, Any]  # for the script, as script/types.d.ts describes it
    about: dict[str, Any] = field(default_factory=dict)  # for the template
    likeness: Likeness = field(default_factory=Likeness)


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("forte_ray.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"statuses": STATUSES, "reasons": REASONS}
    environment.filters |= {
        "percent": percent,
        "level": lambda share: f"{100 * share:.10g}%",
        "number": "{:,}".format,
        "clipped": clipped,
        "about_change": about_change,
        "last_part": lambda name: clipped("/".join(name.split("/")[-2:]), 44),
    }
    return environment


def _script() -> str:
    """Return the script's modules as one, each after those that it imports. Their names are all different."""
    folder = resources.files(__package__) / "script"
    sources: dict[str, str] = {}

    def add(name: str) -> None:
        text = (folder / name).read_text("utf-8")
        for imported in _IMPORT.findall(text):
            if imported not in sources:
                add(imported)
        sources[name] = _IMPORT.sub("", text)

    add("main.js")
    return "\n".join(sources.values())


def _libraries() -> str:
    folder = resources.files(__package__) / "vendor"
    licences, *codes = ((folder / name).read_text("utf-8") for name in ("LICENSES.txt", *_LIBRARIES))
    return ";\n".join([f"/*\n{licences}*/", *codes])


def _with_images(content: Any, convert: Callable[[Image], Any]) -> Any:
    """Return nested lists and dictionaries with each ``Image`` converted."""
    if isinstance(content, Image):
        return convert(content)
    if isinstance(content, dict):
        return {key: _with_images(value, convert) for key, value in content.items()}
    return [_with_images(item, convert) for item in content] if isinstance(content, list) else content


def render(page: Page, sources: Sequence[ThumbnailSource] | None) -> bytes:
    """Return a page's HTML. ``sources`` say where the images of each side are."""
    warnings = warnings_to_store()  # the page says in its own words which pictures are missing
    first: list[Image] = []
    _with_images(page.data, first.append)
    pictures = Pictures.find(first, page.units.listed, (spot.image for spot in page.likeness.spots), sources)
    data = _with_images(page.data, pictures.figure) | {
        "totals": dict(sorted(page.units.totals.items())),
        "columns": list(map(clipped, page.units.columns)),
        "risky": RISKY,
        "spots": [
            {"x": x, "y": y, "row": image.name.row if image.side == OWN else None, **pictures.figure(image)}
            for x, y, image in page.likeness.spots
        ],
    }
    scripts = {"libraries": _libraries(), "script": _script()}
    hashes = [
        base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts.values()
    ]
    template = templates().get_template(page.template)

    def rendered(bulk: dict[str, Any]) -> bytes:
        return template.render(
            **page.about,
            **scripts,
            data=data,
            hashes=hashes,
            warnings=warnings,
            missing_reasons=pictures.missing_reasons,
            json=as_json(data | bulk),
        ).encode(errors="backslashreplace")

    room = _MOST_BYTES - len(rendered({}))
    return rendered(bulk_data(page.units.listed, pictures, page.likeness.neighbours, room))


def render_history(series: Sequence[Verdict], folder: str) -> bytes:
    """Return the page of the history in a folder. It has no script and no picture."""
    page = templates().get_template("history.html").render(timeline=Timeline.of(series, folder), hashes=[])
    return page.encode(errors="backslashreplace")
