"""The stages for a user's own Ray Dataset."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import ray.data

from forte_ray.cluster import internals
from forte_ray.cluster.options import Options
from forte_ray.cluster.plan import Hardware, Node, Plan, make_plan
from forte_ray.cluster.survey import whole_cluster
from forte_ray.columns import ERROR, ID, NEAR_HASH, PIXEL_HASH, ROW, embedding_column
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.embedding import to_pixels
from forte_ray.encoders.kinds import describe, require_checkpoints
from forte_ray.encoders.precisions import check_following, settled
from forte_ray.errors import InputError, listed, note
from forte_ray.forms import typed
from forte_ray.inputs.cells import images_in
from forte_ray.inputs.encoder_spec import EncoderSpec
from forte_ray.inputs.readers.footers import as_vectors, is_vector
from forte_ray.pipeline.chunks import Chunk
from forte_ray.pipeline.encoding import Finish, encode
from forte_ray.pipeline.searching import Search
from forte_ray.storage.addresses import locate
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import PathLike
from forte_ray.typicality.scorer import Scorer

_OWN = "__own_"  # before the names of the user's columns, on their way through
_MADE_WITH = "forte_ray.encoders"  # in the context of a Dataset that has passed through `embed_dataset`
_EMBEDDING_SHARE = 0.75  # of a GPU. A later `score_dataset` searches on the rest.


@typed
def embed_dataset(
    dataset: ray.data.Dataset,
    encoders: str | Sequence[str] = "default",
    image_column: str = "bytes",
    *,
    batch_size: int | None = None,
    precision: str = "auto",
    gpus_per_actor: float | None = None,
) -> ray.data.Dataset:
    """Add embeddings to a Ray Dataset of images. No row is read until the result is used.

    Parameters
    ----------
    dataset : ray.data.Dataset
        Any Dataset with a column of images.
    encoders : str or list of str, default="default"
        Names, presets or checkpoints, as for ``embed``.
    image_column : str, default="bytes"
        The column of encoded bytes, uint8 arrays, or Hugging Face's struct of bytes and path.
    batch_size : int, optional
        Images in a forward pass. By default, 128 on a GPU and 4 on a CPU.
    precision : {"auto", "float32", "bfloat16", "float16", "int8"}, default="auto"
        Of the encoders.
    gpus_per_actor : float, optional
        The share of a GPU that each actor reserves. 0 keeps to CPUs.

    Returns
    -------
    ray.data.Dataset
        The same rows and columns, with ``embedding_NAME`` for each encoder, ``appearance_NAME`` for one,
        ``pixel_hash``, ``near_hash`` and ``error``. A row
        that can't be used has its reason in ``error``.

    Raises
    ------
    InputError
        If an encoder can't be had, or the columns don't suit. Where the Dataset's schema is not known yet, the
        latter shows when it runs.
    """
    options = Options(batch_size=batch_size, precision=precision, gpus_per_actor=gpus_per_actor)
    hardware = _hardware(options)
    specs = settled(describe(parse_encoders(encoders)), precision, hardware.precisions)
    added = [*(name for spec in specs for name in spec.columns), PIXEL_HASH, NEAR_HASH, ERROR]
    dataset = internals.with_own_context(dataset)
    dataset.context.set_config(_MADE_WITH, specs)
    prepare = functools.partial(_prepared, added=added, image_column=image_column, specs=specs, scorer=None)
    return _through(
        dataset, prepare, specs, _plan(hardware, specs, options), options, _EMBEDDING_SHARE, added, None
    )


@typed
def score_dataset(
    dataset: ray.data.Dataset,
    model: PathLike = "model",
    image_column: str = "bytes",
    alpha: float = 0.05,
    *,
    batch_size: int | None = None,
    precision: str = "auto",
    gpus_per_actor: float | None = None,
) -> ray.data.Dataset:
    """Score a Ray Dataset of images or embeddings against a model. No row is read until the result is used.

    Parameters
    ----------
    dataset : ray.data.Dataset
        Any Dataset with a column of images, or with ``embedding_NAME`` for each of the model's encoders.
        Embeddings are used where there are both.
    model : str or path, default="model"
        The folder that ``fit`` wrote, where every machine can read it.
    image_column : str, default="bytes"
        The column of encoded bytes, uint8 arrays, or Hugging Face's struct of bytes and path.
    alpha : float, default=0.05
        The share of ordinary images that may be flagged.
    batch_size : int, optional
        Images in a forward pass. By default, 128 on a GPU and 4 on a CPU.
    precision : {"auto", "float32", "bfloat16", "float16", "int8"}, default="auto"
        Of the encoders.
    gpus_per_actor : float, optional
        The share of a GPU that each actor reserves. 0 keeps to CPUs.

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
    options = Options(batch_size=batch_size, precision=precision, gpus_per_actor=gpus_per_actor)
    scorer = Scorer.load(reader := ModelReader.open(locate(model)))
    scorer.check_level(alpha)
    specs, added = scorer.image_encoders() if scorer.takes_images else [], [*scorer.columns, ERROR]
    made = {spec.name: spec for spec in dataset.context.get_config(_MADE_WITH) or ()}
    columns: list[str] = []  # of its embeddings, where that is known
    if made.keys() >= scorer.space.widths.keys():
        columns = [name for spec in made.values() for name in spec.columns]
        scorer.check_embeddings({name: spec.width for name, spec in made.items()}, made)
        if why := scorer.other_rounding(made):
            note(why)
            scorer = scorer.content_only()
    elif (schema := _known_schema(dataset)) and not _has_embeddings(schema, scorer):
        require_checkpoints(specs)
        check_following(specs, precision)
    elif schema:
        columns = schema.names
    if columns and (lack := scorer.without_appearance(columns)):
        note(lack)
    plan = _plan(_hardware(options), specs, options, scorer.index_bytes, scorer.shards)
    own_copy = plan.index and replace(plan.index, replicas=1)
    if plan.index:  # each actor then starts a replica's actors, and they end with it
        plan = replace(plan, pools=[replace(plan.pools[0], actors=plan.index.replicas, grows=False)])
    search = Search(functools.partial(scorer.score, alpha=alpha), scorer.shard_loaders(reader), own_copy)
    prepare = functools.partial(_prepared, added=added, image_column=image_column, specs=specs, scorer=scorer)
    return _through(
        dataset, prepare, specs, plan, options, 1 - _EMBEDDING_SHARE if made else 1, added, search
    )


def _hardware(options: Options) -> Hardware:
    """Workers may join before the Dataset runs."""
    hardware = whole_cluster(options.gpus_per_actor != 0)
    return hardware if hardware.cpus else replace(hardware, nodes=[*hardware.nodes, Node(2)])


def _plan(
    hardware: Hardware, specs: Sequence[EncoderSpec], options: Options, index_bytes: int = 0, shards: int = 1
) -> Plan:
    return make_plan(hardware, specs, replace(options, encoder_plan="shared"), index_bytes, shards)


def _known_schema(dataset: ray.data.Dataset) -> pa.Schema | None:
    schema = getattr(dataset.schema(fetch_if_missing=False), "base_schema", None)
    return schema if isinstance(schema, pa.Schema) and schema.names else None


def _through(
    dataset: ray.data.Dataset,
    prepare: Callable[[pa.Table], pa.Table],
    specs: Sequence[EncoderSpec],
    plan: Plan,
    options: Options,
    share: float,
    added: Sequence[str],
    search: Search | None,
) -> ray.data.Dataset:
    if schema := _known_schema(dataset):
        prepare(pa.Table.from_batches([], schema))
    (pool,) = plan.pools
    # The user's other stages need CPUs too, so these actors reserve none.
    gpus = share if pool.gpus and not options.gpus_per_actor else pool.gpus
    pool = replace(pool, cpus=0, gpus=gpus, grows=pool.grows and bool(gpus) and share == 1)

    def decode(table: pa.Table) -> Iterator[pa.Table]:
        yield Chunk(prepare(table)).as_block()

    rows = pool.batch_size * (4 if pool.gpus else 16)
    chunks = dataset.map_batches(decode, batch_format="pyarrow", batch_size=rows)
    then = functools.partial(_restoring, added, search)
    return encode(chunks, specs, [pool], options.precision, then, eager=not search)


def _has_embeddings(schema: pa.Schema, scorer: Scorer) -> bool:
    return all(embedding_column(encoder) in schema.names for encoder in scorer.space.widths)


def _prepared(
    table: pa.Table,
    added: Sequence[str],
    image_column: str,
    specs: Sequence[EncoderSpec],
    scorer: Scorer | None,
) -> pa.Table:
    """The user's rows as the engine's, with pixels or embeddings."""
    errors, nothing = None, pa.nulls(len(table), pa.string())
    embedded = scorer is not None and _has_embeddings(table.schema, scorer)
    if embedded and ERROR in table.column_names:  # why `embed` left a row without embeddings
        errors, table = table[ERROR].cast(pa.string()), table.drop_columns(ERROR)
    if clashes := [name for name in added if name in table.column_names]:
        raise InputError(
            f"The Dataset has a column {clashes[0]}, and the result has its own. Rename or drop it."
        )
    own = table.rename_columns([_OWN + name for name in table.column_names])
    own = own.append_column(ID, nothing).append_column(ROW, [np.arange(len(table))])
    own = own.append_column(ERROR, nothing if errors is None else errors)
    if scorer and embedded:
        for name in (name for name in scorer.vector_columns if name in table.column_names):
            if not (is_vector(table[name].type) or pa.types.is_null(table[name].type)):
                raise InputError(f"The column {name} holds {table[name].type}, not lists of numbers.")
            vectors = pa.chunked_array(map(as_vectors, table[name].chunks), pa.list_(pa.float32()))
            own = own.append_column(name, vectors)
        return own
    if image_column not in table.column_names:
        wanted = f", or give {listed(map(embedding_column, scorer.space.widths))}" if scorer else ""
        raise InputError(
            f"The Dataset has no column {image_column}. It has: {listed(table.column_names)}. "
            f"Name the one with images with image_column{wanted}."
        )
    return to_pixels(
        own, images_in(table[image_column], image_column), scorer.image_encoders() if scorer else specs
    )


def _restoring(added: Sequence[str], search: Search | None, gpu: bool) -> Finish:
    step = search and search.load(gpu)

    def finish(chunk: Chunk) -> pa.Table:
        table = chunk.table
        results = step(table) if step else table
        own = {name.removeprefix(_OWN): table[name] for name in table.column_names if name.startswith(_OWN)}
        return pa.table(own | {name: results[name] for name in added})

    return finish
