"""The embeddings of a finished run's rows, in the order of its scores."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from forte_ray.errors import InputError
from forte_ray.notes import collecting
from forte_ray.sources.open_source import open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.kept_embeddings import KeptEmbeddings
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun
from forte_ray.storage.run_folder import EMBEDDINGS


def embedded_rows(scores: ScoredRun) -> Rows | None:
    """Return the embeddings that a run has kept, or those that it was given, unless they have changed or gone."""
    with suppress(InputError), collecting(silent=True):
        if kept := KeptEmbeddings.of(scores, (), lambda footer: True):
            return plan_reads(open_source((kept.run / EMBEDDINGS).address))
        manifest = SourceManifest.read(scores.run)
        if manifest.of_kind("table").all():
            source = open_source([entry.file.location.address for entry in manifest])
            picked = {entry.file: np.array(entry.offsets) for entry in manifest if entry.offsets is not None}
            if not source.holds_images:
                rows = plan_reads(replace(source, picked=picked))
                return rows if SourceManifest.of(rows, {}).table.equals(manifest.table) else None
    return None
