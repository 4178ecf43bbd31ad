"""What an entry point knows of its input. ``Scorer.bind`` decides from this alone whether that suits a model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from forte_ray.schema.embedding_record import EmbeddingRecord


@dataclass(frozen=True, kw_only=True)
class InputSchema:
    widths: Mapping[str, int] | None = None  # of each encoder's embeddings. None if the rows are images.
    record: EmbeddingRecord = field(default_factory=EmbeddingRecord)
    appearances: Collection[str] = ()  # the encoders that have a column of appearances
    of_slices: bool = False  # some rows are slices of scans
    contrasts: Collection[str | None] = ()  # of those scans, as far as they are known
    grouped: bool = False  # its rows come in groups, such as patients
    independent: bool = False  # the user has said that each row is a group of its own
