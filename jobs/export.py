"""``ray job submit --working-dir jobs -- python export.py ...``, with the arguments of ``forte-ray export``."""

import sys

from forte_ray.cli import main

sys.exit(main(["export", *sys.argv[1:]]))
