"""Whatever ``Model`` is given, as rows of images or of embeddings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, PATIENT, appearance_column, embedding_column
from forte_ray.errors import InputError
from forte_ray.inputs.encoder_spec import AppearanceParts, EncoderSpec
from forte_ray.inputs.frames import Frame
from forte_ray.inputs.memory import embedding_rows

GROUPS = "groups"

Labels = Sequence[Any] | str | None  # one for each row, or a column's name


@dataclass(frozen=True)
class Given:
    images: Any = None
    embeddings: pa.Table | None = None
    widths: dict[str, int] = field(default_factory=dict)
    specs: Mapping[str, EncoderSpec] = field(default_factory=dict)  # where the table records them
    appearances: dict[str, AppearanceParts] = field(default_factory=dict)
    frame: Frame | None = None

    @classmethod
    def of(cls, data: object, image_column: str | None, encoders: Collection[str] | None) -> Self:
        """A table's embeddings are used if it has those of ``encoders``, or with None any, and no column is named."""
        if (frame := Frame.of(data)) is None:
            if image_column is not None:
                raise InputError(
                    f"image_column names a column of a table, and data is a {type(data).__name__}."
                )
            return cls(None, *embedding_rows(data)) if isinstance(data, Mapping) else cls(data)
        names = [name for name in encoders or frame.encoders if name in frame.encoders]
        if (
            image_column is not None
            or not names
            or (len(names) < len(encoders or ()) and frame.image_columns)
        ):
            return cls(frame.images(image_column), frame=frame)
        table, widths = frame.embeddings(names)
        specs = {name: spec for name, spec in frame.specs.items() if name in names}
        looks = {
            name: (specs[name].appearance if name in specs else None) or AppearanceParts(mean=width)
            for name in names
            if (width := widths.get(appearance_column(name)))
        }
        return cls(None, table, {name: widths[embedding_column(name)] for name in names}, specs, looks, frame)

    def _texts(self, name: str, values: Labels, rows: int) -> pa.Array:
        if isinstance(values, str) and self.frame:
            values = self.frame.values(values)
        if not isinstance(values, Collection) or (isinstance(values, str) and len(values) != rows):
            raise InputError(f"{name} must have an entry for each row, or name a column of a table.")
        if len(values) != rows:
            raise InputError(f"{name} has {len(values):,} entries for {rows:,} rows. Give one for each row.")
        own = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
        return pa.array([None if value is None else str(value) for value in own], pa.string())

    def labelled(self, table: pa.Table, ids: Labels, groups: Labels = None) -> tuple[pa.Table, str | None]:
        """Its embeddings with their ids, and the column of their groups if they have any."""
        if ids is None and self.frame and ID in self.frame.columns and len(table) == self.frame.rows:
            ids = ID
        if ids is not None:
            names = pc.coalesce(self._texts("ids", ids, len(table)), table[ID])
            table = table.set_column(table.schema.get_field_index(ID), ID, names)
        if groups is not None:
            return table.append_column(GROUPS, self._texts("groups", groups, len(table))), GROUPS
        return table, PATIENT if PATIENT in table.column_names else None
