"""Find out what a machine's GPU can do, before a plan is made for it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from forte_ray.encoders.precisions import fast_precisions
from forte_ray.errors import MachineFault, Unreadable
from forte_ray.hardware import device_for, gpu_memory
from forte_ray.images.gpu_trial import try_decoder
from forte_ray.images.isolation import in_new_process


class Gpu(NamedTuple):
    memory: int = 0
    precisions: Sequence[str] = ()
    samplings: Sequence[str] = ()  # the kinds of JPEG file that it decodes as the CPU does
    remark: str | None = None  # why it doesn't decode the others

    @classmethod
    def least_of(cls, gpus: Sequence["Gpu"]) -> "Gpu":
        """Return what all of these have."""
        return cls(
            min(gpu.memory for gpu in gpus),
            min((gpu.precisions for gpu in gpus), key=len),
            [sampling for sampling in gpus[0].samplings if all(sampling in gpu.samplings for gpu in gpus)],
            next((gpu.remark for gpu in gpus if gpu.remark), None),
        )


def probe_gpu(decoder: bool = True) -> Gpu | str:
    """Try this process's GPU, and its ``decoder``. Return why the GPU can't be used, if it can't."""
    try:
        gpu = Gpu(gpu_memory(), fast_precisions(gpu=True))
    except MachineFault as fault:
        return str(fault)
    if not decoder:
        return gpu._replace(remark="The GPU's JPEG decoder crashed in its trial, so the CPUs decode.")
    trial = try_decoder(device_for(gpu=True))
    return gpu._replace(samplings=trial.samplings, remark=trial.remark)


_early: list[Future[Gpu | str]] = []


@contextmanager
def probing_early() -> Iterator[None]:
    """Probe this machine's GPU while its own cluster starts. That also brings torch's files into the cache."""
    pool = ThreadPoolExecutor(1)
    _early.append(pool.submit(in_new_process, probe_gpu))
    pool.shutdown(wait=False)
    try:
        yield
    finally:
        _early.clear()


def early_probe() -> Gpu | str | None:
    """Return the answer of ``probing_early``, if there is one."""
    with suppress(IndexError, Unreadable):
        return _early[-1].result()
    return None
