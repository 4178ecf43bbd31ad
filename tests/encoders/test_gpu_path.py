"""Whichever path a row takes, it gets the same error and nearly the same embedding."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from helpers.samples import encoded, photograph

from forte_ray.encoders import gpu_path
from forte_ray.encoders.embedding import Embedder
from forte_ray.encoders.kinds import describe
from forte_ray.encoders.pixels import FOR_GPU, to_pixels
from forte_ray.images.gpu_decoding import GpuDecoder
from forte_ray.images.plain_jpegs import SAMPLINGS

pytest.importorskip("nvidia.nvimgcodec", reason="nvImageCodec has no build for this platform")


def damaged_files():
    """Sound files, and others with a few bytes changed, in their headers or in their scans."""
    random = np.random.default_rng(0)
    for seed in range(150):
        data = bytearray(encoded(photograph(seed, (90 + seed, 80)), "JPEG", subsampling=seed % 3))
        for _ in range(seed % 3):
            data[random.integers(700 if seed % 2 else len(data))] = random.integers(256)
        yield bytes(data)


FILES = [*damaged_files(), encoded(photograph(0)), b"", None]
ROWS = pa.table({"id": list(map(str, range(len(FILES)))), "error": pa.nulls(len(FILES), pa.string())})


@pytest.fixture
def embed(checkpoints, monkeypatch):
    monkeypatch.setattr(gpu_path, "device_for", lambda gpu: torch.device("cpu"))
    specs = describe({"net": checkpoints("dinov2"), "plugin": "numpy:plugin"})
    embedder, path = Embedder(specs, precision="float32"), gpu_path.GpuPath(specs)

    def both_ways(on_gpu=True):
        left = to_pixels(ROWS, FILES, specs, gpu_samplings=SAMPLINGS)
        assert len(left) - left[FOR_GPU].null_count > 70
        found = embedder.of_parts(path.parts(left, on_gpu))
        expected = embedder(to_pixels(ROWS, FILES, specs))
        return found.select(expected.column_names), expected, path.remarks

    return both_ways


def test_the_paths_agree(embed):
    found, expected, remarks = embed()
    for name in ("id", "error", "pixel_hash"):
        assert found[name].to_pylist() == expected[name].to_pylist()
    assert len(found) - found["error"].null_count > 5 and not remarks
    ours, theirs = (np.array(table["embedding_net"].drop_null().to_pylist()) for table in (found, expected))
    assert (np.linalg.norm(ours - theirs, axis=1) < 0.02 * np.linalg.norm(theirs, axis=1)).all()


def assert_equal(found, expected):
    """Up to the network's rounding in other batches."""
    rounded = ["embedding_net", "appearance_net"]
    assert found.drop_columns(rounded).equals(expected.drop_columns(rounded))
    np.testing.assert_allclose(
        *(table[rounded[0]].drop_null().to_pylist() for table in (found, expected)), atol=1e-4
    )


def test_work_that_is_done_again_or_that_the_gpu_fails_is_just_the_cpus(embed, monkeypatch):
    assert_equal(*embed(on_gpu=False)[:2])

    def out_of_memory(*arguments):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(GpuDecoder, "_decoded", out_of_memory)
    found, expected, remarks = embed()
    assert_equal(found, expected)
    assert remarks == ["The GPU failed to decode some files, so the CPUs did: out of memory."]
