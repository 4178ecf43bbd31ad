"""What every command does around its own work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from forte_ray.encoders.spec import EncoderSpec
from forte_ray.errors import note
from forte_ray.inputs.source import Source
from forte_ray.pipeline.cluster import cluster, require_shared, survey
from forte_ray.pipeline.options import Options
from forte_ray.pipeline.plan import Hardware
from forte_ray.storage.paths import LocalPath, Location
from forte_ray.storage.run_folder import FINISHED, STARTED, RunFolder


def already_done(folder: RunFolder, marker: str = FINISHED) -> bool:
    done = folder.finished(marker)
    if done:
        note(f"{folder.location} already holds this very run, so nothing was done again.")
    return done


@contextmanager
def running(
    folder: RunFolder, source: Source, specs: Sequence[EncoderSpec], options: Options, *also_read: Location
) -> Iterator[Hardware]:
    """A cluster whose machines all see the run's files, and the claim on the output folder."""
    checkpoints = [
        LocalPath(spec.checkpoint) / "config.json" for spec in specs if os.path.isabs(spec.checkpoint)
    ]
    with cluster(options), folder.writing():
        require_shared([source.files[0].location, folder.location / STARTED, *checkpoints, *also_read])
        yield survey()
