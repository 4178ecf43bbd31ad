"""Get a checkpoint's files onto this machine, at a known revision."""

import functools
import hashlib
import os
from pathlib import Path
from typing import Any

from forte_ray.encoders.catalogue import CHECKPOINTS, PRESETS
from forte_ray.errors import InputError, first_line, listed

_CONFIGS = ["config.json", "preprocessor_config.json", "processor_config.json"]
_WEIGHTS = [  # in order of preference
    ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"],
    ["pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"],
]


def parse_checkpoint(checkpoint: str) -> tuple[str, str | None]:
    """Return an absolute folder, or else an id on the model hub and the revision that follows its ``@``."""
    folder = os.path.abspath(os.path.expanduser(checkpoint))
    if os.path.isdir(folder) or checkpoint.startswith(("/", ".", "~")):
        return folder, None
    if "/" not in checkpoint:
        raise InputError(
            f"There is no encoder called {checkpoint}. Give a preset ({listed(PRESETS)}), a name "
            f"({listed(CHECKPOINTS)}), a checkpoint id such as google/vit-base-patch16-224, or a folder."
        )
    name, _, revision = checkpoint.partition("@")
    return name, revision or None


def fetch(checkpoint: str, revision: str | None = None) -> tuple[Path, str]:
    """Return the local folder of a checkpoint, and its revision. If none is given, the latest is taken."""
    if not os.path.isabs(checkpoint):
        folder = _download(checkpoint, revision)
        return folder, folder.name
    folder = Path(checkpoint)
    if not (folder / "config.json").is_file() or not _weights(folder):
        raise InputError(
            f"Can't get the checkpoint {checkpoint}: there is no folder there with a config.json and weights. "
            "Put the files that `save_pretrained` writes at that path."
        )
    checksum = _checksum([*_matching(folder, _CONFIGS), *_weights(folder)])
    if revision not in (None, checksum):
        raise InputError(
            f"The checkpoint {checkpoint} has changed since it was recorded. Restore it, or fit again."
        )
    return folder, checksum


def _download(checkpoint: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class SlowDownloadsOnly(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "delay": 2})

    download = functools.partial(
        snapshot_download, checkpoint, revision=revision, tqdm_class=SlowDownloadsOnly
    )
    failure = "it has no PyTorch weights"
    # A known revision that is in the cache needs no network.
    for cached in (True, False) if revision else (False,):
        for weights in _WEIGHTS:
            try:
                path = download(allow_patterns=_CONFIGS + weights, local_files_only=cached)
            except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
                if not cached:
                    failure = first_line(error.__cause__ or error)
                break
            if _weights(Path(path)):
                return Path(path)
    raise InputError(
        f"Can't get the checkpoint {checkpoint}: {failure}. Check the id, the network and HF_TOKEN, "
        "or download it elsewhere and give its folder."
    )


def _matching(folder: Path, patterns: list[str]) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


def _weights(folder: Path) -> list[Path]:
    return next((paths for patterns in _WEIGHTS if (paths := _matching(folder, patterns))), [])


def weight_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in _weights(folder))


def _checksum(paths: list[Path]) -> str:
    digests = (_digest(path, path.stat().st_ctime_ns, path.stat().st_size) for path in paths)
    return "sha256:" + hashlib.sha256(b"".join(digests)).hexdigest()


@functools.lru_cache(256)
def _digest(path: Path, changed: int, size: int) -> bytes:
    """Read each version of a file once, since a command asks for its checkpoints several times."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()
