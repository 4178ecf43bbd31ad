"""Whatever ``Model`` is given, as rows of images or of embeddings."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ID, PATIENT, VOLUME, appearance_column, contrasts_of, embedding_column
from forte_ray.errors import InputError
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import AppearanceParts
from forte_ray.schema.input_schema import InputSchema
from forte_ray.sources.in_memory.data_frames import Frame
from forte_ray.sources.in_memory.rows import embedding_rows, is_source
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.runs.fair_samples import chosen_by_score

GROUPS = "groups"

Labels = Sequence[Any] | str | None  # one for each row, or a column's name


@dataclass(frozen=True)
class ModelInput:
    images: Any = None
    embeddings: pa.Table | None = None
    widths: dict[str, int] = field(default_factory=dict)
    record: EmbeddingRecord = field(default_factory=EmbeddingRecord)
    appearances: dict[str, AppearanceParts] = field(default_factory=dict)
    frame: Frame | None = None

    @classmethod
    def of(cls, data: object, image_column: str | None, encoders: Collection[str] | None) -> Self:
        """Read ``data`` as images or as embeddings.

        A table's embeddings are used if no column is named, and it has those of ``encoders``, or any if that is
        None.
        """
        if is_source(data):
            return cls._of_source(data, image_column, encoders)
        if (frame := Frame.of(data)) is None:
            if image_column is not None:
                raise InputError(
                    f"image_column names a column of a table, and data is a {type(data).__name__}."
                )
            return cls(None, *embedding_rows(data)) if isinstance(data, Mapping) else cls(data)
        names = [name for name in encoders or frame.encoders if name in frame.encoders]
        if not (names or frame.image_columns or frame.path_column):
            names = frame.encoders  # whoever asked for others says what is wrong
        if (
            image_column is not None
            or not names
            or (len(names) < len(encoders or ()) and frame.image_columns)
        ):
            return cls(frame.images(image_column), frame=frame)
        table, widths = frame.embeddings(names)
        specs = {name: spec for name, spec in frame.record.specs.items() if name in names}
        appearances = {
            name: (specs[name].appearance if name in specs else None) or AppearanceParts(mean=width)
            for name in names
            if (width := widths.get(appearance_column(name))) and not frame.record.mixes_precisions(name)
        }
        return cls(
            None,
            table,
            {name: widths[embedding_column(name)] for name in names},
            replace(frame.record, specs=specs),
            appearances,
            frame,
        )

    @classmethod
    def _of_source(cls, addresses: Any, image_column: str | None, encoders: Collection[str] | None) -> Self:
        source = open_source(addresses, encoders=list(encoders or ()) or None, image_column=image_column)
        record = replace(source.record, chosen_by_score=chosen_by_score(source))
        if source.holds_images:
            return cls(source, record=record)
        table = pa.concat_tables(plan_reads(source, count=True).take())
        return cls(None, table, source.widths, record, source.appearances)

    def described(self, table: pa.Table, group_by: str | None) -> InputSchema:
        """Return what a model must know of these rows. ``table`` and ``group_by`` are from ``labelled``."""
        return InputSchema(
            widths=None if self.embeddings is None else self.widths,
            record=self.record,
            appearances=self.appearances,
            of_slices=VOLUME in table.column_names or self.record.of_slices,
            contrasts=contrasts_of(table),
            grouped=group_by is not None,
            independent=group_by == GROUPS and len(table[GROUPS].unique()) == len(table),
        )

    def texts(self, name: str, values: Labels, rows: int) -> pa.Array:
        if isinstance(values, str) and self.frame:
            values = self.frame.values(values)
        if not isinstance(values, Collection) or (isinstance(values, str) and len(values) != rows):
            raise InputError(f"{name} must have an entry for each row, or name a column of a table.")
        if len(values) != rows:
            raise InputError(f"{name} has {len(values):,} entries for {rows:,} rows. Give one for each row.")
        labels = values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
        return pa.array([None if value is None else str(value) for value in labels], pa.string())

    def labelled(self, table: pa.Table, ids: Labels, groups: Labels = None) -> tuple[pa.Table, str | None]:
        """Return the table with the user's ids, and the column of its groups if it has any."""
        if ids is None and self.frame and ID in self.frame.columns and len(table) == self.frame.rows:
            ids = ID
        if ids is not None:
            names = pc.coalesce(self.texts("ids", ids, len(table)), table[ID])
            table = table.set_column(table.schema.get_field_index(ID), ID, names)
        if groups is not None:
            return table.append_column(GROUPS, self.texts("groups", groups, len(table))), GROUPS
        return table, PATIENT if PATIENT in table.column_names else None
