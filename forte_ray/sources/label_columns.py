"""Find the column of classes that a source has, by the names that Hugging Face and WebDataset give it."""

from collections.abc import Sequence
from contextlib import suppress

from forte_ray.errors import InputError, Unreadable
from forte_ray.sources.classify_files import ClassifiedFiles
from forte_ray.sources.companions.hugging_face import is_metadata
from forte_ray.sources.formats.base import label_in
from forte_ray.sources.formats.path_lists import read_table
from forte_ray.sources.formats.registry import reader_for


def label_column(addresses: Sequence[ClassifiedFiles], image_column: str | None) -> str | None:
    """Return the column's name, or None. Only the first file of a kind is looked into."""
    for contents in addresses:
        for file in contents.archives[:1]:
            reader = reader_for(file.location.name)
            return reader(file, image_column).label_column() if reader else None
        for footer in contents.footers[:1]:
            return label_in(footer.schema)
        for file in [file for file in contents.lists if is_metadata(file) or file.location in contents.named][
            :1
        ]:
            with suppress(InputError, Unreadable):  # whoever reads the table says what is wrong with it
                return label_in(read_table(file, image_column).schema)
    return None
