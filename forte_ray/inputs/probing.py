"""What a file holds, where its name doesn't settle that."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NotRequired, TypedDict

from forte_ray.errors import Unreadable
from forte_ray.images.formats import GZIP, HEAD_BYTES, IMAGE_SUFFIXES, kind_of
from forte_ray.inputs.access import read_file
from forte_ray.inputs.mri.frames import Header
from forte_ray.inputs.mri.headers import fetch_header
from forte_ray.inputs.readers.base import value_types
from forte_ray.inputs.readers.image_files import InputFile
from forte_ray.storage.paths import File

_HEAD = range(4 * HEAD_BYTES)


class Probe(TypedDict):
    kind: str | None  # image, nifti, dicom, or other dicom. None if it is left out, or has an error.
    error: NotRequired[str]
    header: NotRequired[Header]
    types: NotRequired[dict[str, str]]  # of the wanted columns that its sidecars have


def sniff(file: File) -> str | None:
    return _kind(read_file(file, part=_HEAD))


def _kind(head: bytes) -> str | None:
    if head.startswith(GZIP):
        with suppress(zlib.error):
            inner = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(head, HEAD_BYTES)
            return "nifti" if kind_of(inner) == "nifti" else None
    return kind_of(head)


def probe(entry: InputFile, others: Sequence[File], wanted: Sequence[str], secret: str) -> Probe:
    try:
        head = None if entry.named_as(*IMAGE_SUFFIXES) else read_file(entry.file, others, part=_HEAD)
        kind = "image" if head is None else _kind(head)
        if head and kind == "dicom":
            header = fetch_header(entry.file, others, head, secret)
            return Probe(kind="dicom", header=header) if header else Probe(kind="other dicom")
    except Unreadable as error:
        return Probe(kind=None, error=str(error))
    if kind == "nifti" or (kind is None and not entry.promised):
        return Probe(kind=kind)
    return Probe(kind="image", types=value_types([entry.read_sidecars(wanted)]))  # the decoder says the rest
