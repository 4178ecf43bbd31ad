"""``ray job submit --working-dir jobs -- python embed.py ...``, with the arguments of ``forte-ray embed``."""

import sys

from forte_ray.cli import main

sys.exit(main(["embed", *sys.argv[1:]]))
