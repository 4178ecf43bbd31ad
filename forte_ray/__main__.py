import sys

from forte_ray.cli import main

sys.exit(main())
