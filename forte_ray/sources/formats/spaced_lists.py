"""Lists whose cells are parted by spaces, as Caffe's, CelebA's and CUB's are."""

import itertools
import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from forte_ray.images.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES
from forte_ray.sources.formats.csv_files import FIRST_ROWS, lines_of

PATH, LABEL = "path", "label"

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES + VOLUME_SUFFIXES))
# The path ends with its suffix, so it may hold spaces.
SPACED_LINE = re.compile(rf"\s*(?P<path>[^\t,;|\"]+?(?:{_SUFFIX})) +(?P<rest>[^\s,;|].*?)\s*", re.IGNORECASE)


def _lines(text: str) -> Iterable[str]:
    return (line for line in map(str.strip, lines_of(text)) if line and not line.startswith(("#", "```")))


def spaced_rows(text: str) -> pa.Table | None:
    """Return the rows, if most lines are a path and then a space. A count, a title or a header may come first."""
    first = list(itertools.islice(_lines(text), FIRST_ROWS))
    starts = [place for place, line in enumerate(first) if SPACED_LINE.fullmatch(line)]
    if not starts or starts[0] > 2 or 2 * len(starts) <= len(first) - starts[0]:
        return None
    lines = itertools.islice(_lines(text), starts[0], None)
    rows = [
        [match["path"], *match["rest"].split()] if (match := SPACED_LINE.fullmatch(line)) else [line]
        for line in lines
    ]
    header = first[starts[0] - 1].split() if starts[0] else []
    width = max(map(len, rows))
    if len(header) == width - 1 > 1:  # CelebA names only the further columns
        header = [PATH, *header]
    if len(set(header)) != width and not all(cell[:1] in "-0123456789" for row in rows for cell in row[1:]):
        rows = [[path, " ".join(words)] for path, *words in rows]  # a class's name may have spaces too
    return table_of(rows, header, [PATH, LABEL])


def words_in(text: str) -> list[list[str]]:
    """Return the words of each line, for a list in which no suffix tells where a path ends."""
    return [line.split() for line in _lines(text)]


def table_of(rows: Sequence[Sequence[str]], header: Sequence[str], usual: Sequence[str] = ()) -> pa.Table:
    """Name the columns by the header if that fits them, or else by the ``usual`` names and their numbers."""
    columns = list(itertools.zip_longest(*rows))
    numbered = (f"column_{number}" for number in range(len(usual) + 1, len(columns) + 1))
    names = header if len(set(header)) == len(columns) else [*usual, *numbered][: len(columns)]
    return pa.table([pa.array([cell or None for cell in cells], pa.string()) for cells in columns], names)
