"""Find out what a file holds, where its name doesn't settle that."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NotRequired, TypedDict

from forte_ray.columns import CONTRAST, PROPERTIES
from forte_ray.errors import Unreadable
from forte_ray.extras import require_extra
from forte_ray.images.formats import GZIP, HEAD_BYTES, IMAGE_SUFFIXES, VOLUME_KINDS, file_kind
from forte_ray.images.isolation import isolated
from forte_ray.sources.access import read_file
from forte_ray.sources.formats.base import value_types
from forte_ray.sources.formats.image_files import InputFile
from forte_ray.sources.mri.frames import DicomHeader
from forte_ray.sources.mri.headers import fetch_header
from forte_ray.sources.mri.layouts import described
from forte_ray.sources.mri.nifti import is_cifti
from forte_ray.sources.mri.other_formats import fastmri_about
from forte_ray.storage.paths import File

_HEAD = range(4 * HEAD_BYTES)


class Probe(TypedDict):
    """What a look into one file has shown."""

    kind: str | None  # image, one of VOLUME_KINDS, or no image. None if it is left out, or has an error.
    error: NotRequired[str]
    header: NotRequired[DicomHeader]
    patient: NotRequired[str | None]  # of a scan that is not DICOM
    about: NotRequired[dict[str, str | None]]  # a scan's columns
    types: NotRequired[dict[str, str]]  # of the wanted columns that its sidecars have


def sniff(file: File) -> str | None:
    """Return the kind of a file from its first bytes, or None."""
    return kind_in(read_file(file, part=_HEAD))


def _inner(head: bytes) -> bytes:
    with suppress(zlib.error):
        return zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(head, HEAD_BYTES)
    return head


def kind_in(head: bytes) -> str | None:
    kind = file_kind(_inner(head))
    return None if head.startswith(GZIP) and kind not in ("nifti", "dicom", "mgh") else kind


def probe(
    entry: InputFile, others: Sequence[File], wanted: Sequence[str], secret: str, shared: Sequence[File]
) -> Probe:
    """Look into a file, and read its header if it is a scan.

    ``wanted`` are the user's columns, and ``shared`` the files of a BIDS set that apply to this one.
    """
    try:
        head = None if entry.named_as(*IMAGE_SUFFIXES) else read_file(entry.file, others, part=_HEAD)
        kind = "image" if head is None else kind_in(head)
        if head and kind in VOLUME_KINDS and (scan := _scan(entry, others, head, wanted, secret, shared)):
            return scan
    except Unreadable as error:
        return Probe(kind=None, error=str(error))
    if kind in (None, "hdf5") and not entry.promised:
        return Probe(kind=None)
    return Probe(kind="image", types=value_types([entry.read_sidecars(wanted)]))  # the decoder says the rest


def _scan(
    entry: InputFile,
    others: Sequence[File],
    head: bytes,
    wanted: Sequence[str],
    secret: str,
    shared: Sequence[File],
) -> Probe | None:
    """Read a scan's header. Return None for an HDF5 file that is not fastMRI's."""
    require_extra("mri")
    kind = kind_in(head)
    about = described(entry.file, entry.name, str(kind), wanted, shared)
    if kind == "dicom":
        header = fetch_header(entry.file, others, head, secret)
        if not header:
            return Probe(kind="no image")
        return Probe(kind=kind, header=header, about=about | {PROPERTIES: header["acquisition"]})
    if kind == "hdf5":
        stated = isolated(fastmri_about, entry.file, secret)
        return stated and Probe(kind=kind, patient=stated[0], about=about | {CONTRAST: stated[1]})
    return Probe(kind="no image") if is_cifti(_inner(head)) else Probe(kind=kind, about=about)
