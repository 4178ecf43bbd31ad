import errno

import numba.core.caching

from forte_ray.encoders.int8.kernels import kernel


def doubled(number):
    return 2 * number


def test_a_kernel_runs_though_its_cache_cannot_be_saved(tmp_path, monkeypatch):
    tried = []

    def save(*arguments):
        tried.append(True)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "save", save)
    assert (kernel(doubled)(4), tried) == (8, [True])
