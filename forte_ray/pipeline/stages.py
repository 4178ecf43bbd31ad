"""The stages after reading: encoder pools, steps on tables, and writing."""

import functools
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from tqdm import tqdm

from forte_ray.columns import ERROR, ID, ROW, usable
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import InputError
from forte_ray.inputs.source import Source
from forte_ray.pipeline.options import Options
from forte_ray.pipeline.plan import Plan, Pool
from forte_ray.pipeline.reading import read_embeddings, read_pixels
from forte_ray.storage.paths import Location
from forte_ray.storage.run_folder import write_parts

Step = Callable[[pa.Table], pa.Table]

_RECEIPT = pa.schema(
    {
        "read": pa.int64(),
        "failed": pa.int64(),
        "flagged": pa.int64(),
        "row": pa.int64(),
        "failure": pa.string(),
    }
)


class Encode:
    """An actor of one pool."""

    def __init__(self, pool: Pool, specs: Sequence[EncoderSpec], precision: str) -> None:
        """``specs`` starts with this pool's encoders, and goes on with those of later pools."""
        import torch

        torch.set_num_threads(pool.threads)  # Ray would allow only as many as the CPUs reserved
        own = len(pool.encoders)
        self._embed: Embedder | InputError
        try:
            self._embed = Embedder(
                specs[:own], specs[own:], gpu=pool.gpus > 0, precision=precision, batch_size=pool.batch_size
            )
        except InputError as error:  # raised from here, it would reach the driver only as a dead actor
            self._embed = InputError(f"On {socket.gethostname()}: {error}")

    def __call__(self, table: pa.Table) -> pa.Table:
        if isinstance(self._embed, InputError):
            raise self._embed
        return self._embed(table)


def embedded(source: Source, specs: Sequence[EncoderSpec], plan: Plan, options: Options) -> ray.data.Dataset:
    """The source's images, decoded once and passed through each pool in turn."""
    say(f"Encoders: {plan}", options)
    dataset = read_pixels(source, specs, plan, options)
    for pool in plan.pools:
        dataset = dataset.map_batches(
            Encode,
            fn_constructor_args=(pool, specs, options.precision),
            batch_format="pyarrow",
            batch_size=pool.batch_size,
            compute=ray.data.ActorPoolStrategy(size=min(pool.actors, -(-source.rows // pool.batch_size))),
            num_cpus=pool.cpus,
            num_gpus=pool.gpus,
        )
        specs = specs[len(pool.encoders) :]
    return dataset


def say(message: str, options: Options) -> None:
    if options.progress:
        print(message, file=sys.stderr)


def results(
    dataset: ray.data.Dataset,
    step: Step,
    rows: int,
    label: str,
    options: Options,
    count: Callable[[Any], int] = len,
) -> Iterator[pa.Table]:
    """Run ``step`` on each block and yield what it returns, behind a progress bar."""

    def apply(table: pa.Table) -> pa.Table:
        return step(table)

    # A log is kinder to read with a line every so often than with a bar that redraws.
    pace = 0.2 if sys.stderr.isatty() else 15
    outputs = dataset.map_batches(apply, batch_format="pyarrow", batch_size=None)
    batches = iter(outputs.iter_batches(batch_format="pyarrow", batch_size=None, prefetch_batches=0))
    done = 0
    with (
        closing(batches),  # type: ignore[type-var]
        tqdm(desc=label, total=rows, unit=" rows", mininterval=pace, disable=not options.progress) as bar,
    ):
        for table in batches:
            done += count(table)
            bar.update(count(table))
            yield table
    if done != rows:
        raise RuntimeError(f"{label}: {rows:,} rows went in and {done:,} came out. Did the source change?")


def gather(source: Source, step: Step, rows: np.ndarray | None, label: str, options: Options) -> pa.Table:
    """Bring what ``step`` makes of these rows of embeddings, or of all, to the driver in row order."""
    dataset, total = read_embeddings(source, options, rows), source.rows if rows is None else len(rows)
    return pa.concat_tables(results(dataset, step, total, label, options)).sort_by(ROW)


def _write(table: pa.Table, finish: Step, folder: Location, metadata: dict[bytes, bytes]) -> pa.Table:
    table = finish(table)
    write_parts(table, folder, metadata)
    failed = table.filter(~usable(table))
    flags = table["is_outlier"].drop_null().to_numpy() if "p_value" in table.column_names else []
    receipt = {"read": len(table), "failed": len(failed), "flagged": np.count_nonzero(flags)}
    if len(failed):
        receipt |= {"row": failed[ROW][0].as_py(), "failure": f"{failed[ID][0]}: {failed[ERROR][0]}"}
    return pa.Table.from_pylist([receipt], _RECEIPT)


def write(
    dataset: ray.data.Dataset,
    finish: Step,
    folder: Location,
    metadata: dict[bytes, bytes],
    rows: int,
    label: str,
    options: Options,
) -> dict[str, Any]:
    """Workers apply ``finish`` and write Parquet. The driver gets counts, and the first failure."""
    step = functools.partial(_write, finish=finish, folder=folder, metadata=metadata)
    totals = Counter(read=0, failed=0, flagged=0)
    first: tuple[int, str | None] = rows, None
    for receipts in results(
        dataset, step, rows, label, options, lambda table: sum(table["read"].to_pylist())
    ):
        for receipt in receipts.to_pylist():
            totals.update({name: receipt[name] for name in totals})
            if receipt["failed"]:
                first = min(first, (receipt["row"], receipt["failure"]))
    return {**totals, "first_failure": first[1]}
