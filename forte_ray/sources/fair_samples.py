"""Whether rows were chosen by their scores. Such rows lack the odd end of their source, so they can't calibrate."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from forte_ray.errors import InputError
from forte_ray.sources.formats.registry import DATA_SUFFIXES
from forte_ray.sources.scored_runs import record_in
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, thread_map
from forte_ray.storage.run_folder import STARTED

# Keys of a run's identity. An export without FAIR_SAMPLE counts as chosen, as all those of earlier releases were.
FROM_CHOSEN_ROWS = "source chosen by score"
FAIR_SAMPLE = "fair sample"


def chooses_by_score(run: Location) -> bool:
    """Return whether the rows that are taken from this run depend on scores, its own or an earlier run's."""
    record = record_in(run)
    return record.get("command") != "inspect" or bool(record.get("oddest") or record.get(FROM_CHOSEN_ROWS))


def chosen_by_score(source: Source) -> bool:
    """Return whether some rows of the source are what a run kept, an export of that, or embeddings of either."""
    if source.record.chosen_by_score or any(map(chooses_by_score, source.runs)):
        return True
    origins = map(locate, source.made_from["source"]) if source.made_from else []
    return lie_in_chosen_export([*source.locations, *origins])


def lie_in_chosen_export(places: Iterable[Location]) -> bool:
    """Return whether any of these files, folders or patterns lies in an export of rows that were chosen by score."""
    folders: set[Location] = set()
    for place in places:
        folder = place.parent if place.name.lower().endswith(DATA_SUFFIXES) else place
        while folder not in folders and not folder.address.endswith((":/", "://")):
            folders.add(folder)
            folder = folder.parent
    records = thread_map(_record_in, folders)
    return any(record.get("command") == "export" and not record.get(FAIR_SAMPLE) for record in records)


def _record_in(folder: Location) -> dict[str, Any]:
    """Return the record of the run in a folder, or nothing. The user may have no right to look into that folder."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / STARTED).read()))
    return {}


def require_fair_sample(chosen: bool, extending: bool) -> None:
    """Refuse to calibrate on rows that were ``chosen`` by their scores."""
    if not chosen:
        return
    cure = "Leave --fair-sample out" if extending else "To add them to a model, give it with --from"
    raise InputError(
        "These rows were chosen by their scores, so they are no fair sample, and ordinary batches would look like "
        f"drift beside them. Give the source that they came from, less only what you know to be wrong. {cure}."
    )
