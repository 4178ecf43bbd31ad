"""The kinds of file that are read, how they are told apart, and how large they may be."""

import math
import re
from collections.abc import Sequence
from contextvars import ContextVar
from typing import NamedTuple

from forte_ray.errors import TooLarge, Unreadable

MAX_IMAGE_BYTES = 1 << 30
MAX_DICOM_BYTES = 4 << 30
MAX_SLICE_PIXELS = 1 << 26
MAX_SLICES = 1 << 18  # of all a file's volumes


class Limits(NamedTuple):
    """The limits on what decoding may take. A server sets tighter ones."""

    pixels: int = 250_000_000
    voxels: int = 1 << 29  # in one volume, and in one DICOM file
    nifti_voxels: float = math.inf  # in all of a file's volumes
    upload_voxels: float = math.inf  # in all of a request's scans
    rows: float = math.inf
    seconds: int = 300  # for one file
    memory: int | None = None  # of the decoding process, in bytes


LIMITS = ContextVar("limits", default=Limits())  # noqa: B039

# Raise this when some file gets other pixels or another exact hash. For a model of an earlier version, refuse the
# files whose pixels have changed, and go on making its hashes.
DECODER_VERSION = 4
LAST_NEW_IMAGE_PIXELS, LAST_NEW_SCAN_PIXELS = 2, 3  # the versions that last changed them
FIRST_TO_HASH_FILES = (
    4  # from this version on, a plain JPEG's exact hash is of its bytes, and not of its pixels
)
OLDER_DECODER = "the model was fitted when such files were decoded to other pixels: fit it again"

# A name like these promises an image, so the file gets a row whatever it turns out to hold.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".gif", ".tif", ".tiff", ".bmp", ".avif"),
    *(".heic", ".heif", ".hif", ".pbm", ".pgm", ".ppm", ".jp2"),
)
VOLUME_SUFFIXES = (".dcm", ".dicom", ".ima", ".dcm.gz", ".nii", ".nii.gz", ".mgz", ".mgh", ".nrrd", ".nhdr")
VOLUME_KINDS = ("dicom", "nifti", "pair", "mgh", "nrrd", "hdf5")
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
LIST_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_LINES_SUFFIXES)

TOO_LITTLE_MEMORY = "there is too little memory to decode the image"
NOT_FETCHED = "the file's content has not been fetched: run `datalad get` or `git annex get`"
HEAD_BYTES = 1024
GZIP = b"\x1f\x8b"

_SIGNATURES = {
    "dicom": rb".{128}DICM",  # first, since its first 128 bytes may pose as a TIFF
    "heif": rb"....ftyp(?!.{0,24}avi[fs])(he[iv][cxms]|m[is]f1)",
    "image": (
        rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0\0\0\0|....ftyp.{0,24}avi[fs]"
        rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|P[456]\s+[#\d]"
    ),
    "nifti": rb".{344}n\+1\0|....n\+2\0",
    "pair": rb"\x5c\x01\0\0|\0\0\x01\x5c",  # the .hdr of Analyze or NIfTI
    "mgh": rb"\0\0\0\x01(\0\0..){4}\0\0\0[\0\x01\x03\x04\x0a]",
    "nrrd": rb"NRRD000\d",
    "hdf5": rb"\x89HDF\r\n",
    "bare dicom": rb"\x02\0[\x00-\x16]\0[A-Z]{2}|\x08\0[\x00-\x20]\0([A-Z]{2}|.\0\0\0)",  # older files have no marker
}
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}


def file_kind(head: bytes) -> str | None:
    """Return ``image``, ``heif``, one of ``VOLUME_KINDS`` or None, from the first ``HEAD_BYTES`` of a file."""
    for kind, pattern in _PATTERNS.items():
        if pattern.match(head):
            return kind.removeprefix("bare ")
    return None


def require_content(head: bytes) -> None:
    """Refuse the few lines that a clone of a repository holds in place of a large file."""
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise Unreadable("the file is only a Git LFS pointer: run `git lfs pull`")
    if head.startswith(b"/annex/objects/"):
        raise Unreadable(NOT_FETCHED)


def require_size(size: int, limit: int = MAX_IMAGE_BYTES, what: str = "the file") -> None:
    if size > limit:
        raise Unreadable(f"{what} is larger than the limit of {limit >> 30} GiB")


def require_pixels(width: int, height: int) -> None:
    if width * height > LIMITS.get().pixels:
        raise too_many_pixels()


def too_many_pixels() -> Unreadable:
    return Unreadable(f"the image is larger than the limit of {LIMITS.get().pixels / 10**6:g} million pixels")


class Oversize(Unreadable):
    voxels = 0


def require_voxels(count: int, limit: float | None = None) -> None:
    if count > (limit := limit or LIMITS.get().voxels):
        error = Oversize(f"the volume is larger than the limit of {limit:,} voxels")
        error.voxels = count
        raise error


def require_volume(shape: Sequence[int], itemsize: int) -> None:
    """Refuse a volume that is too large to hold, by its header. Axes after the third are time points."""
    shape = [int(edge) for edge in shape]
    require_voxels(math.prod(shape))
    require_size(math.prod(shape) * itemsize, what="the unpacked volume")
    require_slices(shape)


def require_slices(shape: Sequence[int]) -> None:
    if math.prod(sorted(shape[:3])[-2:]) > MAX_SLICE_PIXELS:
        raise Unreadable(f"a slice is larger than the limit of {MAX_SLICE_PIXELS:,} pixels")
    most = min(MAX_SLICES, 2 * LIMITS.get().rows)  # the empty ones give no row
    if math.prod(shape[2:]) > most or max(shape, default=0) > MAX_SLICES:
        raise Unreadable(f"the file has more slices than the limit of {most:,}")


def require_rows(count: int) -> None:
    if count > LIMITS.get().rows:
        raise TooLarge(f"There are more images and slices than the limit of {LIMITS.get().rows:,}.")
