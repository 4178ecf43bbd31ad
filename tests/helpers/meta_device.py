"""Run a device's code with no device. Tensors on torch's meta device have shapes and no values."""

from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _OneDevice(TorchDispatchMode):
    """As on a GPU, no operation but a copy may take tensors from two devices."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.ndim}
        assert len(devices) < 2 or function is torch.ops.aten.copy_.default, f"{function} got {devices}"
        return function(*arguments, **options or {})


@contextmanager
def on_meta_device():
    """Yield the device. What is fetched from it is all ones."""
    with (
        _OneDevice(),
        mock.patch.object(torch.Tensor, "cpu", lambda self: torch.ones(self.shape, dtype=self.dtype)),
    ):
        yield torch.device("meta")
