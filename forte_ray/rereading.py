"""Read the trusted images of a ``Model`` again, for its view of patches."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa

from forte_ray.columns import ID, MEASURED_COLUMNS
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.feeding import embed_images
from forte_ray.executor import Declared
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.origin import Origin
from forte_ray.sources.in_memory.rows import ImageRows
from forte_ray.sources.origins import images_still_at


class GivenImages(NamedTuple):
    """Images that a model was given in this process. It holds them as they were given, and makes no copy."""

    rows: ImageRows
    names: Mapping[str, str]  # for each id that reading gives, the one that the model has

    @classmethod
    def of(cls, rows: ImageRows, as_read: pa.Table, as_named: pa.Table) -> Self:
        return cls(rows, dict(zip(as_read[ID].to_pylist(), as_named[ID].to_pylist(), strict=True)))


@dataclass(frozen=True)
class ModelImages:
    embedder: Callable[[], Embedder]
    given: Sequence[GivenImages]
    origins: Sequence[Origin] = ()  # of the images that a command has fitted it on
    slices: int | None = None  # the most that each scan gives

    def __call__(
        self, ids: Collection[str], spec: EncoderSpec, step: Declared, label: str
    ) -> pa.Table | None:
        """See ``ReadAgain``."""
        places = [
            rows.named({as_read for as_read, name in names.items() if name in ids})
            for rows, names in self.given
        ]
        for rows in images_still_at(self.origins, self.slices, spec.decoder):
            places.append(ImageRows(rows.readers, [], rows.of_slices).named(ids))
        if not places:
            return None
        embedder = self.embedder().for_specs([spec])
        columns = list(filter(step.needs, MEASURED_COLUMNS))
        return pa.concat_tables(embed_images(rows, embedder, columns, step) for rows in places)
