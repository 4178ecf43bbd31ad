"""A GPU that is really the CPU, for every process that has the variable. The product's own GPU code runs on it.

The variable names a folder, where ``decoded`` gets a line for each file that the "GPU" has decoded. Its decoder
crashes on a picture that is 77 pixels wide, and hangs on one of 78.
"""

import ctypes
import functools
import os
import time
from pathlib import Path

VARIABLE = "FORTE_RAY_PRETENDED_GPU"
CRASHING_WIDTH, HANGING_WIDTH = 77, 78


@functools.cache
def _watch_the_decoder():
    from forte_ray.images import gpu_decoding

    decode = gpu_decoding.GpuDecoder._decoded

    def watched(self, files, sizes, group):
        widths = [sizes[place][0] for place in group]
        if CRASHING_WIDTH in widths:
            ctypes.string_at(0)
        if HANGING_WIDTH in widths:
            time.sleep(600)
        with (Path(os.environ[VARIABLE]) / "decoded").open("a") as log:
            log.writelines(f"{width}\n" for width in widths)
        return decode(self, files, sizes, group)

    gpu_decoding.GpuDecoder._decoded = watched
    gpu_decoding.HANG_SECONDS = 10


def pretend():
    """Call this before any other module of the product is imported."""
    from forte_ray import hardware

    def device_for(gpu):
        import torch

        if gpu:
            _watch_the_decoder()
        return torch.device("cpu")

    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"GPU": 1}'
    hardware.device_for = device_for
    hardware.gpu_memory = lambda: 80 << 30
    hardware.has_gpu_driver = lambda: True
