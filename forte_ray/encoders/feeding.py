"""Embed images in this process. They are decoded on all its cores, while the encoders work on earlier ones.

A GPU's decoder is not used here, since a file that crashed it would end the user's own process.
"""

import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from forte_ray.columns import MEASURED_COLUMNS, rebatch
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.kinds import decoding_share
from forte_ray.encoders.pixels import to_pixels
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.threads import mapped_ahead

Images = Iterable[tuple[pa.Table, Sequence[Any]]]  # small tables, each with its rows' images

_MOST_DECODERS = 32
_AHEAD = 4  # tables for each decoder
_GPU_BATCHES_AT_ONCE = 8  # within one call, a batch is copied while the one before is computed


def decoded(
    images: Images, specs: Sequence[EncoderSpec], decoders: int, columns: Collection[str] = MEASURED_COLUMNS
) -> Iterator[pa.Table]:
    """Yield the tables with their pixels, in order. Each thread's files are decoded in a process of its own.

    With no ``decoders``, each table is decoded only when it is asked for.
    """

    def decode(some: tuple[pa.Table, Sequence[Any]]) -> pa.Table:
        return to_pixels(*some, specs, columns)

    return mapped_ahead(decode, images, decoders, _AHEAD) if decoders else map(decode, images)


def embed_images(
    images: Images,
    embedder: Embedder,
    columns: Collection[str] = MEASURED_COLUMNS,
    step: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> pa.Table:
    """Return what ``step`` makes of the embeddings, which have those of MEASURED_COLUMNS that are among ``columns``."""
    decoders = min(os.cpu_count() or 1, _MOST_DECODERS)
    if not embedder.gpu:
        decoders = math.ceil(decoders * decoding_share(embedder.specs))
    rows = embedder.full_batch * (_GPU_BATCHES_AT_ONCE if embedder.gpu else 1)
    batches = rebatch(decoded(images, embedder.specs, decoders, columns), rows)
    return pa.concat_tables(step(embedder(batch)) for batch in batches)
