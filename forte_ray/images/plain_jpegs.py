"""The plain JPEG files: baseline, in one scan, grey or YCbCr, stored upright, and with nothing amiss in their markers.

Only these go to a GPU's decoder. Its pixels may be off by one level, so their exact hash is of their bytes. Those are
first stripped of all metadata, so that a copy with other tags is still an exact one, and a GPU sees only what was
checked here.
"""

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash
from PIL.JpegImagePlugin import JpegImageFile

from forte_ray.images.decoding import is_stored_upright
from forte_ray.images.facts import Facts
from forte_ray.images.headers import Header
from forte_ray.images.salvage import JPEG

_BASELINE, _HUFFMAN, _QUANTIZATION, _RESTART_INTERVAL, _SCAN = 0xC0, 0xC4, 0xDB, 0xDD, 0xDA
_END, _ADOBE, _COMMENT = 0xD9, 0xEE, 0xFE
_FIRST_RESTART = 0xD0  # of eight, which follow each other in turn
_NEEDED = {_BASELINE, _HUFFMAN, _QUANTIZATION, _SCAN}
_METADATA = {*range(0xE0, 0xF0), _COMMENT}
_ADOBE_YCBCR = b"\x01"
_WHOLE_SPECTRUM = b"\x00\x3f\x00"  # how a baseline scan's header ends
# By the id and the horizontal and vertical sampling of each component.
_SAMPLINGS = {
    ((1, 1, 1),): "grey",
    ((1, 1, 1), (2, 1, 1), (3, 1, 1)): "4:4:4",
    ((1, 2, 1), (2, 1, 1), (3, 1, 1)): "4:2:2",
    ((1, 2, 2), (2, 1, 1), (3, 1, 1)): "4:2:0",
}
SAMPLINGS = tuple(_SAMPLINGS.values())


class PlainJpeg(NamedTuple):
    stripped: bytes  # a JPEG file with the same pixels
    sampling: str  # one of SAMPLINGS
    width: int
    height: int
    quality: int | None
    file_bytes: int

    @property
    def facts(self) -> Facts:
        size = self.width, self.height
        return Facts(size, size, self.file_bytes, Header(*size, "JPEG", self.quality))

    def at_full_length(self) -> bytes:
        """Return a file of which the CPU makes just what it would make of the original."""
        return self.stripped.ljust(self.file_bytes, b"\0")

    def exact_hash(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.stripped)


def plain_jpeg(data: object) -> PlainJpeg | None:
    """Return a file as a plain JPEG, or None if it is anything else. This decodes nothing."""
    if not isinstance(data, bytes) or not data.startswith(JPEG):
        return None
    with suppress(Exception):  # whatever is amiss, decoding it in the usual way will tell
        segments, start = _segments(data)
        opened = JpegImageFile(io.BytesIO(data))
        sampling = _SAMPLINGS[tuple(component[:3] for component in opened.layer)]
        stop = _end_of_scan(data, start)
        if stop and _is_baseline(segments, opened) and is_stored_upright(opened):
            kept = [segment for segment in segments if segment[1] not in _METADATA]
            stripped = b"".join([JPEG, *kept, memoryview(data)[start:stop]])
            return PlainJpeg(stripped, sampling, *opened.size, Header.of(opened).jpeg_quality, len(data))
    return None


def _segments(data: bytes) -> tuple[list[bytes], int]:
    """Return the segments up to the first scan's header, and where its compressed data starts."""
    segments: list[bytes] = []
    start = len(JPEG)
    while not segments or segments[-1][1] != _SCAN:
        length = int.from_bytes(data[start + 2 : start + 4])
        if data[start] != 0xFF or length < 2:
            raise ValueError("a segment is out of place")
        segments.append(data[start : start + 2 + length])
        start += 2 + length
    return segments, start


def _is_baseline(segments: list[bytes], opened: JpegImageFile) -> bool:
    """Return whether the segments describe one baseline scan of all components, in the usual colours."""
    markers = [segment[1] for segment in segments]
    has_just_the_tables = {*markers} - _METADATA - {_RESTART_INTERVAL} == _NEEDED and markers.count(
        _BASELINE
    ) == 1
    scan = segments[-1]
    scans_all = scan[4] == len(opened.layer) and scan.endswith(_WHOLE_SPECTRUM)
    is_quantized = all(component[3] in opened.quantization for component in opened.layer)
    transforms = {segment[15:16] for segment in segments if segment[1] == _ADOBE}
    has_usual_colours = opened.mode == "L" or transforms <= {_ADOBE_YCBCR}
    return has_just_the_tables and scans_all and is_quantized and has_usual_colours


def _end_of_scan(data: bytes, start: int) -> int | None:
    """Return where the picture ends, if only restarts in their right order come before its end marker."""
    scan = np.frombuffer(data, np.uint8, offset=start)
    escapes = np.flatnonzero(scan[:-1] == 0xFF) + 1
    places = escapes[scan[escapes] != 0]  # a zero follows each 0xFF that is no marker
    out_of_turn = places[scan[places] != _FIRST_RESTART + np.arange(len(places)) % 8]
    if len(out_of_turn) and scan[out_of_turn[0]] == _END:
        return start + int(out_of_turn[0]) + 1
    return None
