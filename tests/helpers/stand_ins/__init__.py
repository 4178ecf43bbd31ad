"""An encoder and GPUs for tests and benchmarks of the engine, which need neither torch nor a device."""

import os
import sys
from pathlib import Path


def install() -> None:
    """Let this process, and those that it starts, find the encoders ``numpy:NAME``."""
    here = Path(__file__).resolve().parent
    folders = [str(here), str(here.parents[1])]
    sys.path += folders
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), *folders]))
