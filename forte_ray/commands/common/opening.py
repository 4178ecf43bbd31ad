"""Open a command's source, with or without a model to suit."""

import functools
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from forte_ray.columns import PIXEL_GRID
from forte_ray.detection.scorer import Scorer
from forte_ray.encoders.catalogue import parse_encoders
from forte_ray.encoders.kinds import describe
from forte_ray.errors import InputError
from forte_ray.options.base import Names
from forte_ray.options.commands import FitOptions, InspectOptions
from forte_ray.options.shared import SourceOptions
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.list_files import Listing
from forte_ray.sources.open_source import Sources, open_source, open_unscored
from forte_ray.sources.requirements import Requirement, columns_for
from forte_ray.sources.runs.id_lists import IdList
from forte_ray.sources.source import MissingColumn, Source


def open_batch(
    scorer: Scorer,
    source: Sources | Sequence[Listing],
    options: SourceOptions,
    passthrough: Sequence[str],
    only_kept: bool = False,
    guess: Collection[str] = (),
    lists: Sequence[IdList] = (),
    requirements: Sequence[Requirement] = (),
) -> tuple[Source, list[EncoderSpec]]:
    """Open a source to be read as the model's own images were. Also return the encoders that it must go through."""
    batch = open_source(
        source,
        encoders=list(scorer.space.widths),
        passthrough=list(dict.fromkeys([*passthrough, *columns_for(requirements)])),
        slices=scorer.provenance.slices,
        only_kept=only_kept,
        guess=guess,
        lists=lists,
        suits=lambda footer: scorer.would_make(footer.record),
        **options.shared_with(SourceOptions),
    )
    return replace(
        batch, decoder=scorer.decoder, requirements=requirements
    ), scorer.image_encoders() if batch.holds_images else []


def open_without_model(
    sources: Sources,
    options: FitOptions | InspectOptions,
    passthrough: Sequence[str],
    appearance: bool = True,
    only_kept: bool = False,
    guess: Collection[str] = (),
    usual_encoders: Names = "default",
) -> tuple[Source, list[EncoderSpec]]:
    """Open the source of a command that chooses its own encoders, and return those if it holds images."""
    checkpoints = parse_encoders(usual_encoders if options.encoders is None else options.encoders)
    source = open_unscored(
        sources,
        None if options.encoders is None else list(checkpoints),
        passthrough=passthrough,
        slices=options.slices,
        only_kept=only_kept,
        guess=guess,
        with_names=bool(passthrough),
        suits=functools.partial(_as_asked, options),
        **options.shared_with(SourceOptions),
    )
    return source, describe(checkpoints, appearance) if source.holds_images else []


def _as_asked(options: FitOptions | InspectOptions, footer: Footer) -> bool:
    """Return whether embeddings agree with each option that the user has given for making them."""
    if isinstance(options, InspectOptions) and PIXEL_GRID not in footer.schema.names:
        return False
    record = footer.record
    asked = {} if options.encoders is None else parse_encoders(options.encoders)
    made = {name: spec.checkpoint for name, spec in record.specs.items()}
    bit_depth = options.bit_depth if isinstance(options, FitOptions) else None
    return (
        all(made.get(name) in (checkpoint, os.path.abspath(checkpoint)) for name, checkpoint in asked.items())
        and all(options.precision in ("auto", spec.precision) for spec in record.specs.values())
        and all(bit_depth in (None, spec.bit_depth) for spec in record.specs.values())
        and (not asked or any(record.specs[name].appearance for name in asked) or asked.keys() == made.keys())
        and options.slices in (None, record.most_slices)
    )


def encoders_identity(source: Source, specs: Sequence[EncoderSpec]) -> list[str]:
    """Return what a run's identity records of the encoders that it runs, or else of its columns of embeddings."""
    return [spec.identity() for spec in specs] or list(source.widths)


@contextmanager
def asking_for_groups(models_groups: str | None) -> Iterator[None]:
    """Explain a missing column, if it is the one that the model's groups came from."""
    try:
        yield
    except MissingColumn as error:
        if error.column != models_groups:
            raise
        raise InputError(
            f"{error} The model was fitted with groups, so these rows need them too. Name their column with "
            "--group-by, or give --group-by id if the rows are independent."
        ) from None
