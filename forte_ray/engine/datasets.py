"""The stages for a user's own Ray Dataset."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.dataset import MaterializedDataset

from forte_ray.columns import (
    DECODED_COLUMNS,
    ENCODER_RECORD,
    ERROR,
    ID,
    ROW,
    appearance_column,
    embedding_column,
)
from forte_ray.detection.model_files import StoredModel
from forte_ray.detection.scorer import Scorer
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe, require_checkpoints
from forte_ray.encoders.pixels import to_pixels
from forte_ray.encoders.precisions import resolve_precision
from forte_ray.engine.chunks import Chunk
from forte_ray.engine.cluster import internals
from forte_ray.engine.cluster.plan import Hardware, Node, Plan, make_plan
from forte_ray.engine.cluster.survey import whole_cluster
from forte_ray.engine.encoding import Finish, encode
from forte_ray.engine.searching import Search
from forte_ray.errors import InputError, listed
from forte_ray.options.python import EmbedDatasetOptions, ScoreDatasetOptions
from forte_ray.options.shared import ActorOptions, RunOptions
from forte_ray.options.signatures import takes
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.input_schema import InputSchema
from forte_ray.schema.properties import property_columns
from forte_ray.sources.formats.footers import as_vectors, is_vector
from forte_ray.sources.in_memory.lazy_images import images_in
from forte_ray.storage.addresses import locate

_OWN = "__own_"  # before the names of the user's columns, on their way through
_MADE_WITH = "forte_ray.encoders"  # in the context of a Dataset that has passed through `embed_dataset`
_NAME = "the Dataset"
_SAMPLE_ROWS = 64
_EMBEDDING_SHARE = 0.75  # of a GPU. A later `score_dataset` searches on the rest.


@takes(EmbedDatasetOptions)
def embed_dataset(options: EmbedDatasetOptions) -> ray.data.Dataset:
    """Add embeddings to a Ray Dataset of images. No row is read until the result is used.

    Returns
    -------
    ray.data.Dataset
        The same rows and columns, with ``embedding_NAME`` for each encoder, ``appearance_NAME`` for one,
        ``pixel_hash``, ``near_hash``, ``pixel_signature``, ``image_properties``, ``encoder_record`` and ``error``,
        and a column for each property. A row that can't be used has its reason in ``error``.

    Raises
    ------
    InputError
        If an encoder can't be had, or the columns don't suit. Where the Dataset's schema is not known yet, the
        latter shows when it runs.
    """
    dataset, image_column = options.dataset, options.image_column
    hardware = _hardware(options)
    specs = describe(parse_encoders(options.encoders))
    specs = resolve_precision(specs, options.precision, hardware.precisions, follows_model=False)
    specs = [replace(spec, bit_depth=options.bit_depth) for spec in specs]
    record = EmbeddingRecord({spec.name: spec for spec in specs})
    added = [*(name for spec in specs for name in spec.columns), *DECODED_COLUMNS, ENCODER_RECORD, ERROR]
    dataset = internals.with_own_context(dataset)
    dataset.context.set_config(_MADE_WITH, record)
    prepare = functools.partial(_images_to_embed, added=added, image_column=image_column, record=record)
    plan = _plan(hardware, specs, options)
    if schema := _known_schema(dataset):
        prepare(pa.Table.from_batches([], schema))
    return _through(dataset, prepare, specs, plan, options, _EMBEDDING_SHARE, added, None)


@takes(ScoreDatasetOptions)
def score_dataset(options: ScoreDatasetOptions) -> ray.data.Dataset:
    """Score a Ray Dataset of images or embeddings against a model. No row is read until the result is used.

    Embeddings are used where there are both.

    Returns
    -------
    ray.data.Dataset
        The same rows and columns, with those that ``score`` adds, such as ``p_value`` and ``is_outlier``. A row
        that can't be used has nulls there, and its reason in ``error``.

    Raises
    ------
    InputError
        If the model can't be used, or the columns don't suit it. Where the Dataset's schema is not known yet,
        the latter shows when it runs.
    """
    dataset, image_column = options.dataset, options.image_column
    model = StoredModel.open(locate(options.model))
    alpha = options.alpha
    scorer = model.scorer
    scorer.check_alpha(alpha, of_slices=False)
    specs = scorer.image_encoders() if scorer.takes_images else []
    added = [*scorer.columns, ERROR]
    made = dataset.context.get_config(_MADE_WITH)
    prepare = _RowsToScore(scorer, alpha, added, image_column)
    if made and made.specs.keys() >= scorer.space.widths.keys():
        columns = (name for spec in made.specs.values() for name in spec.columns)
        prepare(pa.schema(dict.fromkeys(columns, pa.list_(pa.float32()))).empty_table(), made)
    elif schema := _known_schema(dataset):
        prepare = prepare.checked_ahead(dataset, schema)
        if not _has_embeddings(schema, scorer):
            require_checkpoints(specs)
            resolve_precision(specs, options.precision, None, follows_model=True)
    plan = _plan(_hardware(options), specs, options, scorer.index_bytes, scorer.shards)
    one_replica = plan.index and replace(plan.index, replicas=1)
    if plan.index:  # each actor then starts a replica's actors, and they end with it
        plan = replace(plan, pools=[replace(plan.pools[0], actors=plan.index.replicas, grows=False)])
    search = Search(scorer.as_step(alpha), model.shards().makers, one_replica)
    return _through(
        dataset, prepare, specs, plan, options, 1 - _EMBEDDING_SHARE if made else 1, added, search
    )


def _hardware(options: ActorOptions) -> Hardware:
    """Return the cluster's hardware, with some CPUs even if it has none yet. Workers may join before the Dataset
    runs.
    """
    hardware = whole_cluster(options.gpus_per_actor != 0)
    return hardware if hardware.cpus else replace(hardware, nodes=[*hardware.nodes, Node(2)])


def _plan(
    hardware: Hardware,
    specs: Sequence[EncoderSpec],
    options: ActorOptions,
    index_bytes: int = 0,
    shards: int = 1,
) -> Plan:
    shared = RunOptions(**options.shared_with(ActorOptions), encoder_plan="shared")
    return make_plan(hardware, specs, shared, index_bytes, shards, most_per_gpu=1)


def _known_schema(dataset: ray.data.Dataset) -> pa.Schema | None:
    schema = getattr(dataset.schema(fetch_if_missing=False), "base_schema", None)
    return schema if isinstance(schema, pa.Schema) and schema.names else None


def _through(
    dataset: ray.data.Dataset,
    prepare: Callable[..., pa.Table],
    specs: Sequence[EncoderSpec],
    plan: Plan,
    options: ActorOptions,
    share: float,
    added: Sequence[str],
    search: Search | None,
) -> ray.data.Dataset:
    (pool,) = plan.pools
    # The user's other stages need CPUs too, so these actors reserve none.
    gpus = share if pool.gpus and not options.gpus_per_actor else pool.gpus
    pool = replace(pool, cpus=0, gpus=gpus, grows=pool.grows and bool(gpus) and share == 1)

    def decode(table: pa.Table) -> Iterator[pa.Table]:
        yield Chunk(prepare(table, gpu_samplings=pool.gpu_samplings)).as_block()

    rows = pool.batch_size * (4 if pool.gpus else 16)
    chunks = dataset.map_batches(decode, batch_format="pyarrow", batch_size=rows)
    then = functools.partial(_restoring, added, search)
    return encode(chunks, specs, [pool], options.precision, then, eager=not search)


def _has_embeddings(schema: pa.Schema, scorer: Scorer) -> bool:
    return all(embedding_column(encoder) in schema.names for encoder in scorer.space.widths)


def _as_rows(table: pa.Table, added: Sequence[str], errors: pa.ChunkedArray | None = None) -> pa.Table:
    """Return the user's rows with the engine's columns, and with the user's own out of the way."""
    if clashes := [name for name in added if name in table.column_names]:
        raise InputError(
            f"The Dataset has a column {clashes[0]}, and the result has its own. Rename or drop it."
        )
    nothing = pa.nulls(len(table), pa.string())
    rows = table.rename_columns([_OWN + name for name in table.column_names])
    rows = rows.append_column(ID, nothing).append_column(ROW, [np.arange(len(table))])
    return rows.append_column(ERROR, nothing if errors is None else errors)


def _images_in(table: pa.Table, image_column: str, otherwise: str = "") -> Iterator[Any]:
    if image_column not in table.column_names:
        raise InputError(
            f"The Dataset has no column {image_column}. It has: {listed(table.column_names)}. "
            f"Name the one with images with image_column{otherwise}."
        )
    return images_in(table[image_column], image_column)


def _images_to_embed(
    table: pa.Table,
    added: Sequence[str],
    image_column: str,
    record: EmbeddingRecord,
    gpu_samplings: Sequence[str] = (),
) -> pa.Table:
    rows = _as_rows(table, added).append_column(ENCODER_RECORD, record.as_column(len(table)))
    return to_pixels(rows, _images_in(table, image_column), list(record.specs.values()), added, gpu_samplings)


@dataclass(frozen=True)
class _RowsToScore:
    """Checks each block of the user's rows against the model, and gives it pixels or embeddings."""

    scorer: Scorer
    alpha: float
    added: Sequence[str]
    image_column: str
    record: EmbeddingRecord = field(default_factory=EmbeddingRecord)  # for blocks that have no column of it

    def checked_ahead(self, dataset: ray.data.Dataset, schema: pa.Schema) -> Self:
        """Refuse and warn in the caller's process, as far as that needs no row to be computed."""
        checker = replace(self, record=EmbeddingRecord.in_metadata(schema, _NAME))
        if isinstance(dataset, MaterializedDataset):
            sample = (
                pa.table(dataset.take_batch(_SAMPLE_ROWS, batch_format="pyarrow"))
                if dataset.count()
                else None
            )
            checker(sample or pa.Table.from_batches([], schema))
        elif checker.record.specs or ENCODER_RECORD not in schema.names:
            checker(pa.Table.from_batches([], schema))
        return checker

    def __call__(
        self, table: pa.Table, record: EmbeddingRecord | None = None, gpu_samplings: Sequence[str] = ()
    ) -> pa.Table:
        scorer = self.scorer
        if not _has_embeddings(table.schema, scorer):
            wanted = f", or give {listed(map(embedding_column, scorer.space.widths))}"
            images = _images_in(table, self.image_column, wanted)
            scorer = scorer.bind(InputSchema(), "score", self.alpha)
            return to_pixels(
                _as_rows(table, self.added), images, scorer.image_encoders(), scorer.reads, gpu_samplings
            )
        if ENCODER_RECORD in table.column_names and len(table):
            record = EmbeddingRecord.in_column(table[ENCODER_RECORD], _NAME)
        scorer = scorer.bind(self._described(table, record or self.record), "score", self.alpha)
        errors = None
        if ERROR in table.column_names:  # it says why `embed` left a row without embeddings
            errors = table[ERROR].cast(pa.string())
            table = table.drop_columns(ERROR)
        rows = _as_rows(table, self.added, errors)
        for name in filter(table.column_names.__contains__, scorer.vector_columns):
            if not (is_vector(table[name].type) or pa.types.is_null(table[name].type)):
                raise InputError(f"The column {name} holds {table[name].type}, not lists of numbers.")
            vectors = pa.chunked_array(map(as_vectors, table[name].chunks), pa.list_(pa.float32()))
            rows = rows.append_column(name, vectors)
        return rows

    def _described(self, table: pa.Table, record: EmbeddingRecord) -> InputSchema:
        """Describe a block. It may be small, so a width that no record states is left to the check of each row."""
        encoders = self.scorer.space.widths
        return InputSchema(
            widths=encoders | {name: spec.width for name, spec in record.specs.items()},
            record=record,
            appearances=[name for name in encoders if appearance_column(name) in table.column_names],
            of_slices=record.of_slices,
        )


def _restoring(added: Sequence[str], search: Search | None, gpu: bool) -> Finish:
    step = search and search.load(gpu)

    def finish(chunk: Chunk) -> pa.Table:
        table = chunk.table
        results = step(table) if step else table
        users_columns = {
            name.removeprefix(_OWN): table[name] for name in table.column_names if name.startswith(_OWN)
        }
        properties = property_columns(table, taken=users_columns)
        return pa.table(users_columns | {name: results[name] for name in added} | properties)

    return finish
