"""What is passed on of a DICOM file."""

from typing import NamedTuple, TypedDict

import numpy as np

# The only parts of a header that a user may carry to an output.
SCANNER_COLUMNS = ("Modality", "Manufacturer", "ManufacturerModelName", "MagneticFieldStrength")


class Layer(TypedDict):
    """Where one frame lies."""

    stack: str  # differs between frames that can't be of one volume: by size, echo, kind or time
    diffusion: str  # differs between frames with other b-values or directions
    alone: bool  # no other file has a part of its volume
    steps: list[list[float]] | None  # to the next column and the next row, in the patient's mm
    position: float  # along their cross product
    order: float  # in which frames at one position were taken
    pixels: int


class PixelData(TypedDict):
    """What decoding needs of a header, so that the header is not fetched again."""

    start: int  # of the pixel data in the file
    stub: str  # in hex, a header of only the tags that describe the pixels
    scales: list[tuple[float, float]]
    tiles: int | None  # of a mosaic


class DicomHeader(TypedDict):
    patient: str | None
    anonymous: bool  # the patient stands for no more than the study
    series: str
    padded: bool  # some pixels stand for no data
    localiser: bool  # its type or its description says so
    run: str  # equal in a series that has lost its identifiers
    scanner: dict[str, str | None]
    acquisition: str  # the properties that it states
    layers: list[Layer]
    pixels: PixelData | None  # None if decoding needs the whole file


class Frames(NamedTuple):
    pixels: np.ndarray  # (frames, rows, columns) as stored, or (frames, rows, columns, 3) uint8
    scales: list[tuple[float, float]]  # each frame's slope and intercept
