"""NIfTI-1 and NIfTI-2 files, read one 3-D volume at a time."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from forte_ray.errors import Unreadable
from forte_ray.images.formats import (
    HEAD_BYTES,
    LIMITS,
    file_kind,
    require_slices,
    require_volume,
    require_voxels,
)
from forte_ray.sources.access import parsing, unzipped
from forte_ray.sources.formats.base import Row
from forte_ray.sources.mri.slicing import Volume
from forte_ray.sources.mri.volumes import Volumes

_READ_BYTES = 16 << 20
_UNITS = {1: 1000.0, 3: 0.001}  # in mm, by their codes: a metre and a micron
_CIFTI_INTENTS = range(3000, 3100)


@dataclass(frozen=True, kw_only=True)
class NiftiFile(Volumes):
    def stated_voxels(self) -> int:
        with suppress(Unreadable), parsing(self.entries[0].file, "") as raw:
            return math.prod(_header(unzipped(raw)).get_data_shape())
        return 0

    def rows_by_volume(self) -> Iterator[list[Row]]:
        """Yield each volume's rows. Where the file breaks off, one row stands for all that is lost."""
        (entry,) = self.entries
        name = entry.name
        try:
            with parsing(entry.file, "the NIfTI file is cut short or damaged", whole=True) as raw:
                stream = unzipped(raw)
                header = _header(stream)
                require_voxels(math.prod(header.get_data_shape()), LIMITS.get().nifti_voxels)
                require_slices(header.get_data_shape())
                count = math.prod(header.get_data_shape()[3:])
                for number in range(count):
                    name = f"{entry.name}#volume={number}" if count > 1 else entry.name
                    volume = _volume(stream, header, number)
                    if number == count - 1:
                        stream.read(1)  # at its end, gzip compares the checksum
                    yield self.slice_rows(volume, name, [(entry, name)] * volume.voxels.shape[2])
        except Unreadable as error:
            yield [self.row(entry, name, name, str(error))]


def _header(stream: IO[bytes]) -> Any:
    """Read the header without its extensions, which may hold a whole DICOM header."""
    import nibabel

    head = stream.read(HEAD_BYTES)
    if file_kind(head) != "nifti":
        raise Unreadable("not a NIfTI file" if head else "the file is empty")
    kind = nibabel.Nifti2Header if head[4:7] == b"n+2" else nibabel.Nifti1Header
    header = kind(head[: kind.sizeof_hdr], check=False)
    if min(header.get_data_shape(), default=0) < 1:
        raise ValueError("it has no voxels")
    # As nifti1.h and nibabel read them: a qfac of 0 is 1, and a spacing has no sign.
    header["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, *np.abs(header["pixdim"][1:4])
    return header


def _volume(stream: IO[bytes], header: Any, number: int) -> Volume:
    shape = (*header.get_data_shape(), 1, 1)[:3]
    kind = header.get_data_dtype()
    require_volume(shape, kind.itemsize)
    size = math.prod(shape) * kind.itemsize
    data = bytearray()
    stream.seek(max(header.get_data_offset(), header.single_vox_offset) + number * size)
    while len(data) < size:  # step by step, since the header may promise far more than is there
        data += (more := stream.read(min(size - len(data), _READ_BYTES)))
        if not more:
            raise EOFError("its voxels end early")
    voxels = np.frombuffer(data, kind).reshape(shape, order="F")
    if kind.names:
        voxels = np.stack([voxels[channel] for channel in "RGB"], axis=-1)
    slope = header.get_slope_inter()[0] or 1
    volume = oriented(voxels, affine_of(header), header["pixdim"][1:4], inverted=slope < 0)
    return in_millimetres(volume, unit_of(header))


def unit_of(header: Any) -> float:
    """Return the header's unit of length, in mm. One that states none is taken to mean mm."""
    return _UNITS.get(int(header["xyzt_units"]) & 7, 1) if "xyzt_units" in header else 1


def in_millimetres(volume: Volume, unit: float) -> Volume:
    """Convert a volume's lengths from a unit of so many mm."""
    if unit == 1:
        return volume
    steps, spacings = (
        None if lengths is None else lengths * unit for lengths in (volume.steps, volume.spacings)
    )
    return replace(volume, steps=steps, spacings=spacings, first_decoder=3)


def affine_of(header: Any) -> np.ndarray | None:
    """Return the affine, or None if the header gives no orientation, as Analyze's never does."""
    stated = "sform_code" in header and (header["sform_code"] or header["qform_code"])
    return header.get_best_affine() if stated else None


def oriented(voxels: np.ndarray, affine: np.ndarray | None, spacings: Any, inverted: bool = False) -> Volume:
    """Return the voxels as a ``Volume``. ``affine`` counts to the right, the front and the head."""
    steps = np.zeros((3, 3)) if affine is None else affine[:3, :3].T * [-1, -1, 1]
    usable = np.isfinite(steps).all() and np.linalg.matrix_rank(steps) == 3
    voxels = np.abs(voxels) if voxels.dtype.kind == "c" else voxels
    return Volume(
        voxels, steps if usable else None, inverted, np.array(spacings, float), 2 if affine is None else 1
    )


def is_cifti(head: bytes) -> bool:
    """Return whether this is a CIFTI file, which has values on a surface and no image."""
    import nibabel

    size = nibabel.Nifti2Header.sizeof_hdr
    if head[4:7] != b"n+2" or len(head) < size:
        return False
    return int(nibabel.Nifti2Header(head[:size], check=False)["intent_code"]) in _CIFTI_INTENTS
