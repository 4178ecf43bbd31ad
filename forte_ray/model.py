"""Fitting and scoring in one process, with no cluster."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from forte_ray.columns import ID, PATIENT, ROW, SLICE_COLUMNS
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import Embedder, to_pixels
from forte_ray.errors import InputError
from forte_ray.index.sharded import LocalIndex, ShardMaker
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.memory import ImageLike, embedding_rows, image_rows
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import PathLike, accessing
from forte_ray.storage.run_folder import holds_other_work, visible_files
from forte_ray.typicality.fitting import FitConfig, Fitted, Tables, fit_rows
from forte_ray.typicality.scorer import Scorer
from forte_ray.typicality.two_sample import pool_with, refitted, require_exact

Data = Mapping[str, ArrayLike] | Sequence[ImageLike]

_BATCH_ROWS = 4096
_GROUP = "groups"


class Model:
    """A fitted detector. Make one with ``Model.fit`` or ``Model.load``.

    ``data`` is either an (n, d) array for each encoder, by name, or a list of images: Pillow
    images, uint8 arrays, the bytes of image files, local paths or ``s3://`` addresses. Paths to
    DICOM and NIfTI files give a row for each slice.
    """

    def __init__(self, fitted: Fitted, embedder: Embedder | None = None) -> None:
        self._scorer, self._index, self._failures = fitted
        self._embedder = embedder

    @classmethod
    def fit(
        cls,
        data: Data,
        *,
        encoders: str | Sequence[str] = "default",
        detector: str = "margin",
        k: int = 5,
        shards: int = 1,
        groups: Sequence[Any] | None = None,
        ids: Sequence[Any] | None = None,
        seed: int = 0,
        index: str = "exact",
    ) -> Self:
        """Fit on rows that you trust.

        Args:
            data: Embeddings or images.
            encoders: What embeds ``data``, if it is images.
            detector: ``margin``, ``gmm``, ``kde`` or ``ocsvm``.
            k: Which neighbour sets a radius.
            shards: How many parts the index is kept in. An exact one's results don't depend on it.
            groups: A label for each row. Rows that share one stay on one side of the split. By default,
                slices are grouped by patient.
            ids: What ``nearest_id`` calls each row. By default its path, or else its position.
            seed: Decides the split.
            index: ``exact``, or ``approximate``, which is faster on a large reference.
        """
        config = FitConfig(detector, k, shards, None if groups is None else _GROUP, seed, index)
        embedder, specs = None, list[EncoderSpec]()
        if isinstance(data, Mapping):
            table, widths = embedding_rows(data)
        else:
            from forte_ray.encoders.checkpoints import describe

            batches = image_rows(data)
            specs = describe(parse_encoders(encoders))
            embedder = Embedder(specs)
            table, widths = _embed(batches, embedder), {spec.name: spec.width for spec in specs}
        table = _with_ids(table, ids)
        if groups is not None:
            table = table.append_column(_GROUP, _text_column("groups", groups, len(table)))
        elif PATIENT in table.column_names:
            config = replace(config, group_by=PATIENT)
        by_name = {spec.name: spec for spec in specs}
        return cls(fit_rows(_RowsInMemory(table), widths, by_name, config), embedder)

    def score(
        self, data: Data, *, alpha: float = 0.05, ids: Sequence[Any] | None = None, two_sample: bool = False
    ) -> pa.Table:
        """A row for each input, in order, with the columns of ``forte-ray score``.

        A higher ``score`` and a lower ``p_value`` are more atypical. A row that can't be scored has
        nulls and an ``error``. With ``two_sample``, radii come from all of ``data``, as in the paper.
        """
        self._scorer.calibration.check_level(alpha)
        if two_sample:
            require_exact(self._scorer)
        if isinstance(data, Mapping):
            table, widths = embedding_rows(data)
            self._scorer.check_embeddings(widths, {})
        else:
            batches = image_rows(data)
            self._embedder = self._embedder or Embedder(self._scorer.image_encoders())
            table = _embed(batches, self._embedder)
        kept = [name for name in SLICE_COLUMNS if name in table.column_names]
        step = functools.partial(self._scorer.score, index=self._index)
        if two_sample:
            pool = pool_with(_RowsInMemory(table), self._scorer, self._index, shards=1)
            step = functools.partial(pool.score, scorer=refitted(self._scorer, pool.refit(self._scorer)))
        scored = (step(batch, alpha=alpha, kept=kept) for batch in _batches(_with_ids(table, ids)))
        return pa.concat_tables(scored).drop_columns(ROW)

    def save(self, path: PathLike) -> None:
        """Write the model to a new or empty folder, on local disk or S3."""
        location = locate(path)
        with accessing(location):
            if any(visible_files(location)):
                raise holds_other_work(location)
            self._scorer.save(location, self._index, self._failures)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what ``save`` or ``forte-ray fit`` wrote, checking every file."""
        reader = ModelReader.open(locate(path))
        scorer = Scorer.load(reader)
        index = LocalIndex(load() for load in scorer.shard_loaders(reader))
        return cls(Fitted(scorer, index, reader.read_json("failed.json")))


@dataclass(frozen=True)
class _RowsInMemory:
    table: pa.Table

    def gather(self, step: Callable[[pa.Table], pa.Table], rows: np.ndarray | None, label: str) -> pa.Table:
        return pa.concat_tables(map(step, _batches(self.table, rows)))

    def reader(self, rows: np.ndarray) -> Tables:
        return functools.partial(_batches, self.table, rows)

    def hold(self, makers: list[ShardMaker]) -> LocalIndex:
        return LocalIndex(make() for make in makers)


def _batches(table: pa.Table, rows: np.ndarray | None = None) -> Iterator[pa.Table]:
    """At least one batch, so that an empty input has a schema."""
    for start in range(0, max(1, len(table)), _BATCH_ROWS):
        batch = table.slice(start, _BATCH_ROWS)
        if rows is None:
            yield batch
        elif len(wanted := rows[slice(*np.searchsorted(rows, [start, start + _BATCH_ROWS]))]):
            yield batch.take(wanted - start)


def _embed(batches: Iterator[tuple[pa.Table, list[Any]]], embedder: Embedder) -> pa.Table:
    return pa.concat_tables(embedder(to_pixels(table, images, embedder.specs)) for table, images in batches)


def _text_column(name: str, values: Sequence[Any], rows: int) -> pa.Array:
    if len(values) != rows:
        raise InputError(f"{name} has {len(values):,} entries for {rows:,} rows. Give one for each row.")
    return pa.array([None if value is None else str(value) for value in values], pa.string())


def _with_ids(table: pa.Table, ids: Sequence[Any] | None) -> pa.Table:
    if ids is None:
        return table
    return table.set_column(table.schema.get_field_index(ID), ID, _text_column("ids", ids, len(table)))
