"""The columns of images' properties. Rows carry them as one text, so that no column of the user's is taken for one."""

import json
from collections.abc import Collection

import pyarrow as pa
import pyarrow.json

from forte_ray.columns import PARTLY_READ, PROPERTIES, VOLUME
from forte_ray.errors import InputError, first_line

OF_IMAGES = pa.schema(
    {
        "width": pa.int64(),
        "height": pa.int64(),
        "aspect": pa.float64(),
        "format": pa.string(),
        "jpeg_quality": pa.int64(),
        "bytes_per_pixel": pa.float64(),
        "brightness": pa.float64(),
        "contrast_ratio": pa.float64(),
        "sharpness": pa.float64(),
        "colourfulness": pa.float64(),
        "border_share": pa.float64(),
        "border_colour": pa.string(),
        PARTLY_READ: pa.bool_(),
    }
)
# sources/mri/quality.py measures these, on up to 16 slices of each scan.
QUALITY = (
    "tissue_sharpness",
    "background_noise",
    "ghosting",
    "shading_down",
    "shading_across",
    "tissue_contrast",
)
OF_SCANS = pa.schema(
    {
        "pixel_spacing": pa.float64(),
        "slice_spacing": pa.float64(),
        "manufacturer": pa.string(),
        "scanner_model": pa.string(),
        "field_strength": pa.float64(),
        "repetition_time": pa.float64(),
        "echo_time": pa.float64(),
        "inversion_time": pa.float64(),
        "flip_angle": pa.float64(),
        **dict.fromkeys(QUALITY, pa.float64()),
    }
)
_ALL = pa.schema([*OF_IMAGES, *OF_SCANS])
PROPERTY_COLUMNS = _ALL.names


def parse_properties(texts: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return a column for each property, from values of the column PROPERTIES."""
    if texts.null_count == len(texts):
        return pa.table([pa.nulls(len(texts), kind) for kind in _ALL.types], _ALL)
    lines = "\n".join(text or "{}" for text in texts.to_pylist()).encode()
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(lines),
            pyarrow.json.ReadOptions(use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=_ALL, unexpected_field_behavior="ignore"),
        )
        if len(table) != len(texts):
            raise ValueError("each cell must hold one JSON object")
    except ValueError as error:
        raise InputError(
            f"The column {PROPERTIES} is not as `embed` writes it: {first_line(error)}. Rename or drop it."
        ) from None
    return table


def property_texts(table: pa.Table) -> pa.ChunkedArray:
    """Return the column PROPERTIES, or nulls if the table lacks it."""
    if PROPERTIES in table.column_names:
        return table[PROPERTIES]
    return pa.chunked_array([pa.nulls(len(table), pa.string())])


def joined_properties(table: pa.Table) -> pa.Array:
    """Return values of PROPERTIES from the columns of some scores. A user's own column of another type is none."""
    known = table.select(
        [
            field.name
            for field in _ALL
            if field.name in table.column_names and table[field.name].type == field.type
        ]
    )
    rows = known.to_pylist() if known.num_columns else [{}] * len(table)
    return pa.array(
        [json.dumps({name: row[name] for name in row if row[name] is not None}) for row in rows], pa.string()
    )


def property_columns(table: pa.Table, taken: Collection[str] = ()) -> dict[str, pa.ChunkedArray]:
    """Return the columns to write for these rows. A name that the user's own columns have ``taken`` stays theirs."""
    properties = parse_properties(property_texts(table))
    names = _ALL.names if VOLUME in table.column_names else OF_IMAGES.names
    return {name: properties[name] for name in names if name not in taken}
