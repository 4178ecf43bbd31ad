"""Join the small tables of several requests for one step, and part them again."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, TypeVar

import pyarrow as pa

Model = TypeVar("Model", bound=Hashable)


def rows_in(calls: Sequence[tuple[Any, pa.Table]]) -> int:
    return sum(len(table) for _, table in calls)


async def by_model(
    calls: Sequence[tuple[Model, pa.Table]], step: Callable[[Model, pa.Table], Awaitable[pa.Table]]
) -> list[pa.Table]:
    """Run ``step``, which gives a row for each row, once for each model. During a rollout, a batch may have two."""
    results = {}
    for model in dict.fromkeys(model for model, _ in calls):
        tables = {place: table for place, (wanted, table) in enumerate(calls) if wanted == model}
        joined = await step(model, pa.concat_tables(tables.values()))
        for place, table in tables.items():
            results[place], joined = joined[: len(table)], joined[len(table) :]
    return [results[place] for place in range(len(calls))]
