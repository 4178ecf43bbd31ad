"""What an output file's footer says of where its rows came from. That is all that a rerun has to read."""

import base64
import json
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from forte_ray.storage.parts import WriteStats, as_parquet
from forte_ray.storage.paths import Location

FOOTER_KEY = "forte_ray_rows"


@dataclass(frozen=True)
class PartRecord:
    """The source rows that one output file holds."""

    partition: int  # its key
    parts: int  # how many files the partition has. 0 in a chunk that still has to be joined with others
    stats: WriteStats
    runs: np.ndarray  # (n, 2): a row's key, and how many rows follow on from it
    ends: dict[int, int]  # by first key, the counts of files whose rows only reading could tell

    @classmethod
    def parse(cls, text: bytes) -> Self:
        content = json.loads(text)
        runs = np.frombuffer(base64.b64decode(content["runs"]), "<i8").reshape(-1, 2)
        return cls(
            content["partition"],
            content["parts"],
            WriteStats(**content["stats"]),
            runs,
            dict(content["ends"]),
        )

    def write(self, table: pa.Table, file: Location) -> None:
        runs = base64.b64encode(self.runs.astype("<i8").tobytes()).decode()
        content = vars(self) | {"stats": asdict(self.stats), "runs": runs, "ends": sorted(self.ends.items())}
        file.write(as_parquet(table, {FOOTER_KEY: json.dumps(content)}))


def runs_of(keys: np.ndarray) -> np.ndarray:
    """Return the runs of consecutive keys as an (n, 2) array of first keys and lengths."""
    starts = np.flatnonzero(np.append(True, np.diff(keys) != 1))
    return np.column_stack([keys[starts], np.diff(starts, append=len(keys))])
