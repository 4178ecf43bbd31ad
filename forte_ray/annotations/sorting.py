"""Decide what an export does with each file that is no image. Folders and archives follow the same rules.

A file that is named after images goes with them, and so does one in a folder whose images are all dropped. A table
loses the rows of dropped images. Everything else is copied.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.annotations.outcome import Outcome, family_of
from forte_ray.annotations.references import References
from forte_ray.annotations.side_tables import TABLE_SUFFIXES, filtered
from forte_ray.annotations.ultralytics import with_own_paths
from forte_ray.errors import InputError, Unreadable, first_line
from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.notes import note
from forte_ray.sources.files import addresses_of, texts_of
from forte_ray.sources.formats.base import text_of

# Takes the ascending places of some files, and yields each place with the content or with the reason for none.
Contents = Callable[[Sequence[int]], Iterable[tuple[int, bytes | Unreadable]]]

_READ = (*TABLE_SUFFIXES, ".xml", ".yaml", ".yml", "readme.md", "dicomdir")
_BIDS_TABLES = (
    "_scans.tsv",
    "_sessions.tsv",
)  # these are named after a subject, and have a row for each of its scans
_FIELD_MAP = re.compile(r"(/fmap/[^/]*|_m0scan)\.json$")  # whose `IntendedFor` names scans
_IMAGE_NAME = re.compile(
    rf"(?<![\w./-])[\w./-]+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES + VOLUME_SUFFIXES))})(?![\w.])",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Sorted:
    """What becomes of the files. The masks are of those files."""

    outcome: Outcome  # with the images that stay, since a table's row has them together with an exported one
    copied: np.ndarray
    owned: np.ndarray  # named after an image
    rewritten: dict[int, bytes]  # the new content of some that are copied


def sort_companions(outcome: Outcome, paths: pa.Array, contents: Contents, origin: str = "") -> Sorted:
    """Sort the files at some relative ``paths``. ``origin`` is the address that the paths start from.

    Raises ``InputError`` if a table's row may mean an exported image as well as a dropped one.
    """
    result, companions = _sorted(outcome, paths, contents, origin)
    if not companions:
        return result
    stays = pc.is_in(outcome.paths, addresses_of(companions).chunk(0)).to_numpy(zero_copy_only=False)
    return _sorted(Outcome(outcome.paths, outcome.exported | stays, outcome.scans), paths, contents, origin)[
        0
    ]


def _sorted(outcome: Outcome, paths: pa.Array, contents: Contents, origin: str) -> tuple[Sorted, set[str]]:
    result = Sorted(outcome, np.zeros(len(paths), bool), np.zeros(len(paths), bool), {})
    tables = {}
    order = np.argsort(
        np.fromiter(map(family_of, texts_of(paths)), np.int64, len(paths))
    )  # for the outcome's cache
    for place, path in zip(order, texts_of(paths.take(order)), strict=True):
        exported = outcome.of_owners(path)
        result.owned[place] = exported is not None
        result.copied[place] = outcome.of_folder(path) if exported is None else exported
        is_table = path.lower().endswith(_READ if exported is None else _BIDS_TABLES) or bool(
            _FIELD_MAP.search(path)
        )
        if is_table and result.copied[place]:
            tables[int(place)] = path
    companions = set()
    problems = []
    for place, data in contents(sorted(tables)):
        references = References(outcome, tables[place])
        content, problem = _exported(data, references, origin)
        companions |= references.companions
        problems += [f"{origin}{tables[place]}, {problem}"] if problem else []
        if content is not None:
            result.rewritten[place] = content
    if problems:
        note(
            "metadata_not_filtered",
            f"{len(problems):,} exported file(s) may not fit the export. One is {problems[0]}.",
        )
    return result, companions


def _exported(
    data: bytes | Unreadable, references: References, origin: str
) -> tuple[bytes | None, str | None]:
    """Return a table's new content if it changes, and what is wrong with it if anything is."""
    if isinstance(data, Unreadable):
        return None, f"which is not filtered: {data}"
    content = data
    problem = None
    if references.path.lower().endswith((".yaml", ".yml")):
        content = with_own_paths(data, references.path, references.outcome.folders)
    elif not references.outcome.exported.all():
        try:
            content = filtered(data, references)
        except InputError:
            raise
        except (
            ValueError,
            TypeError,
            KeyError,
            RecursionError,
            OSError,
            csv.Error,
            pa.ArrowException,
        ) as error:
            problem = f"which is not filtered: {first_line(error)}"
        if not references.understood and (name := next(_dropped_in(content, references.outcome), None)):
            problem = f"which still names {name}"
    if origin.count("/") > 1 and origin.rstrip("/").encode(errors="replace") in content:
        problem = "whose absolute paths lead to the source"
    return None if content == data else content, problem


def _dropped_in(data: bytes, outcome: Outcome) -> Iterator[str]:
    for match in _IMAGE_NAME.finditer(text_of(data)):
        images = outcome.named(match[0]).values()
        if images and not any(exported for _, exported in images):
            yield match[0]
