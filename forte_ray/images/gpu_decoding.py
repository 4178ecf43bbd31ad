"""The GPU's path: decode plain JPEG files with the card's own decoder, and resize and measure them there.

nvImageCodec also has a decoder for CPUs, so the same code runs in tests with no GPU.
"""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from forte_ray.images import small_copies
from forte_ray.images.device_resizing import Size, canvas_groups, on_canvas, resized_on
from forte_ray.images.facts import Facts
from forte_ray.images.geometry import Geometry
from forte_ray.images.measuring import Measures, Wanted, measure

HANG_SECONDS = 60  # for one canvas, which takes a few hundredths of a second
_PARSING_THREADS = 2


class DeviceBatch(NamedTuple):
    places: np.ndarray  # of the files that were decoded, in the order of the other fields
    pixels: list[Tensor]  # (n, height, width, 3) uint8 on the device, for each geometry
    measures: Measures


class GpuDecoder:
    """A file that crashes or hangs this ends the process. So only a worker that Ray starts again may use it."""

    def __init__(self, device: torch.device) -> None:
        os.environ.setdefault("PYNVIMGCODEC_VERBOSITY", "0")
        from nvidia import nvimgcodec

        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        # The default back ends would also decode on all cores, and more slowly.
        kind = nvimgcodec.BackendKind.HW_GPU_ONLY if self._stream else nvimgcodec.BackendKind.CPU_ONLY
        self._decoder = nvimgcodec.Decoder(
            device_id=device.index if self._stream else nvimgcodec.NVIMGCODEC_DEVICE_CPU_ONLY,
            max_num_cpu_threads=_PARSING_THREADS,
            backends=[nvimgcodec.Backend(kind)],
            options=":fancy_upsampling=1",  # of colour, as Pillow does it
        )
        self._turn = threading.Lock()

    @torch.inference_mode()
    def __call__(
        self, files: Sequence[bytes], facts: Sequence[Facts], geometries: Sequence[Geometry], wanted: Wanted
    ) -> DeviceBatch:
        """Decode stripped files. Those that the decoder refuses are left out."""
        geometries = [*geometries, small_copies.GEOMETRY]
        sizes = [about.size for about in facts]
        least_side = max(max(geometry.crop) for geometry in geometries)
        places: list[int] = []
        on_canvases = []
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            for group in canvas_groups(sizes, least_side):
                with self._turn, _ending_if_hung():
                    decoded, canvas = self._decoded(files, sizes, group)
                    if canvas is not None:
                        own_sizes = [sizes[place] for place in decoded]
                        on_canvases.append(
                            [resized_on(canvas, own_sizes, geometry) for geometry in geometries]
                        )
                        places += decoded
                    del canvas  # or two would be held at once
            if not places:
                return DeviceBatch(np.empty(0, np.int64), [], {})
            *crops, copies = map(torch.cat, zip(*on_canvases, strict=True))
            measures = measure(copies, None, [facts[place] for place in places], wanted)
            self._wait()  # since the encoders work on another stream
        return DeviceBatch(np.array(places), [crop.permute(0, 2, 3, 1) for crop in crops], measures)

    def _decoded(
        self, files: Sequence[bytes], sizes: Sequence[Size], group: list[int]
    ) -> tuple[list[int], Tensor | None]:
        """Return the places of those of a group's files that the decoder takes, and their canvas."""
        stream = self._stream.cuda_stream if self._stream else 0
        images = self._decoder.decode([files[place] for place in group], cuda_stream=stream)
        pictures = {
            place: picture
            for place, image in zip(group, images, strict=True)
            if image is not None and (picture := self._as_tensor(image)).shape == (*sizes[place][::-1], 3)
        }
        canvas = on_canvas(list(pictures.values())) if pictures else None
        # The hardware ignores the order of a stream, and its next pictures may get the memory of these.
        self._wait()
        return list(pictures), canvas

    def _as_tensor(self, image: Any) -> Tensor:
        if self._stream:
            return torch.from_dlpack(image.to_dlpack(self._stream.cuda_stream))
        return torch.from_numpy(np.asarray(image))

    def _wait(self) -> None:
        if self._stream:
            self._stream.synchronize()

    def end_if_spoiled(self) -> None:
        """End the process if a fault has left the GPU of no use to it. Only a new process can use it again."""
        try:
            self._wait()
        except RuntimeError:
            os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def _ending_if_hung() -> Iterator[None]:
    """The signal ends the process, even from a call that never gives Python its turn."""
    signal.alarm(HANG_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
