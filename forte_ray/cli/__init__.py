"""Arguments in, text out."""

from forte_ray.cli.running import main

__all__ = ["main"]
