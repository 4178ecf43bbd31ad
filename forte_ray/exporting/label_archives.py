"""Labels that lie outside the archives which hold their images: in a loose table, or in an archive of their own."""

import io

import numpy as np

from forte_ray.annotations.originals import unpacked_path
from forte_ray.annotations.outcome import Outcome
from forte_ray.annotations.sorting import sort_companions
from forte_ray.columns import ID
from forte_ray.exporting.formats.archives import write_members
from forte_ray.sources.files import addresses_of
from forte_ray.sources.formats.archives import ArchiveReader, Member
from forte_ray.sources.formats.registry import reader_for
from forte_ray.sources.runs.manifest import SourceManifest
from forte_ray.sources.runs.scored_runs import Selection
from forte_ray.storage.paths import File


def archive_reader(file: File) -> ArchiveReader | None:
    kind = reader_for(file.location.name)
    return kind(file, None) if kind and issubclass(kind, ArchiveReader) else None


def members_of(manifest: SourceManifest, selection: Selection, root: str) -> tuple[list[str], np.ndarray]:
    """Return the path that each image in an archive would be unpacked to, and a mask of the exported ones."""
    is_member = np.repeat(manifest.of_kind("archive"), manifest.counts)
    ids = (name for table in selection.scores.tables() for name in table[ID].to_pylist())
    paths = [unpacked_path(name, root) for name, flag in zip(ids, is_member, strict=True) if flag]
    return paths, selection.mask()[is_member]


def filtered_archive(reader: ArchiveReader, outcome: Outcome, root: str) -> bytes | None:
    """Return an archive of labels with only those of exported images, or None if it loses nothing."""
    folder = unpacked_path(reader.file.location.address, root)
    paths = [folder + member.path for member in reader.members(False) if isinstance(member, Member)]
    result = sort_companions(outcome, addresses_of(paths).chunk(0), reader.contents)
    if result.copied.all() and not result.rewritten:
        return None
    kept = {place: result.rewritten.get(place) for place in np.flatnonzero(result.copied).tolist()}
    write_members(reader, kept, {}, draft := io.BytesIO())
    return draft.getvalue()
