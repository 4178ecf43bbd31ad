"""Find a source's columns of classes and of splits, by the names that Hugging Face and WebDataset give them."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import pyarrow as pa

from forte_ray.errors import InputError, Unreadable
from forte_ray.sources.classify_files import ClassifiedFiles
from forte_ray.sources.formats.base import spellings
from forte_ray.sources.formats.hugging_face import is_metadata
from forte_ray.sources.formats.path_lists import read_table
from forte_ray.sources.formats.registry import reader_for


def first_schema(addresses: Sequence[ClassifiedFiles], image_column: str | None) -> pa.Schema:
    """Return the columns of the first archive or table. A source of image files alone has none."""
    for contents in addresses:
        for file in contents.archives[:1]:
            reader = reader_for(file.location.name)
            return reader(file, image_column).filing_schema() if reader else pa.schema([])
        for footer in contents.footers[:1]:
            return footer.schema
        lists = [file for file in contents.lists if is_metadata(file) or file.location in contents.named]
        for file in lists[:1]:
            with suppress(InputError, Unreadable):  # whoever reads the table says what is wrong with it
                return read_table(file, image_column).schema
    return pa.schema([])


def filing_columns(schema: pa.Schema, wanted: Collection[str]) -> list[str]:
    """Return those of the wanted columns that a table has in any spelling, with text or whole numbers."""

    def holds_names(kind: pa.DataType) -> bool:
        is_text = kind in (pa.string(), pa.large_string(), pa.string_view())
        return is_text or pa.types.is_integer(kind) or pa.types.is_dictionary(kind)

    spelled = spellings(wanted, schema.names)
    return [name for name in wanted if name in spelled and holds_names(schema.field(spelled[name]).type)]
