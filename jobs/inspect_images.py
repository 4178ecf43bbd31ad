"""``ray job submit --working-dir jobs -- python inspect_images.py ...``, for ``forte-ray inspect``.

Called inspect.py, it would hide the standard library's module.
"""

import sys

from forte_ray.cli import main

sys.exit(main(["inspect", *sys.argv[1:]]))
