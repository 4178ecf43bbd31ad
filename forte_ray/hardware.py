"""What this machine's devices can do. torch takes seconds to import, so that waits until a device is used."""

import os
import platform
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from forte_ray.errors import InputError, MachineFault, first_line

if TYPE_CHECKING:
    import torch

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL and AMD


def gpu_memory() -> int:
    """Return the bytes of this process's GPU. Raises ``MachineFault``, with the cause, if torch can't use one."""
    import torch

    try:
        memory = torch.cuda.get_device_properties().total_memory
        torch.ones(2, device="cuda").sum().item()  # a card that the build has no kernels for fails only here
        return memory
    except (AssertionError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        cure = "Install a CUDA build of torch and a driver that suits it"
        if "no kernel image" in cause or "too old" in cause:
            cure = "Install torch's build for CUDA 12.6, which takes older cards and drivers"
        raise MachineFault(
            f"On {socket.gethostname()}, torch can't use a GPU: {cause}. {cure}, or keep to CPUs with "
            "--gpus-per-actor 0."
        ) from None


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Name the machine in what goes wrong, and keep that from passing for a fault that is worth another try."""
    try:
        yield
    except InputError as error:
        raise InputError(f"On {socket.gethostname()}: {error}") from None
    except (RuntimeError, MemoryError, ImportError) as error:
        full = isinstance(error, MemoryError) or "out of memory" in str(error)
        cure = "Give each actor more with --gpus-per-actor, or end what else runs there." if full else ""
        raise MachineFault(
            f"On {socket.gethostname()}, {what} can't be loaded: {first_line(error)}. "
            + (cure or "Check what is installed there.")
        ) from None


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.machine()


def device_name(device: "torch.device") -> str:
    import torch

    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"a core of {cpu_name()}"


def has_gpu_driver() -> bool:
    return any(map(os.path.exists, _GPU_DRIVERS))


def has_gpu() -> bool:
    if not has_gpu_driver():
        return False
    import torch

    return torch.cuda.is_available()


def device_for(gpu: bool) -> "torch.device":
    """Return the GPU or the CPU. Work that is meant for a GPU fails without one, and never moves to the CPU."""
    import torch

    if not gpu:
        return torch.device("cpu")
    gpu_memory()
    return torch.device("cuda", torch.cuda.current_device())


def fastest_dtype(device: "torch.device") -> "torch.dtype":
    """Return half precision if the hardware has instructions for it, and else float32, which then is faster."""
    import torch

    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    features = torch.cpu.get_capabilities()
    return torch.bfloat16 if features.get("avx512_bf16") or features.get("amx_bf16") else torch.float32


def fastest_float(device: "torch.device") -> str:
    """Return the name of ``fastest_dtype``."""
    return str(fastest_dtype(device)).removeprefix("torch.")
