"""In the decoders of processes that have the stand-ins, a PNG of 13 by 13 pixels is a segmentation fault.

With the variable that ``devices`` names, a process also has a pretended GPU.
"""

import os
import sys

if "forte_ray.images.isolation" in sys.orig_argv:
    import ctypes

    from PIL.PngImagePlugin import PngImageFile

    prepare = PngImageFile.load_prepare
    PngImageFile.load_prepare = lambda image: (
        ctypes.string_at(0) if image.size == (13, 13) else prepare(image)
    )

if "FORTE_RAY_PRETENDED_GPU" in os.environ:
    import devices

    devices.pretend()
