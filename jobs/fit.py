"""``ray job submit --working-dir jobs -- python fit.py ...``, with the arguments of ``forte-ray fit``."""

import sys

from forte_ray.cli import main

sys.exit(main(["fit", *sys.argv[1:]]))
