"""What a command shows on standard error while it works."""

import sys
from collections.abc import Container, Sequence
from typing import Self

from tqdm import tqdm

from forte_ray.options.shared import RunOptions
from forte_ray.sources.rows import Partition


def say(message: str, options: RunOptions) -> None:
    if options.progress:
        print(message, file=sys.stderr)


def progress_bar(
    label: str, total: int, unit: str, options: RunOptions, done: int = 0, delay: float = 0
) -> tqdm:
    # A log is kinder to read with a line every so often than with a bar that redraws.
    pace = 0.2 if sys.stderr.isatty() else 15
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        mininterval=pace,
        miniters=0,
        delay=delay,
        disable=not options.progress,
    )


class Progress:
    """A stage's progress: by rows if they are counted, and otherwise by the files or series that hold them."""

    def __init__(
        self,
        label: str,
        partitions: Sequence[Partition],
        counted: bool,
        done: Container[int],
        rows: int,
        options: RunOptions,
    ) -> None:
        """Start the bar. ``done`` has the starts of the finished partitions, and ``rows`` is how many need no work."""
        self._counted, self.rows = counted, rows
        total = sum(partition.weight if counted else len(partition.readers) for partition in partitions)
        if rows:
            share = f"{min(rows, total):,} of {total:,}" if counted else f"{rows:,}"
            say(f"{label}: {share} rows are done already.", options)
        files = sum(len(partition.readers) for partition in partitions if partition.start in done)
        unit, start = ("rows", min(rows, total)) if counted else ("files", files)
        self._bar = progress_bar(label, total, unit, options, start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self, rows: int) -> None:
        self.rows += rows
        if not self._counted:
            self._bar.set_postfix_str(f"{self.rows:,} rows", refresh=False)
        self._bar.update(rows if self._counted else 0)

    def finished(self, partition: Partition) -> None:
        self._bar.update(0 if self._counted else len(partition.readers))
