"""What an audit needs of whoever holds the batch. No call brings the whole batch to one process."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

Step = Callable[[pa.Table], pa.Table]
Arrays = dict[str, np.ndarray]


class Summable(Protocol):
    def __add__(self, other: Self) -> Self: ...


Sum = TypeVar("Sum", bound=Summable)
Other = TypeVar("Other", bound=Summable)


class Both(NamedTuple, Generic[Sum, Other]):
    """Two sums from one pass."""

    first: Sum
    second: Other

    def __add__(self, other: Any) -> Self:
        return type(self)(self.first + other.first, self.second + other.second)


class Tables(Protocol):
    """Rows in one or more tables, any of which may be empty."""

    def regroup(self, step: Step, key: str) -> "Tables":
        """Apply ``step`` to each table, then bring rows together that are equal in the int64 column ``key``."""

    def total(self, step: Callable[[pa.Table], Sum]) -> Sum:
        """Apply ``step`` to each table, and add up the results."""


class Shelf(Protocol):
    """Small tables by number, which any process can leave or fetch."""

    def __setitem__(self, number: int, table: pa.Table) -> None: ...

    def __getitem__(self, number: int) -> pa.Table: ...


class Batch(Protocol):
    """Rows of embeddings that can be read many times."""

    def store(self, step: Step, label: str) -> Tables:
        """Apply ``step`` to all rows, in blocks. It keeps ROW, ID and ERROR."""

    def take(self, rows: np.ndarray, label: str) -> pa.Table:
        """A few rows, by their ascending numbers."""

    def shelf(self, label: str) -> Shelf:
        """It lasts as long as the audit."""

    def once(self, make: Callable[[], Arrays], label: str) -> Arrays:
        """What ``make`` gave the first time. Another machine's rounding must not change it half way."""
