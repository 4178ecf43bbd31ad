"""Decide what a source holds, and refuse it if it lacks what the command needs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from forte_ray.columns import FOLDER, ID
from forte_ray.errors import EmptySource, InputError, note, require_count
from forte_ray.inputs.encoder_spec import MIXED
from forte_ray.inputs.gathering import Gatherer, empty
from forte_ray.inputs.listing import Listing, list_all
from forte_ray.inputs.mri.patients import check_pattern, patient_secret
from forte_ray.inputs.origin import Origin
from forte_ray.inputs.picks import Picks, picks_among
from forte_ray.inputs.sorting import Contents
from forte_ray.inputs.source import Source
from forte_ray.inputs.unread import note_left_out
from forte_ray.inputs.vectors import common_appearances, common_embeddings, common_origin, common_slices
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, PathLike, accessing

Sources = PathLike | Sequence[PathLike]


def addresses(source: Sources) -> list[Location]:
    paths = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not paths:
        raise InputError("No source is given. Give a file, a folder or a pattern.")
    return list(dict.fromkeys(map(locate, paths)))


def open_source(
    source: Sources | Sequence[Listing],
    *,
    encoders: Sequence[str] | None = None,
    prefer_images: bool = False,
    image_column: str | None = None,
    image_root: PathLike | None = None,
    kept: Sequence[str] = (),
    slices: int | None = None,
    patient_pattern: str | None = None,
) -> Source:
    """List one or more addresses and read their footers, but not their rows.

    Parquet with both images and embeddings is read as embeddings, unless it lacks one of
    ``encoders``, or images are asked for. Of embeddings, only ``encoders`` are read; None means all.
    """
    require_count("slices", slices)
    check_pattern(patient_pattern)
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    listings = [own for own in given if isinstance(own, Listing)]
    locations = [listing.location for listing in listings] or addresses(cast(Sources, given))
    picks, plain = ([], locations) if listings else picks_among(locations, kept)
    found = [own.contents for own in picks]
    for own in (own for own in picks if own.offsets):
        image_column, image_root = (
            image_column or own.ledger.image_column,
            image_root or own.ledger.image_root,
        )
    for listing in listings or list_all(plain):
        with accessing(listing.location):
            found.append(Contents.of(listing, with_sidecars=bool(set(kept) - {FOLDER, ID})))

    data = [
        footer for contents in found for footer in contents.footers if footer.image_columns or footer.encoders
    ]
    wanted: Sequence[str] = ()
    if data and data[0].encoders and not image_column:
        wanted = data[0].encoders if encoders is None else encoders
        if data[0].image_columns and (prefer_images or not set(wanted) <= set(data[0].encoders)):
            wanted = ()
    widths, specs = common_embeddings(data, wanted)
    if mixed := [name for name, spec in specs.items() if spec.precision == MIXED]:
        note(
            f"The files' embeddings by {mixed[0]} were made in different precisions, so their appearance is not used. "
            "Embed them all with one --precision."
        )

    if wanted and patient_pattern:
        raise InputError("These embeddings have their patients already. Give --patient-pattern to `embed`.")

    gathered = Gatherer(
        image_column, None if image_root is None else locate(image_root), kept, wanted, data, set(plain)
    )
    for contents in found:
        # A monitor's listings hold only what is new, and there may be nothing new at some of its addresses.
        with accessing(contents.location), suppress(*[EmptySource] * bool(listings)):
            gathered.add(contents)
    gathered.drop_repeats()
    if not gathered.items:
        raise empty(found[0])
    opened = Source(
        locations=locations,
        files=gathered.files,
        items=gathered.items,
        kept=kept,
        image_column=image_column,
        image_root=gathered.image_root,
        secret="" if wanted else patient_secret(),
        widths=widths,
        specs=specs,
        appearances=common_appearances(data, [name for name in wanted if name not in mixed]),
        made_from=common_origin(data) if wanted else _origin(picks, plain, gathered),
        picked={file: rows for own in picks for file, rows in own.offsets.items()},
        tables=[file.location for file in gathered.unnamed_tables],
        of_picks=bool(picks),
        slices=common_slices(data, slices) if wanted else slices,
        patient_pattern=patient_pattern,
        of_slices=bool(wanted) and any(footer.of_slices for footer in data),
    )
    note_left_out(gathered.left_out)
    if derived := [file for contents in found for file in contents.derived]:
        note(
            f"Left out {len(derived):,} derivative(s), mask(s), label map(s) or field map(s), such as "
            f"{derived[0].location}. To read them, give them as a source of their own."
        )
    if summaries := sum(contents.crawl_summaries for contents in found):
        note(
            f"Passed over img2dataset's tables for {summaries:,} shard(s). Downloads that failed are listed only there."
        )
    return opened


def _origin(picks: Sequence[Picks], plain: Sequence[Location], gathered: Gatherer) -> Origin | None:
    """Picked images are looked for where they lie, since the list that named them may not last."""
    if not picks:
        return None
    places = [*(place for own in picks for place in own.ledger.locations), *plain]
    return Origin(
        source=list(dict.fromkeys(place.address for place in places)),
        image_column=gathered.image_column or picks[0].ledger.image_column,
        image_root=gathered.image_root.address if gathered.image_root else picks[0].ledger.image_root,
    )
