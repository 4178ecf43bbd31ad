"""``ray job submit --working-dir jobs -- python monitor.py ...``, with the arguments of ``forte-ray monitor``."""

import sys

from forte_ray.cli import main

sys.exit(main(["monitor", *sys.argv[1:]]))
