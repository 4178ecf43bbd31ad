"""Run a command on Ray, and count its work in every process: `counting.py LOG ARGUMENT ...`.

Counts don't depend on the machine, so they can be carried to larger jobs. LOG gets a line for each event.
"""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

_LOG = "FORTE_RAY_COUNTS"
# Ray would limit the threads only when a task starts, which is after the hook has loaded the libraries.
_WORKERS = {"worker_process_setup_hook": "counting.install", "env_vars": {"OMP_NUM_THREADS": "1"}}


def _count(name: str, amount: int) -> None:
    with open(os.environ[_LOG], "a") as log:
        log.write(f"{amount} {name}\n")


def counts_in(log: Path) -> Counter[str]:
    counts = Counter[str]()
    for line in log.read_text().splitlines():
        amount, _, name = line.partition(" ")
        counts[name] += int(amount)
    return counts


def after(owner: Any, name: str, then: Callable[..., None]) -> None:
    """Have ``then`` called with the result and the arguments of each call."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def counted(*arguments: Any, **options: Any) -> Any:
        result = function(*arguments, **options)
        then(result, *arguments)
        return result

    setattr(owner, name, counted)


def _read(data: bytes, file: Any, *_: Any) -> None:
    _count("work read" if "/_work/" in file.address else f"read {file.parent.name}", len(data))


def _written(_: None, file: Any, data: Any, *mode: Any) -> None:
    size = len(data) if isinstance(data, bytes) else data.tell()
    _count("shuffled" if file.name.startswith("shuffle-") else "written", size)
    _count(f"into {file.parent.name}", size)


def install() -> None:
    import faiss

    from forte_ray.engine import on_ray, shuffling
    from forte_ray.index import cells
    from forte_ray.storage.paths import LocalPath

    def to_centres(*_: Any) -> None:
        _count("distances", faiss.cvar.hnsw_stats.ndis)
        faiss.cvar.hnsw_stats.reset()

    after(LocalPath, "read", _read)
    after(LocalPath, "write", _written)
    after(faiss, "knn", lambda _, queries, members, k: _count("distances", len(queries) * len(members)))
    after(cells.Cells, "of", to_centres)
    after(shuffling.TaskBlocks, "shuffle", lambda *_: _count("shuffles", 1))
    after(on_ray.OnRay, "submit", lambda *_: _count("tasks", 1))
    after(on_ray.OnRay, "carry", lambda _, workers, flow: _count("tasks", len(flow.reads)))


if __name__ == "__main__":
    from forte_ray.cli import main
    from forte_ray.engine.cluster.embedded import embedded_cluster

    os.environ[_LOG] = sys.argv[1]
    install()
    with embedded_cluster(False, runtime_env=_WORKERS):
        sys.exit(main(sys.argv[2:]))
