"""Decide what a source holds, and refuse it if it lacks what the command needs."""

import itertools
import os
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import pyarrow as pa

from forte_ray.columns import FOLDER, ID, embedding_column
from forte_ray.errors import EmptySource, InputError, listed
from forte_ray.notes import note
from forte_ray.options.base import PathLike, Sources
from forte_ray.schema.embedding_record import common_record
from forte_ray.schema.origin import Origin
from forte_ray.sources.classify_files import ClassifiedFiles
from forte_ray.sources.embedding_files import (
    appearances_in,
    common_widths,
)
from forte_ray.sources.formats.class_names import class_names_in
from forte_ray.sources.formats.footers import Footer
from forte_ray.sources.label_columns import filing_columns, first_schema
from forte_ray.sources.list_files import Listing, list_all
from forte_ray.sources.mri.bids import descriptions_of
from forte_ray.sources.mri.patients import check_pattern
from forte_ray.sources.mri.pseudonyms import patient_secret
from forte_ray.sources.runs.id_lists import IdList
from forte_ray.sources.runs.kept_embeddings import Suits
from forte_ray.sources.runs.selection import SelectedFiles, selections_among
from forte_ray.sources.source import Source
from forte_ray.sources.source_items import ItemCollector, empty
from forte_ray.sources.unsupported import note_left_out
from forte_ray.storage.addresses import locate
from forte_ray.storage.paths import Location, accessing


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
    passthrough: Sequence[str] = (),
    slices: int | None = None,
    patient_pattern: str | None = None,
    only_kept: bool = False,
    guess: Collection[str] = (),
    with_names: bool = False,
    suits: Suits | None = None,
    lists: Sequence[IdList] = (),
) -> Source:
    """List one or more addresses and read their footers, but not their rows.

    Parquet with both images and embeddings is read as embeddings, unless it lacks one of ``encoders``, or images
    are asked for. Of embeddings, only ``encoders`` are read, and None means all. The folder of a run stands for all
    its rows, or for those with `keep` if ``only_kept``. ``suits`` says whether a run's kept embeddings may stand
    for its images. The columns in ``guess`` are carried too, if the source has them. Then, or
    ``with_names``, the names of classes are read.

    The rows of ``lists`` are added. Raises ``InputError`` if the source gives no rows.
    """
    check_pattern(patient_pattern)
    located = _locate_files(
        source, passthrough, only_kept, None if image_column or patient_pattern else suits, lists
    )
    for manifest in filter(
        None, (selection.manifest for selection in located.selections if selection.offsets)
    ):
        image_column = image_column or manifest.image_column
        image_root = image_root or manifest.image_root

    tables = located.tables()
    embedded = [] if image_column else _encoders_to_read(tables, encoders, prefer_images)
    widths = common_widths(tables, embedded)
    record = common_record({table.file.location: table.record for table in tables if embedded}, embedded)
    if embedded and patient_pattern:
        raise InputError("These embeddings have their patients already. Give --patient-pattern to `embed`.")
    root = None if image_root is None else locate(image_root)
    schema = first_schema(located.contents, image_column) if guess or with_names else pa.schema([])
    class_names = {**record.class_names, **class_names_in(schema)}
    guessed = filing_columns(schema, guess)
    passthrough = list(dict.fromkeys([*passthrough, *guessed]))
    collector = ItemCollector(image_column, root, passthrough, embedded, tables, set(located.plain))
    _collect(collector, located)
    descriptions = descriptions_of(collector.single_files())
    return Source(
        locations=located.locations,
        files=[*collector.files, *dict.fromkeys(itertools.chain(*descriptions.values()))],
        descriptions=descriptions,
        items=collector.items,
        file_counts=collector.file_counts,
        exports=[folder for contents in located.contents for folder in contents.exports],
        guessed_columns=guessed,
        class_names={name: class_names[name] for name in passthrough if name in class_names},
        passthrough=passthrough,
        image_column=image_column,
        image_root=root,
        secret="" if embedded else patient_secret(),
        widths=widths,
        record=record,
        appearances=appearances_in(tables, embedded, record),
        made_from=record.images if embedded else _origin(located.selections, located.plain, collector),
        picked={file: rows for selection in located.selections for file, rows in selection.offsets.items()},
        tables=[file.location for file in collector.unnamed_tables],
        runs=[selection.contents.location for selection in located.selections],
        same_rows_as=next((selection.same_rows_as for selection in located.selections), None),
        is_picked=any(selection.is_picked for selection in located.selections),
        slices=slices,
        patient_pattern=patient_pattern,
    )


class _Located(NamedTuple):
    locations: list[Location]  # as the user gave them
    plain: list[Location]  # those that stand for no rows of a run
    selections: list[SelectedFiles]  # from the others
    contents: list[ClassifiedFiles]  # of both
    were_listed: bool  # by the caller

    def tables(self) -> list[Footer]:
        """Return the Parquet files that hold images or embeddings."""
        footers = (footer for contents in self.contents for footer in contents.footers)
        return [footer for footer in footers if footer.image_columns or footer.encoders]


def _locate_files(
    source: Sources | Sequence[Listing],
    passthrough: Sequence[str],
    only_kept: bool,
    suits: Suits | None,
    lists: Sequence[IdList],
) -> _Located:
    given = [source] if isinstance(source, str | os.PathLike) else list(source)
    listings = [item for item in given if isinstance(item, Listing)]
    locations = [listing.location for listing in listings]
    if not locations and (given or not lists):
        locations = addresses(cast(Sources, given))
    selections, plain = (
        ([], locations) if listings else selections_among(locations, passthrough, only_kept, suits, lists)
    )
    contents = [selection.contents for selection in selections]
    for listing in listings or list_all(plain):
        with accessing(listing.location):
            contents.append(ClassifiedFiles.of(listing, with_sidecars=bool(set(passthrough) - {FOLDER, ID})))
    locations = list(dict.fromkeys([*locations, *(id_list.location for id_list in lists)]))
    return _Located(locations, plain, selections, contents, were_listed=bool(listings))


def _encoders_to_read(
    tables: Sequence[Footer], encoders: Sequence[str] | None, prefer_images: bool
) -> list[str]:
    """Return the encoders whose embeddings are read from the tables, or none if their images are."""
    if not tables or not tables[0].encoders:
        return []
    available = tables[0].encoders
    wanted = available if encoders is None else encoders
    if tables[0].image_columns and (prefer_images or not set(wanted) <= set(available)):
        return []
    # Whoever asked for embeddings that aren't there says what is wrong.
    return [name for name in wanted if name in available] or available


def _collect(collector: ItemCollector, located: _Located) -> None:
    """Add the items of each address, and warn of the files that are left out."""
    for contents in located.contents:
        try:
            with accessing(contents.location):
                collector.add(contents)
        except EmptySource:
            # A monitor's listings hold only what is new, and there may be nothing new at some of its addresses.
            if not located.were_listed:
                raise
    collector.drop_repeats()
    if not collector.items:
        raise empty(located.contents[0])

    note_left_out(collector.left_out)
    if derived := [contents.derived for contents in located.contents if contents.derived]:
        note(
            "files_skipped",
            f"Left out {sum(map(len, derived)):,} derivative(s), mask(s), label map(s) or field map(s), such as "
            f"{next(iter(derived[0])).location}. To read them, give them as a source of their own.",
        )
    if summaries := sum(contents.crawl_summaries for contents in located.contents):
        note(
            "files_skipped",
            f"Passed over img2dataset's tables for {summaries:,} shard(s). Failed downloads are listed only there.",
        )


def open_unscored(source: Sources, encoders: Sequence[str] | None, **options: Any) -> Source:
    """Open a source for a command that has no model. Embeddings must be as the command's options ask."""
    opened = open_source(source, encoders=encoders, **options)
    if opened.holds_images:
        return opened
    if missing := [name for name in encoders or () if name not in opened.widths]:
        raise InputError(
            f"{opened} has no column {embedding_column(missing[0])}. Its embeddings are by {listed(opened.widths)}."
        )
    if opened.record.of_slices and opened.slices not in (None, opened.record.most_slices):
        raise InputError(
            f"{opened} has embeddings of {opened.record.most_slices or 'all'} slices of each scan, not "
            f"{opened.slices}. Embed them with the same --slices."
        )
    return opened


def _origin(
    selections: Sequence[SelectedFiles], plain: Sequence[Location], collector: ItemCollector
) -> Origin | None:
    """Return where selected images lie, since the list that named them may not last."""
    if not (manifests := [selection.manifest for selection in selections if selection.manifest]):
        return None
    places = [*(place for manifest in manifests for place in manifest.locations), *plain]
    return Origin(
        source=list(dict.fromkeys(place.address for place in places)),
        image_column=collector.image_column or manifests[0].image_column,
        image_root=collector.image_root.address if collector.image_root else manifests[0].image_root,
    )
