"""Fetch only as much of a DICOM file as its header needs, stepping over large private tags."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from forte_ray.errors import Unreadable
from forte_ray.images.formats import GZIP, MAX_DICOM_BYTES, require_size
from forte_ray.images.isolation import isolated
from forte_ray.sources.access import read_file
from forte_ray.sources.mri.frames import DicomHeader
from forte_ray.storage.paths import File

_BLOCK = 2048
_SHORT_TRIPS = 3  # after these, each asks for twice as much


class _Sparse(io.RawIOBase):
    def __init__(self, size: int, blocks: Mapping[int, bytes]) -> None:
        self._size = size
        self._blocks = blocks
        self._position = 0
        self.wanted: range | None = None  # the first read that went beyond the blocks

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._size if size < 0 else min(self._position + size, self._size)
        data = b""
        while self._position < stop:
            start = max(start for start in self._blocks if start <= self._position)
            if not (more := self._blocks[start][self._position - start : stop - start]):
                self.wanted = self.wanted or range(self._position, stop)
                raise OSError
            data += more
            self._position += len(more)
        return data


def _parse(size: int, blocks: Mapping[int, bytes], secret: str) -> Any:
    """Return the header, or the range of bytes that parsing it needs next."""
    from forte_ray.sources.mri.dicom import read_header

    stream = _Sparse(size, blocks)
    try:
        header = read_header(stream, secret)
    except Unreadable:
        if not stream.wanted:
            raise
    return stream.wanted or header


def fetch_header(file: File, others: Sequence[File], head: bytes, secret: str) -> DicomHeader | None:
    """Return a file's header, or None for an object that holds no image. ``head`` is the file's first bytes."""
    require_size(file.size, MAX_DICOM_BYTES)
    if head.startswith(GZIP):
        from forte_ray.sources.mri.dicom import read_zipped_header

        return isolated(read_zipped_header, read_file(file, others, MAX_DICOM_BYTES), secret)
    blocks = {0: head}
    size = file.size
    while isinstance(outcome := isolated(_parse, size, blocks, secret), range):
        ahead = _BLOCK << max(0, len(blocks) - _SHORT_TRIPS)
        part = range(outcome.start, min(max(outcome.stop, outcome.start + ahead), size))
        blocks[part.start] = read_file(file, others, MAX_DICOM_BYTES, part)
        if len(blocks[part.start]) < len(part):  # it has shrunk since it was listed
            size = part.start + len(blocks[part.start])
    return outcome
