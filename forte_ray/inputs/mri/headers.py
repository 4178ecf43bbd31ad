"""Fetch only as much of a DICOM file as its header needs, stepping over large private tags."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from forte_ray.errors import Unreadable
from forte_ray.images.formats import GZIP, MAX_DICOM_BYTES, require_size
from forte_ray.images.isolation import isolated
from forte_ray.inputs.access import read_file
from forte_ray.inputs.mri.frames import Header
from forte_ray.storage.paths import File

_BLOCK = 2048
_SHORT_TRIPS = 3  # after these, each asks for twice as much


class _Sparse(io.RawIOBase):
    def __init__(self, size: int, blocks: Mapping[int, bytes]) -> None:
        self._size, self._blocks, self._position = size, blocks, 0
        self.wanted: range | None = None  # the first read that went beyond the blocks

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop, data = self._size if size < 0 else min(self._position + size, self._size), b""
        while self._position < stop:
            start = max(start for start in self._blocks if start <= self._position)
            if not (more := self._blocks[start][self._position - start : stop - start]):
                self.wanted = self.wanted or range(self._position, stop)
                raise OSError
            data += more
            self._position += len(more)
        return data


def _parse(size: int, blocks: Mapping[int, bytes], secret: str) -> Any:
    from forte_ray.inputs.mri.dicom import read_header

    stream = _Sparse(size, blocks)
    try:
        header = read_header(stream, secret)
    except Unreadable:
        if not stream.wanted:
            raise
    return stream.wanted or header


def fetch_header(file: File, others: Sequence[File], head: bytes, secret: str) -> Header | None:
    """``head`` is the file's first bytes. None for an object that holds no image."""
    require_size(file.size, MAX_DICOM_BYTES)
    if head.startswith(GZIP):
        from forte_ray.inputs.mri.dicom import read_zipped_header

        return isolated(read_zipped_header, read_file(file, others, MAX_DICOM_BYTES), secret)
    blocks, size = {0: head}, file.size
    while isinstance(found := isolated(_parse, size, blocks, secret), range):
        ahead = _BLOCK << max(0, len(blocks) - _SHORT_TRIPS)
        part = range(found.start, min(max(found.stop, found.start + ahead), size))
        blocks[part.start] = read_file(file, others, MAX_DICOM_BYTES, part)
        if len(blocks[part.start]) < len(part):  # it has shrunk since it was listed
            size = part.start + len(blocks[part.start])
    return found
