"""The steps of an export that need no cluster: the list, each task's share, and the files about a whole set."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from forte_ray.columns import VOLUME
from forte_ray.errors import InputError, Unreadable
from forte_ray.exporting.copying import placed, write_copy
from forte_ray.exporting.side_tables import exported_metadata, exported_participants
from forte_ray.notes import note
from forte_ray.sources.classify_files import ABOUT_A_DATASET, ABOUT_BIDS
from forte_ray.sources.files import Files, addresses_of
from forte_ray.sources.formats.registry import DATA_SUFFIXES
from forte_ray.sources.formats.sidecars import SIDECAR_SUFFIXES
from forte_ray.sources.id_lists import write_list
from forte_ray.sources.list_files import list_files
from forte_ray.sources.manifest import SourceManifest
from forte_ray.sources.scored_runs import Selection
from forte_ray.sources.source_items import METADATA, is_metadata
from forte_ray.storage.paths import Location, accessing

_JOB_FILES = 2048
_JOB_ROWS = 100_000
_JOB_BYTES = 256 << 20
_SIDE_SUFFIXES = 8  # the commonest in the source
_METADATA = rf"/{METADATA.pattern}$"


def export_list(selection: Selection, out: Location) -> dict[str, int]:
    """Write the selected rows as a list, in which a scan is one row. It is made on this machine's disk, a part at a
    time.
    """
    scans = [selection.among_scans()] if selection.scores.volumes else []
    rows = (
        table.filter(mask & table[VOLUME].is_null().to_numpy() if scans else mask)
        for table, mask in selection.tables(None)
    )
    with tempfile.TemporaryFile() as draft:
        count = write_list(itertools.chain(scans, rows), selection.scores.run, draft)
        with accessing(out):
            if not (there := out.file()):
                out.write(draft)
            elif there.size != draft.tell() or draft.seek(0) or out.read() != draft.read():
                raise InputError(
                    f"{out} is there already, and holds something else. Give a new name, or delete it."
                )
    return {"rows": count - sum(map(len, scans)), "scans": sum(map(len, scans))}


def stretches_of(manifest: SourceManifest) -> Iterator[tuple[SourceManifest, int, int]]:
    """Yield each task's share of a manifest, with the numbers of its first row and of the one after its last."""
    load = 1 / _JOB_FILES + manifest.counts / _JOB_ROWS + manifest.table["size"].to_numpy() / _JOB_BYTES
    cuts = np.flatnonzero(np.diff(np.floor(np.cumsum(load) - load), prepend=-1))
    starts = np.append(0, np.cumsum(manifest.counts))
    for first, last in itertools.pairwise([*cuts, len(manifest)]):
        if starts[first] < starts[last]:
            yield manifest[first:last], int(starts[first]), int(starts[last])


def files_without_rows(manifest: SourceManifest) -> Iterator[Files]:
    """Yield the files in the source that gave no row."""
    named = pc.is_in(
        addresses_of(location.address for location in manifest.locations), manifest.addresses()
    ).to_numpy()
    for place in itertools.compress(manifest.locations, ~named):
        with suppress(InputError), accessing(place):
            files = list_files(place).files
            yield files.where(~files.within(manifest.addresses()))


def side_suffixes(others: Sequence[Files], manifest: SourceManifest) -> list[str]:
    """Return the suffixes that an image's side files may have."""
    counts = Counter[str]()
    for files in others:
        suffixes = pc.extract_regex(
            files.where(~files.ending_in(DATA_SUFFIXES)).table["name"], r"\.(?P<suffix>[A-Za-z0-9]+)$"
        )
        for pair in pc.value_counts(pc.struct_field(suffixes, "suffix").drop_null()).to_pylist():
            counts[pair["values"].decode()] += pair["counts"]
    # A file that was named by itself, by a pattern or by a list has a folder that wasn't listed.
    unlisted = manifest.root().rstrip("/") not in {place.address for place in manifest.locations}
    return sorted({*dict(counts.most_common(_SIDE_SUFFIXES)), *SIDECAR_SUFFIXES * unlisted})


def copy_descriptions(files: Files, out: Location, root: str, of_scans: bool) -> None:
    """Export the files that describe a whole set."""
    about_the_set = files.matching(ABOUT_BIDS.pattern if of_scans else f"/{ABOUT_A_DATASET}$")
    for file in files.where(about_the_set | files.matching(_METADATA, ignore_case=True)):
        target = placed(out, root, file.location)
        try:
            if is_metadata(file):
                content = exported_metadata(file, target)
            elif file.location.name == "participants.tsv":
                content = exported_participants(file, target)
            else:
                content = file.location.read()
            if content is not None:
                write_copy(out, root, file.location, content)
        except (InputError, Unreadable) as error:
            note("metadata_not_exported", f"{file.location} is not exported: {error}")


def warn_of_unscored(others: Sequence[Files]) -> None:
    """Warn if some of the files that gave no row could have."""
    for files in others:
        for file in files.where(
            files.ending_in(DATA_SUFFIXES) & ~files.matching(_METADATA, ignore_case=True)
        ):
            note(
                "unscored_files",
                f"The source has files that the run didn't score, such as {file.location}. They are not exported.",
            )
            return
