"""Read one DICOM file's header and pixels. This runs isolated, and lets out no text that might name a person."""

import gzip
import hashlib
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut

from forte_ray.errors import Unreadable
from forte_ray.images.formats import (
    GZIP,
    MAX_DICOM_BYTES,
    require_pixels,
    require_size,
    require_volume,
    require_voxels,
)
from forte_ray.sources.mri.acquisition import FIELDS, acquisition
from forte_ray.sources.mri.frames import SCANNER_COLUMNS, DicomHeader, Frames, Layer, PixelData
from forte_ray.sources.mri.pseudonyms import pseudonym

_PIXEL_TAGS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel"),
    *("PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation"),
    *("ExtendedOffsetTable", "ExtendedOffsetTableLengths"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit"),
)
# All that `read_header` looks at. Other tags are stepped over, and their bytes are not fetched.
_HEADER_TAGS = (
    *SCANNER_COLUMNS,
    *FIELDS,
    *("SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber", "InstanceNumber"),
    *("PatientID", "PatientName", "PatientBirthDate", "ImageType", "FrameType", "SeriesDescription"),
    *(*_PIXEL_TAGS, "RescaleSlope", "RescaleIntercept"),
    *("ImageOrientationPatient", "ImagePositionPatient", "PixelSpacing", "EchoNumbers", "EffectiveEchoTime"),
    *("TemporalPositionIndex", "TemporalPositionIdentifier"),
    *("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"),
    *("DiffusionBValue", "DiffusionGradientOrientation"),
)
_PRIVATE_B_VALUES = {"siemens": 0x0019100C, "philips": 0x20011003}
_LOCALISER = re.compile(r"locali[sz]er|scout|(3|three).?plane? ?loc", re.IGNORECASE)
_WITH_PIXELS = ("Image", "Volume", "ParametricMap")  # in the names of such kinds of object


@contextmanager
def _fault(text: str) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:  # pydicom's messages quote the header
        raise Unreadable(f"{text} ({type(error).__name__})") from None


def read_header(stream: Any, secret: str) -> DicomHeader | None:
    """Return the header, or None for an object that holds no image, such as a report or a DICOMDIR."""
    with _fault("the DICOM header is damaged"):
        tags: list[Any] = [*_HEADER_TAGS, *_PRIVATE_B_VALUES.values()]
        file = pydicom.dcmread(stream, force=True, stop_before_pixels=True, specific_tags=tags)
        if _is_mosaic(file):  # its tiling is in private tags
            stream.seek(0)
            file = pydicom.dcmread(stream, force=True, stop_before_pixels=True)
        kind = uid.UID(file.get("SOPClassUID") or file.file_meta.get("MediaStorageSOPClassUID") or "")
        if kind.keyword and not any(word in kind.keyword for word in _WITH_PIXELS):
            return None
        if "BitsAllocated" not in file:
            if kind and not kind.keyword and "SeriesInstanceUID" in file:  # a maker's private kind of object
                return None
            raise Unreadable("the DICOM header is damaged (it describes no pixels)")
        require_pixels(file.Columns, file.Rows)
        require_volume(
            (file.Columns, file.Rows, _frame_count(file)),
            file.BitsAllocated // 8 * (file.get("SamplesPerPixel") or 1),
        )
        who = str(file.get("PatientID") or "").strip()
        who = who or f"{file.get('PatientName') or ''}{file.get('PatientBirthDate') or ''}".strip("^ ")
        anonymous = not who
        who = who or str(file.get("StudyInstanceUID") or "")
        return DicomHeader(
            patient=pseudonym(who, secret) if who else None,
            anonymous=anonymous,
            padded=bool(file.get("PixelPaddingValue")),
            localiser="LOCALIZER" in (file.get("ImageType") or [])
            or bool(_LOCALISER.search(str(file.get("SeriesDescription") or ""))),
            run=_digest(file.get("SeriesNumber")),
            series=_digest(file.get("SeriesInstanceUID"), file.get("SeriesNumber")),
            scanner={name: str(file.get(name) or "") or None for name in SCANNER_COLUMNS},
            acquisition=acquisition("dicom", _stated(file)),
            layers=_mosaic(file)
            if _is_mosaic(file)
            else [_layer(file, i) for i in range(_frame_count(file))],
            pixels=_pixels(file, stream.tell()),
        )


def read_zipped_header(data: bytes, secret: str) -> DicomHeader | None:
    header = read_header(io.BytesIO(_unzipped(data)), secret)
    return header and header | {"pixels": None}


def _unzipped(data: bytes) -> bytes:
    if not data.startswith(GZIP):
        return data
    with _fault("the zipped DICOM file is cut short or damaged"), gzip.open(io.BytesIO(data)) as stream:
        whole = bytearray()
        while more := stream.read(1 << 24):
            whole += more
            require_size(len(whole), MAX_DICOM_BYTES)
        return bytes(whole)


def _pixels(file: Any, start: int) -> PixelData | None:
    with suppress(Exception):  # `read_frames` then meets the same fault, and names it
        syntax = file.file_meta.TransferSyntaxUID
        as_declared = file.original_encoding == (syntax.is_implicit_VR, syntax.is_little_endian)
        if as_declared and not syntax.is_deflated and file.PhotometricInterpretation != "PALETTE COLOR":
            stub = pydicom.Dataset({file[name].tag: file[name] for name in _PIXEL_TAGS if name in file})
            stub.file_meta = pydicom.dataset.FileMetaDataset()
            stub.file_meta.TransferSyntaxUID = syntax
            pydicom.dcmwrite(buffer := io.BytesIO(), stub)
            return PixelData(
                start=start,
                stub=buffer.getvalue().hex(),
                scales=[_scale(file, frame) for frame in range(_frame_count(file))],
                tiles=_tiles(file)[0] if _is_mosaic(file) else None,
            )
    return None


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _frame_count(file: Any) -> int:
    count = int(file.get("NumberOfFrames") or 1)
    if not 0 < count <= 1 << 20:
        raise ValueError
    return count


def _stated(file: Any) -> dict[str, Any]:
    """Return the values of FIELDS. Enhanced MR has some in its functional groups, of which the first frame's count."""
    in_groups = {
        "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
        "FlipAngle": ("MRTimingAndRelatedParametersSequence", "FlipAngle"),
        "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
        "InversionTime": ("MRModifierSequence", "InversionTimes"),
    }
    values = {name: file.get(name) for name in FIELDS}
    return values | {
        name: _of_frame(file, 0, *place) for name, place in in_groups.items() if values[name] is None
    }


def _of_frame(file: Any, frame: int, group: str, keyword: str) -> Any:
    """Return a frame's value. Multi-frame files keep one for each frame, or one for all, or where single frames do."""
    for name, item in (("PerFrameFunctionalGroupsSequence", frame), ("SharedFunctionalGroupsSequence", 0)):
        groups = file.get(name) or []
        if item < len(groups) and (sequence := groups[item].get(group)) and keyword in sequence[0]:
            return sequence[0].get(keyword)
    return file.get(keyword)


def _numbers(values: Any, count: int) -> list[float] | None:
    try:
        numbers = [float(value) for value in values]
    except (TypeError, ValueError):
        return None
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None


def _layer(file: Any, frame: int) -> Layer:
    def get(group: str, keyword: str) -> Any:
        return _of_frame(file, frame, f"{group}Sequence", keyword)

    axes = _numbers(get("PlaneOrientation", "ImageOrientationPatient"), 6)
    corner = _numbers(get("PlanePosition", "ImagePositionPatient"), 3)
    spacing = _numbers(get("PixelMeasures", "PixelSpacing"), 2)
    down, across = spacing if spacing and min(spacing) > 0 else (1, 1)
    maker = str(file.get("Manufacturer")).lower()
    diffusion = _digest(
        str(get("MRDiffusion", "DiffusionBValue")),
        np.round(_numbers(file.get("DiffusionGradientOrientation"), 3) or [], 2).tolist(),
        [file[tag].value for name, tag in _PRIVATE_B_VALUES.items() if name in maker and tag in file],
    )
    stack = _digest(
        (file.Rows, file.Columns, file.get("SamplesPerPixel"), file.get("PhotometricInterpretation")),
        list(get("MRImageFrameType", "FrameType") or file.get("ImageType") or []),
        str(get("MREcho", "EffectiveEchoTime") or file.get("EchoNumbers")),
        str(get("FrameContent", "TemporalPositionIndex") or file.get("TemporalPositionIdentifier")),
        diffusion,
    )
    order = (_numbers([file.get("InstanceNumber")], 1) or [0])[0]
    normal = np.cross(axes[:3], axes[3:]) if axes else np.zeros(3)
    layer = Layer(
        stack=stack,
        diffusion=diffusion,
        alone=True,
        steps=None,
        position=frame,
        order=order,
        pixels=file.Rows * file.Columns,
    )
    if not axes or not corner or np.linalg.norm(normal) < 0.5:
        return layer if _frame_count(file) > 1 else layer | {"alone": False, "position": order}
    steps = [np.multiply(axes[:3], across).tolist(), np.multiply(axes[3:], down).tolist()]
    return layer | {"alone": False, "steps": steps, "position": float(normal @ corner)}


def _is_mosaic(file: Any) -> bool:
    return "MOSAIC" in (file.get("ImageType") or []) and _frame_count(file) == 1


def _tiles(file: Any) -> tuple[int, Any]:
    """Return the number of slices that Siemens has tiled in one frame, and the way that they are stacked."""
    from nibabel.nicom import csareader

    private = csareader.get_csa_header(file)
    count = csareader.get_n_mosaic(private) if private else None
    if not count and (element := file.get((0x0019, 0x100A))):
        count = int.from_bytes(element.value, "little") if element.VR == "UN" else int(element.value)
    if not count or not 0 < count <= min(file.Rows, file.Columns) ** 2:
        raise Unreadable("the Siemens mosaic has lost the private tags that say how it is tiled")
    return count, csareader.get_slice_normal(private) if private else None


def _mosaic(file: Any) -> list[Layer]:
    (count, normal) = _tiles(file)
    whole = _layer(file, 0)
    step = abs(float(file.get("SpacingBetweenSlices") or file.get("SliceThickness") or 1))
    if normal is not None and whole["steps"] and np.cross(whole["steps"][0], whole["steps"][1]) @ normal < 0:
        step = -step
    return [
        whole | {"alone": True, "position": tile * step, "pixels": whole["pixels"] // count}
        for tile in range(count)
    ]


def read_frames(data: bytes, known: PixelData | None = None) -> Frames:
    """Decode a file's frames. ``data`` is the whole file, or starts where ``known`` says."""
    with _fault("the DICOM header is damaged"):
        content = bytes.fromhex(known["stub"]) + data if known else _unzipped(data)
        file = pydicom.dcmread(io.BytesIO(content), force=True)
        if "TransferSyntaxUID" not in file.file_meta:
            implicit, little = file.original_encoding
            explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
            file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
        syntax = file.file_meta.TransferSyntaxUID
    syntax_name = syntax.name if syntax.keyword else "a private syntax"
    with _fault(f"the DICOM pixels can't be decoded from {syntax_name}"):
        pixels = _decoded(file, syntax)
        if known:
            scales = [(slope, intercept) for slope, intercept in known["scales"]]
            tiles = known["tiles"]
        else:
            scales = [_scale(file, frame) for frame in range(len(pixels))]
            tiles = _tiles(file)[0] if _is_mosaic(file) else None
        return Frames(_untiled(pixels[0], tiles), scales * tiles) if tiles else Frames(pixels, scales)


def _decoded(file: Any, syntax: uid.UID) -> np.ndarray:
    """Return (frames, rows, columns) values with NaN for padding, or (frames, rows, columns, 3) uint8 colours."""
    count = _frame_count(file)
    require_voxels(file.Columns * file.Rows * count)
    bits = file.get("BitsStored") or 8
    is_deep_jpeg = syntax == uid.JPEGExtended12Bit and bits > 8
    pixels = _twelve_bit_jpeg(file, count) if is_deep_jpeg else file.pixel_array
    has_palette = file.PhotometricInterpretation == "PALETTE COLOR"
    if has_palette:
        pixels = apply_color_lut(pixels, file)[..., :3]
        bits = 16 if pixels.max() > 255 else 8
    channels = (3,) if has_palette or file.SamplesPerPixel == 3 else ()
    pixels = pixels.reshape(-1, file.Rows, file.Columns, *channels)[:count]
    if len(pixels) < count:
        raise EOFError
    if channels:
        return (pixels >> max(bits - 8, 0)).astype(np.uint8)
    if padding := file.get("PixelPaddingValue"):  # 0 is a scan's usual background, and counts
        low, high = sorted([padding, file.get("PixelPaddingRangeLimit", padding)])
        return np.where((low <= pixels) & (pixels <= high), np.float32("nan"), pixels)
    return pixels


def _untiled(mosaic: np.ndarray, tiles: int) -> np.ndarray:
    side = math.isqrt(tiles - 1) + 1
    rows, columns = mosaic.shape[0] // side, mosaic.shape[1] // side
    grid = mosaic[: side * rows, : side * columns].reshape(side, rows, side, columns)
    return grid.swapaxes(1, 2).reshape(-1, rows, columns)[:tiles]


def _twelve_bit_jpeg(file: Any, count: int) -> np.ndarray:
    """Decode 12-bit JPEG. pydicom's own plugins for it are copyleft, or built without it."""
    from imagecodecs import jpeg8_decode

    channels = (3,) if file.SamplesPerPixel == 3 else ()
    pixels = np.empty((count, file.Rows, file.Columns, *channels), np.uint16)
    for plane, frame in zip(pixels, generate_frames(file.PixelData, number_of_frames=count), strict=True):
        jpeg8_decode(frame, out=plane)
    return pixels


def _scale(file: Any, frame: int) -> tuple[float, float]:
    """Return the slope and the intercept that make higher values brighter."""
    sign = -1 if file.PhotometricInterpretation == "MONOCHROME1" else 1
    slope, intercept = (
        _of_frame(file, frame, "PixelValueTransformationSequence", f"Rescale{part}")
        for part in ("Slope", "Intercept")
    )
    return sign * float(slope or 1), sign * float(intercept or 0)
