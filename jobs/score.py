"""``ray job submit --working-dir jobs -- python score.py ...``, with the arguments of ``forte-ray score``."""

import sys

from forte_ray.cli import main

sys.exit(main(["score", *sys.argv[1:]]))
