"""The embeddings that `audit` and `inspect` keep. A later command reads them in place of the run's images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from forte_ray.columns import ID
from forte_ray.errors import Unreadable
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.runs.scored_runs import ScoredRun, record_in
from forte_ray.sources.source import SAME_ROWS_AS
from forte_ray.storage.addresses import locate
from forte_ray.storage.parts import parts_in
from forte_ray.storage.paths import File, Location, thread_map
from forte_ray.storage.run_folder import EMBEDDINGS

Suits = Callable[[Footer], bool]  # whether embeddings are those that a command would make itself


class KeptEmbeddings(NamedTuple):
    run: Location  # the one that made them, which may be earlier than the one that was asked about
    footers: list[Footer]

    @classmethod
    def of(cls, scores: ScoredRun, passthrough: Sequence[str], suits: Suits) -> Self | None:
        """Return the embeddings of a run's rows, or None unless they are whole, suit, and have the wanted columns."""
        earlier = record_in(scores.run).get("source", {}).get(SAME_ROWS_AS)
        run = locate(earlier) if earlier else scores.run
        try:
            footers = thread_map(Footer.read, parts_in(run / EMBEDDINGS).values())
        except Unreadable:
            return None
        if sum(footer.rows for footer in footers) != len(scores):
            return None
        has_columns = set(passthrough) <= {ID, *footers[0].schema.names}
        return cls(run, footers) if has_columns and suits(footers[0]) else None

    def offsets(self, mask: np.ndarray) -> dict[File, np.ndarray]:
        """Return the places in each file of the rows that a mask of all the run's rows selects."""
        masks = np.split(mask, np.cumsum([footer.rows for footer in self.footers])[:-1])
        return {
            footer.file: np.flatnonzero(part)
            for footer, part in zip(self.footers, masks, strict=True)
            if part.any()
        }
