"""What the speed benchmarks share."""

import functools
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

# In a new process's environment, these hold every library to AVX2.
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
}


def seconds(work: Callable[[], object], tries: int = 1) -> float:
    """The best of some tries."""
    times = []
    for _ in range(tries):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def _with_peak(function: Callable[[], Any]) -> tuple[Any, float]:
    """The peak that ``getrusage`` gives may be the parent's."""
    result, status = function(), Path("/proc/self/status").read_text()
    return result, int(status.partition("VmHWM:")[2].split()[0]) / 1024


def alone(function: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """The result from a new process, and its peak memory in MB."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_with_peak, (functools.partial(function, *args),))


def hardware() -> str:
    import torch

    from forte_ray.encoders.precisions import fast_precisions
    from forte_ray.hardware import cpu_name, has_gpu

    gpu = f", {torch.cuda.get_device_name()}" if has_gpu() else ""
    return f"{psutil.cpu_count()} cores of {cpu_name()}{gpu}; fast in {', '.join(fast_precisions(has_gpu()))}"
