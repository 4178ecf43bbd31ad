"""Read a model's trusted images again, wherever they were, for its view of patches."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from forte_ray.engine.runs import Run
from forte_ray.engine.stages import Stage
from forte_ray.errors import EmptySource
from forte_ray.executor import Declared
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.origin import Origin
from forte_ray.sources.formats.base import key_of
from forte_ray.sources.named_rows import NamedRows
from forte_ray.sources.origins import images_still_at


@dataclass(frozen=True)
class TrustedImages:
    run: Run
    origins: Sequence[Origin]  # of the images that are not the run's own source
    slices: int | None  # the most that each scan gives

    def __call__(
        self, ids: Collection[str], spec: EncoderSpec, step: Declared, label: str
    ) -> pa.Table | None:
        """See ``ReadAgain``."""
        places = [self.run.rows] if self.run.source.holds_images else []
        places += images_still_at(self.origins, self.slices, spec.decoder)
        shared = self.run.session.workers.share(ids)
        purpose = key_of(sorted(ids), spec)
        tables = []
        for number, rows in enumerate(places, 1):
            run = self.run.beside(rows.source, [spec])
            named = replace(rows, readers=[NamedRows(reader, shared, purpose) for reader in rows.readers])
            stage = Stage(
                run, label if number == 1 else f"{label}{number}", named, step, plan=run.plan(), alone=True
            )
            with suppress(EmptySource):
                tables.append(stage.gather())
        return pa.concat_tables(tables) if tables else None
