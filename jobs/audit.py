"""``ray job submit --working-dir jobs -- python audit.py ...``, with the arguments of ``forte-ray audit``."""

import sys

from forte_ray.cli import main

sys.exit(main(["audit", *sys.argv[1:]]))
