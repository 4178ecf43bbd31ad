"""Sort the frames of a DICOM series into volumes, and read those."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from forte_ray.errors import Unreadable
from forte_ray.images.formats import MAX_DICOM_BYTES, require_voxels
from forte_ray.images.isolation import isolated
from forte_ray.sources.access import read_file
from forte_ray.sources.formats.base import Row, key_of
from forte_ray.sources.formats.image_files import InputFile, access_probes
from forte_ray.sources.mri.frames import SCANNER_COLUMNS, DicomHeader, Frames, Layer, PixelData
from forte_ray.sources.mri.slicing import Volume
from forte_ray.sources.mri.volumes import Volumes
from forte_ray.storage.paths import File

_SAME_PLACE = 0.01  # mm


class _Frame(NamedTuple):
    file: int
    number: int


class _Stack(NamedTuple):
    frames: list[_Frame]  # in order of position
    steps: np.ndarray | None
    pixels: int  # in each


@dataclass(frozen=True, kw_only=True)
class DicomSeries(Volumes):
    stacks: Sequence[_Stack]
    scanner: Row
    pixels: Sequence[PixelData | None]  # for each file
    first_decoder: int  # the first version that read it in this way
    # The files that seem to be of it and have no header, with the reason.
    broken: Sequence[tuple[InputFile, str]] = ()
    spare_slices: bool = False  # some places come more often than others

    @classmethod
    def assemble(cls, entries: Sequence[InputFile], headers: Sequence[DicomHeader], patient: str) -> Self:
        alike: dict[tuple[str, int | None], list[list[tuple[_Frame, Layer]]]] = {}
        for file, header in enumerate(headers):
            for number, layer in enumerate(header["layers"]):
                planes = alike.setdefault((layer["stack"], file if layer["alone"] else None), [])
                plane = next((plane for plane in reversed(planes) if _parallel(plane[0][1], layer)), None)
                if plane is None:
                    planes.append(plane := [])
                plane.append((_Frame(file, number), layer))
        repeats = [list(_repeats(plane)) for planes in alike.values() for plane in planes]
        stacks = list(itertools.chain(*repeats))
        stacks.sort(key=lambda stack: min(stack.frames))
        pixels = [header["pixels"] for header in headers]
        was_rejoined = len({header["series"] for header in headers}) > 1
        of_diffusion = len({layer["diffusion"] for header in headers for layer in header["layers"]}) > 1
        changed = was_rejoined or of_diffusion or any(header["padded"] for header in headers)
        by_number = any(
            stack.steps is None and len({frame.file for frame in stack.frames}) > 1 for stack in stacks
        )
        return cls(
            entries=entries,
            patient=patient,
            stacks=stacks,
            scanner=headers[0]["scanner"],
            pixels=pixels,
            spare_slices=any(len(some[-1].frames) < len(some[0].frames) for some in repeats),
            first_decoder=3 if by_number else 2 if changed else 1,
        )

    @property
    def files(self) -> list[File]:
        return [*super().files, *(entry.file for entry, _ in self.broken)]

    def units(self) -> Iterable[tuple[int, int]]:
        broken = [entry.key for entry, _ in self.broken]
        return [(key_of(key, broken), count) for key, count in super().units()]

    @property
    def weight(self) -> int:
        return sum(len(stack.frames) for stack in self.stacks)

    @property
    def columns(self) -> Mapping[str, pa.DataType]:
        return {**dict.fromkeys(SCANNER_COLUMNS, pa.string()), **super().columns}

    def stated_voxels(self) -> int:
        return sum(len(stack.frames) * stack.pixels for stack in self.stacks)

    def rows_by_volume(self) -> Iterator[list[Row]]:
        """Yield each volume's rows. A file that can't be decoded gets a row, and its volume goes on without it."""
        read = functools.lru_cache(1)(self._read)  # a multi-frame file holds one volume after another
        holds = Counter(file for stack in self.stacks for file in {frame.file for frame in stack.frames})
        for number, stack in enumerate(self.stacks):
            files = sorted({frame.file for frame in stack.frames})
            names = {f: self.entries[f].name + (f"#volume={number}" if holds[f] > 1 else "") for f in files}
            try:
                require_voxels(len(stack.frames) * stack.pixels)
                contents = {file: read(file) for file in files}
            except Unreadable as error:
                contents = dict.fromkeys(files, str(error))
            rows = self._rows(stack, contents, names)
            if number == 0:
                volume = names[files[0]]
                rows += [self.row(entry, volume, entry.name, error) for entry, error in self.broken]
            yield [self.scanner | row for row in rows]

    def _read(self, file: int) -> Frames | str:
        from forte_ray.sources.mri.dicom import read_frames

        stored = self.entries[file].file
        known = self.pixels[file]
        if known and known["start"] >= stored.size:
            known = None
        part = range(known["start"], stored.size) if known else None
        try:
            return isolated(
                read_frames, read_file(stored, access_probes(self.entries), MAX_DICOM_BYTES, part), known
            )
        except Unreadable as error:
            return str(error)

    def _rows(
        self, stack: _Stack, contents: Mapping[int, Frames | str], names: Mapping[int, str]
    ) -> list[Row]:
        name = next(iter(names.values()))
        failures = [
            self.row(self.entries[f], name, names[f], c) for f, c in contents.items() if isinstance(c, str)
        ]
        decoded = {file: content for file, content in contents.items() if isinstance(content, Frames)}
        frames = [frame for frame in stack.frames if frame.file in decoded]
        if not frames:
            return failures
        planes = [decoded[file].pixels[number] for file, number in frames]
        scales = [decoded[file].scales[number] for file, number in frames]
        if len(set(scales)) > 1 and planes[0].ndim == 2:  # otherwise only the slope's sign matters
            planes = [
                np.float32(plane * scale[0] + scale[1]) for plane, scale in zip(planes, scales, strict=True)
            ]
            scales = [(1, 0)]
        volume = Volume(
            np.moveaxis(np.stack(planes), (0, 2), (2, 0)),
            stack.steps,
            inverted=scales[0][0] < 0,
            first_decoder=self.first_decoder,
        )
        return (
            self.slice_rows(volume, name, [(self.entries[file], names[file]) for file, _ in frames])
            + failures
        )


def _parallel(one: Layer, other: Layer) -> bool:
    if one["steps"] == other["steps"]:
        return True
    return bool(one["steps"] and other["steps"] and np.allclose(one["steps"], other["steps"], atol=1e-3))


def _repeats(plane: list[tuple[_Frame, Layer]]) -> Iterator[_Stack]:
    """Yield the volumes among parallel frames. A position that comes again belongs to the next, as in a time series."""
    plane.sort(key=lambda item: item[1]["position"])
    positions = np.array([layer["position"] for _, layer in plane])
    starts = [0, *(np.flatnonzero(np.diff(positions) > _SAME_PLACE) + 1), len(plane)]
    places = [
        [frame for frame, _ in sorted(plane[start:stop], key=lambda item: (item[1]["order"], item[0]))]
        for start, stop in itertools.pairwise(starts)
    ]
    steps = None
    if sides := plane[0][1]["steps"]:
        normal = np.cross(sides[0], sides[1])
        gaps = np.diff(positions[starts[:-1]])
        steps = np.array([*sides, normal / np.linalg.norm(normal) * (np.median(gaps) if len(gaps) else 1)])
    for frames in itertools.zip_longest(*places):
        yield _Stack([frame for frame in frames if frame is not None], steps, plane[0][1]["pixels"])
