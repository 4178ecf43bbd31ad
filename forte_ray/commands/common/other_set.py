"""The set that `inspect --against` compares with: open it, and embed it as the inspected one is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from forte_ray.columns import PATIENT, PIXEL_GRID
from forte_ray.commands.common.embedding import embeddings_of
from forte_ray.engine.runs import Run
from forte_ray.errors import DeadEnd, InputError, listed
from forte_ray.images.formats import DECODER_VERSION
from forte_ray.options.base import Sources
from forte_ray.options.commands import InspectOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.mri.pseudonyms import has_secret
from forte_ray.sources.open_source import open_source
from forte_ray.sources.rows import Rows
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import ScoredRun
from forte_ray.sources.source import Source

AGAINST = "against"  # the folder of its embeddings, in the run's work


def open_other(options: InspectOptions, encoder: str | None = None) -> Source:
    """Open the other set. A run stands for its kept embeddings if they have grids, and ``encoder`` if that is given."""
    assert options.against is not None

    def suits(footer: Footer) -> bool:
        return (
            PIXEL_GRID in footer.schema.names
            and encoder in (None, *footer.encoders)
            and not footer.record.of_slices
        )

    def opened(places: Sources) -> Source:
        return open_source(places, slices=options.slices, suits=suits)

    other = opened(options.against)
    if other.holds_images and other.runs and any(ScoredRun.open(run).volumes for run in other.runs):
        # A run names its patients with a secret of its own, so its scans are read from where they lie.
        other = opened([place.address for run in other.runs for place in SourceManifest.read(run).locations])
    if other.holds_images and options.patient_pattern:
        other = replace(other, patient_pattern=options.patient_pattern)
    return replace(other, with_grids=True)


def encoders_of(other: Source) -> list[str] | str:
    """Return the encoders to use if the user names none: those of the other set, if it is embedded already."""
    return [f"{name}={spec.checkpoint}" for name, spec in other.record.specs.items()] or "default"


def shared_encoder(source: Source, specs: Mapping[str, EncoderSpec], other: Source) -> str:
    """Return the encoder by which the two sets are compared. ``specs`` are those that are known for the source."""
    if other.holds_images:
        if not specs:
            raise InputError(
                f"{source} holds embeddings with no record of their encoder, so the images of --against can't be "
                "embedded like them. Give --against embeddings that were made in the same way."
            )
        return next(iter(specs))
    widths = source.widths or {name: spec.width for name, spec in specs.items()}
    for name, width in widths.items():
        known = name in specs and name in other.record.specs
        if other.widths.get(name) == width and not (known and _differ(specs[name], other.record.specs[name])):
            return name
    raise InputError(
        f"The two sets are embedded differently: the source by {listed(widths)}, and --against by "
        f"{listed(other.widths)}. Give the same --encoders, or give --against the images."
    )


def _differ(one: EncoderSpec, other: EncoderSpec) -> bool:
    """Rounding and bit depth are of no account, since embeddings only propose the pairs."""
    made_alike = (one.revision, one.preprocessing, one.pooling) == (
        other.revision,
        other.preprocessing,
        other.pooling,
    )
    return not (made_alike and one.hashes_like(other))


def comparable_with(other: Source, specs: Sequence[EncoderSpec]) -> list[EncoderSpec]:
    """Return the specs that hash and crop images as the other set's were, if it is embedded already."""
    made = other.record.specs
    decoder = min((spec.decoder for spec in made.values()), default=DECODER_VERSION)
    steps = {(spec.name, spec.revision): spec.preprocessing for spec in made.values()}
    return [
        replace(
            spec, decoder=decoder, preprocessing=steps.get((spec.name, spec.revision), spec.preprocessing)
        )
        for spec in specs
    ]


def embed_other(run: Run, other: Source, like: Source, encoder: str, secret: str) -> tuple[Run, Rows]:
    """Return a run over the other set, and its embeddings. ``like`` holds those of the inspected set."""
    specs = []
    if other.holds_images:
        specs = [like.record.specs[encoder].content_only()]
    other_run = run.beside(other, specs)
    return other_run, embeddings_of(other_run, secret, run.folder.work / AGAINST)


def require_comparable_patients(run: Run) -> None:
    """Refuse embeddings whose patients an earlier run has named with its own secret, since no name would match."""
    rows = run.rows
    if rows.of_slices and not rows.source.holds_images:
        patients = (table[PATIENT].to_pylist() for table in rows.take(np.arange(1)))
        if any(map(has_secret, next(patients))):
            raise DeadEnd(
                f"The patients of {rows.source} have the pseudonyms of an earlier run, which can't be compared with "
                "others. Give the scans, or what `embed` has made of them."
            )
