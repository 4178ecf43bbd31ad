"""The `data.yaml` of a YOLO set. Its `path` leads to the source, so a copy of it would train on the uncleaned set."""

import posixpath
from collections.abc import Collection
from typing import Any

import yaml

_SPLIT_KEYS = ("train", "val", "test")


def with_own_paths(data: bytes, path: str, folders: Collection[str]) -> bytes:
    """Return the file with paths that start at its own folder, as Ultralytics takes them when there is no `path`.

    ``path`` is its place in the export, and ``folders`` are those with images. Any other YAML comes back as it is.
    """
    try:
        config = yaml.safe_load(data)
    except yaml.YAMLError:
        return data
    if not isinstance(config, dict) or "train" not in config or not config.keys() & {"names", "nc"}:
        return data
    home, root = posixpath.dirname(path), str(config.get("path") or "").replace("\\", "/")
    above = {folder[:end] for folder in folders for end, mark in enumerate(f"{folder}/") if mark == "/"}

    def rebased(entry: Any) -> Any:
        if isinstance(entry, list):
            return list(map(rebased, entry))
        if not isinstance(entry, str) or not (root or posixpath.isabs(entry)):
            return entry
        parts = posixpath.normpath(posixpath.join(root, entry.replace("\\", "/"))).split("/")
        for ending in ("/".join(parts[start:]) for start in range(len(parts))):
            if found := sorted(folder for folder in above if f"/{folder}".endswith(f"/{ending}")):
                nearest = max(found, key=lambda folder: f"{folder}/".startswith(f"{home}/"))
                return posixpath.relpath(f"/{nearest}", f"/{home}")
        return (
            posixpath.basename(entry) if posixpath.isabs(entry) else entry
        )  # a list of images, beside this file

    edited = {
        key: rebased(value) if key in _SPLIT_KEYS else value for key, value in config.items() if key != "path"
    }
    return data if edited == config else yaml.safe_dump(edited, sort_keys=False, allow_unicode=True).encode()
