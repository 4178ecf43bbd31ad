"""What a command shows on standard error while it works."""

import sys

from tqdm import tqdm

from forte_ray.cluster.options import Options


def say(message: str, options: Options) -> None:
    if options.progress:
        print(message, file=sys.stderr)


def progress_bar(label: str, total: int, unit: str, options: Options, done: int = 0) -> tqdm:
    # A log is kinder to read with a line every so often than with a bar that redraws.
    pace = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=label, total=total, initial=done, unit=f" {unit}", mininterval=pace, disable=not options.progress
    )
