"""Whether rows were chosen by their scores. Such rows lack the odd end of their source, so they can't calibrate."""

from collections.abc import Iterable

from forte_ray.errors import InputError
from forte_ray.sources.formats.registry import DATA_SUFFIXES
from forte_ray.sources.runs.scored_runs import record_in
from forte_ray.sources.source import Source
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, thread_map
from forte_ray.storage.run_folder import run_record

# Keys of a run's identity. An export without FAIR_SAMPLE counts as chosen, as all those of earlier releases were.
FROM_CHOSEN_ROWS = "source chosen by score"
FAIR_SAMPLE = "fair sample"


def chooses_by_score(run: Location) -> bool:
    """Return whether the rows that are taken from this run depend on scores, its own or an earlier run's."""
    record = record_in(run)
    return record.get("command") != "inspect" or bool(record.get("oddest") or record.get(FROM_CHOSEN_ROWS))


def chosen_exports_in(source: Source) -> list[Location]:
    """Return the folders further down in the source that hold exports of rows that were chosen by score."""
    return list(filter(is_chosen_export, source.exports))


def chosen_by_score(source: Source, further_down: bool = True) -> bool:
    """Return whether some rows of the source are what a run kept, an export of that, or embeddings of either.

    Unless ``further_down`` is set, an export that is only a part of one of its folders doesn't count.
    """
    if further_down and chosen_exports_in(source):
        return True
    if source.record.chosen_by_score or source.is_picked or any(map(chooses_by_score, source.runs)):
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
    return any(thread_map(is_chosen_export, folders))


def is_chosen_export(folder: Location) -> bool:
    """Return whether a folder holds an export of rows that were chosen by score."""
    record = run_record(folder)
    return record.get("command") == "export" and not record.get(FAIR_SAMPLE)


def require_fair_sample(chosen: bool, extending: bool) -> None:
    """Refuse to calibrate on rows that were ``chosen`` by their scores."""
    if not chosen:
        return
    cure = "Leave --fair-sample out" if extending else "To add them to a model, give it with --from"
    raise InputError(
        "These rows were chosen by their scores, so they are no fair sample, and ordinary batches would look like "
        f"drift beside them. Give the source that they came from, less only what you know to be wrong. {cure}."
    )
