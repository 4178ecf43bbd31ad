"""MGH, NRRD, .hdr with .img, and fastMRI's HDF5, each through its own library. Files are opened isolated."""

import bz2
import gzip
import io
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from forte_ray.errors import Unreadable
from forte_ray.images.formats import LIMITS, Oversize, require_volume
from forte_ray.images.isolation import isolated
from forte_ray.sources.access import parsing, unzipped
from forte_ray.sources.formats.base import Row
from forte_ray.sources.mri.nifti import affine_of, in_millimetres, oriented, unit_of
from forte_ray.sources.mri.pseudonyms import pseudonym
from forte_ray.sources.mri.slicing import Volume
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.storage.paths import File

_FASTMRI = ("reconstruction_rss", "reconstruction_esc", "kspace")
_NRRD_PACKING: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_SPATIAL_KINDS = ("domain", "space", "???", "none")  # the last two stand for an axis of unknown kind
_COLOUR_KINDS = ("rgb-color", "rgba-color", "3-color", "4-color")
_NRRD_UNITS = {"m": 1000.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "microns": 0.001}  # in mm
_TO_RAS = {  # by NRRD's names for a space
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1)),
}


def _each(voxels: np.ndarray, affine: np.ndarray | None, spacings: Any) -> list[Volume]:
    """Return a volume for each time point, which the axes beyond the third count."""
    series = voxels.reshape((*(*voxels.shape, 1, 1)[:3], -1), order="F")
    return [oriented(volume, affine, (*spacings, 1, 1)[:3]) for volume in np.moveaxis(series, 3, 0)]


def _mgh(file: File) -> list[Volume]:
    from nibabel.freesurfer.mghformat import MGHHeader, header_dtype

    with parsing(file, "the MGH file is cut short or damaged", whole=True) as raw:
        stream = unzipped(raw)
        header = MGHHeader(stream.read(header_dtype.itemsize))
        require_volume(header.get_data_shape(), header.get_data_dtype().itemsize)
        return _each(header.data_from_fileobj(stream), header.get_affine(), header.get_zooms())


def _pair(file: File) -> list[Volume]:
    import nibabel

    with parsing(file, "the .hdr file is damaged") as stream:
        head = stream.read(nibabel.AnalyzeHeader.sizeof_hdr)
        header = (nibabel.nifti1.Nifti1PairHeader if head[344:347] == b"ni1" else nibabel.AnalyzeHeader)(head)
        require_volume(header.get_data_shape(), header.get_data_dtype().itemsize)
    stem = file.location.address.rpartition(".")[0]
    beside = (file.location.at(f"{stem}.{suffix}").file() for suffix in ("img", "IMG", "img.gz"))
    if not (voxels := next((candidate for candidate in beside if candidate and candidate.size), None)):
        raise Unreadable("the .hdr file has no .img beside it")
    with parsing(voxels, "the .img file is cut short or damaged", whole=True) as raw:
        stream = unzipped(raw) if voxels.location.name.endswith(".gz") else raw
        volumes = _each(header.data_from_fileobj(stream), affine_of(header), header.get_zooms())
        return [in_millimetres(volume, unit_of(header)) for volume in volumes]


def _nrrd(file: File) -> list[Volume]:
    import nrrd

    with parsing(file, "the NRRD file is cut short or damaged", whole=True) as stream:
        header = nrrd.read_header(stream)
        if {"data file", "datafile"} & header.keys():
            raise Unreadable("the NRRD header has its voxels in another file: save both as one .nrrd")
        kind = nrrd.reader._determine_datatype(header)
        require_volume(header["sizes"], kind.itemsize)
        if unpack := _NRRD_PACKING.get(header["encoding"]):  # pynrrd would unpack all that is there
            size = math.prod(map(int, header["sizes"])) * kind.itemsize
            data = unpack(stream).read(size + 1)
            header["encoding"] = "raw"
        else:
            data = stream.read()
        volumes = _nrrd_volumes(nrrd.read_data(header, io.BytesIO(data)), header)
        units = [unit for unit in header.get("space units", header.get("units", [])) if unit in _NRRD_UNITS]
        return [in_millimetres(volume, _NRRD_UNITS[units[0]] if units else 1) for volume in volumes]


def _nrrd_volumes(voxels: np.ndarray, header: Mapping[str, Any]) -> list[Volume]:
    """Lay out NRRD's axes by their directions and kinds. Each is one of space, of colour, or of further volumes."""
    kinds = [kind.lower() for kind in header.get("kinds", ["domain"] * voxels.ndim)]
    directions = np.array(header.get("space directions", np.empty((0, 3))), float)
    spatial = np.flatnonzero(np.isfinite(directions).all(axis=1))
    affine = None
    if len(spatial) == 3:
        signs = _TO_RAS.get(header.get("space", "").lower())
        affine = None if signs is None else (directions[spatial] * signs).T
        spacings = np.linalg.norm(directions[spatial], axis=1)
        is_new = False
    else:
        spatial = np.flatnonzero([kind in _SPATIAL_KINDS for kind in kinds])[:3]
        spacings = np.array(header.get("spacings", np.ones(voxels.ndim)))[spatial]
        is_new = spatial.tolist() != list(range(min(3, voxels.ndim)))
    voxels = np.moveaxis(voxels, spatial, range(len(spatial)))
    voxels = np.expand_dims(voxels, tuple(range(len(spatial), 3)))
    if voxels.dtype == np.uint8 and voxels.ndim == 4 and any(kind in _COLOUR_KINDS for kind in kinds):
        return [replace(oriented(voxels[..., :3], affine, (*spacings, 1, 1)[:3]), first_decoder=3)]
    volumes = _each(voxels, affine, spacings)
    return [replace(volume, first_decoder=3) for volume in volumes] if is_new else volumes


def _dataset(content: Any, name: str) -> Any:
    """Return a dataset, or None unless it lies in this very file. HDF5 can point at any other."""
    import h5py

    dataset = content[name] if isinstance(content.get(name, getlink=True), h5py.HardLink) else None
    return (
        dataset
        if isinstance(dataset, h5py.Dataset) and not (dataset.external or dataset.is_virtual)
        else None
    )


def _voxels_in(content: Any) -> Any:
    datasets = (_dataset(content, name) for name in _FASTMRI)
    return next((data for data in datasets if data is not None and data.ndim in (3, 4)), None)


def fastmri_about(file: File, secret: str) -> tuple[str | None, str | None] | None:
    """Return the patient's pseudonym and the contrast, or None for any other HDF5 file."""
    import h5py

    with parsing(file, "the HDF5 file is damaged") as stream, h5py.File(stream) as content:
        if _voxels_in(content) is None:
            return None
        who, contrast = (
            np.asarray(content.attrs.get(key, "")).astype(str).item() for key in ("patient_id", "acquisition")
        )
        return pseudonym(who, secret) if who else None, contrast or None


def _fastmri(file: File) -> list[Volume]:
    """Read the slices as they are stored. Without a reconstruction, the coils' root sum of squares is made from
    k-space.
    """
    import h5py

    with parsing(file, "the HDF5 file is damaged", whole=True) as stream, h5py.File(stream) as content:
        data = _voxels_in(content)
        sizes = _reconstruction_sizes(content)
        require_volume((*data.shape[:-3:-1], math.prod(data.shape[:-2])), data.dtype.itemsize)
        if data.name != "/kspace":
            planes = data[()]
        else:
            planes = np.stack([_from_kspace(lines.reshape(-1, *lines.shape[-2:])) for lines in data])
            for axis, edge in zip((1, 2), sizes[0] if sizes else (), strict=False):
                start = max(planes.shape[axis] - int(edge), 0) // 2
                planes = planes[(slice(None),) * axis + (slice(start, start + int(edge)),)]
        down, across, through = sizes[1] / sizes[0] if sizes else (1, 1, 1)
        return _each(planes.T, None, (across, down, through))


def _from_kspace(coils: np.ndarray) -> np.ndarray:
    return np.linalg.norm(np.fft.fftshift(np.fft.ifft2(coils), axes=(1, 2)), axis=0)


def _reconstruction_sizes(content: Any) -> list[np.ndarray]:
    """Return the matrix and the field of view in mm from the ISMRMRD header, or nothing if there is none."""
    with suppress(TypeError, ValueError, ElementTree.ParseError):
        root = ElementTree.fromstring(_dataset(content, "ismrmrd_header")[()])
        return [
            np.array(
                [float(root.findtext(f".//{{*}}reconSpace/{{*}}{kind}/{{*}}{axis}", "")) for axis in "xyz"]
            )
            for kind in ("matrixSize", "fieldOfView_mm")
        ]
    return []


READERS: dict[str, Callable[[File], list[Volume]]] = {
    "mgh": _mgh,
    "pair": _pair,
    "nrrd": _nrrd,
    "hdf5": _fastmri,
}


def _stated_voxels(kind: str, file: File) -> int:
    """Return the header's count of voxels. With none allowed, a reader stops at the header and says how many there
    are.
    """
    LIMITS.set(LIMITS.get()._replace(voxels=-1))
    try:
        READERS[kind](file)
    except Oversize as error:
        return error.voxels
    return 0


@dataclass(frozen=True, kw_only=True)
class VolumeFile(Volumes):
    kind: str  # of ``READERS``

    def stated_voxels(self) -> int:
        with suppress(Unreadable):
            return isolated(_stated_voxels, self.kind, self.entries[0].file)
        return 0

    def rows_by_volume(self) -> Iterator[list[Row]]:
        (entry,) = self.entries
        try:
            volumes = isolated(READERS[self.kind], entry.file)
        except Unreadable as error:
            volumes = []
            yield [self.row(entry, entry.name, entry.name, str(error))]
        for number, volume in enumerate(volumes):
            name = f"{entry.name}#volume={number}" if len(volumes) > 1 else entry.name
            yield self.slice_rows(volume, name, [(entry, name)] * volume.voxels.shape[2])
