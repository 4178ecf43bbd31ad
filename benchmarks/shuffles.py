"""Our shuffle beside Ray Data's: `shuffles.py [ROWS]`. Each brings together the rows with one key, and counts the keys.

The rows are as wide as those that an audit shuffles. Start-up is left out, since each runs once on a few rows first.
"""

import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray.data
from ray.data.context import ShuffleStrategy
from timing import hardware, seconds

from forte_ray.engine.cluster.embedded import embedded_cluster
from forte_ray.engine.on_ray import OnRay
from forte_ray.engine.shuffling import TaskBlocks
from forte_ray.options.shared import RunOptions
from forte_ray.storage.addresses import locate

TASK_ROWS, KEYS, WIDTH = 1_000_000, 512, 84


def rows_of(task: int) -> Iterator[pa.Table]:
    random = np.random.default_rng(task)
    hashes = pa.Array.from_buffers(
        pa.binary(WIDTH), TASK_ROWS, [None, pa.py_buffer(random.bytes(WIDTH * TASK_ROWS))]
    )
    yield pa.table({"key": random.integers(KEYS, size=TASK_ROWS), "hash": hashes.cast(pa.large_binary())})


def keys_in(table: pa.Table) -> int:
    return pc.count_distinct(table["key"]).as_py()


def ours(tasks: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        readers = [functools.partial(rows_of, task) for task in range(tasks)]
        blocks = TaskBlocks(
            readers, OnRay(RunOptions(), [], None), locate(Path(folder)), tasks, RunOptions(progress=False)
        )
        return blocks.shuffle("key", "Rows").map_reduce(keys_in)


def dataset(tasks: int) -> ray.data.Dataset:
    numbers = ray.data.range(tasks, override_num_blocks=tasks)
    numbers.context.shuffle_strategy = ShuffleStrategy.HASH_SHUFFLE
    numbers.context.enable_progress_bars = False
    numbers.context.target_max_block_size = None  # or a key's rows could be parted again
    return numbers.map_batches(lambda batch: next(rows_of(int(batch["id"][0]))), batch_size=None)


def counted(table: pa.Table) -> pa.Table:
    return pa.table({"keys": [keys_in(table)]})


def hash_shuffle(tasks: int) -> int:
    parts = dataset(tasks).repartition(tasks, keys=["key"])
    return sum(
        row["keys"] for row in parts.map_batches(counted, batch_format="pyarrow", batch_size=None).take_all()
    )


def groupby(tasks: int) -> int:
    groups = dataset(tasks).groupby("key", num_partitions=tasks)
    return sum(row["keys"] for row in groups.map_groups(counted, batch_format="pyarrow").take_all())


def checked(shuffle: Callable[[int], int], tasks: int) -> None:
    assert shuffle(tasks) == KEYS


if __name__ == "__main__":
    print(hardware())
    tasks = int([*sys.argv[1:], 40_000_000][0]) // TASK_ROWS
    for shuffle in (ours, hash_shuffle, groupby):
        with embedded_cluster(False, log_to_driver=False):
            shuffle(2)
            print(
                f"{shuffle.__name__}: {seconds(functools.partial(checked, shuffle, tasks)):.1f} s", flush=True
            )
