"""A folder of checksummed files, vouched for by a manifest that is written last."""

import hashlib
import io
import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from forte_ray.errors import InputError
from forte_ray.storage.migrations import upgrade_manifest
from forte_ray.storage.paths import Location, accessing

MANIFEST = "manifest.json"
FORMAT = "forte-ray-model"
FORMAT_VERSION = 6

Checksums = dict[str, dict[str, Any]]


def digest(content: Any) -> str:
    """Return a fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def is_model(location: Location) -> bool:
    """Return whether a folder holds a model. A data set may have a `manifest.json` of its own."""
    with accessing(location):
        return bool((location / MANIFEST).file() and (location / "calibration.npy").file())


@dataclass
class ModelWriter:
    """Writes a model's files, and keeps their checksums for the manifest."""

    location: Location
    files: Checksums = field(default_factory=dict)

    def write(self, name: str, data: bytes) -> None:
        (self.location / name).write(data)
        self.files[name] = {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    def write_array(self, name: str, array: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        self.write(name, buffer.getvalue())

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, json.dumps(content).encode())

    def finish(self, description: dict[str, Any]) -> None:
        """Write the manifest, which makes the folder a model."""
        manifest = {"format": FORMAT, "format_version": FORMAT_VERSION, **description, "files": self.files}
        manifest["fingerprint"] = digest(manifest)
        (self.location / MANIFEST).write(json.dumps(manifest, indent=1).encode())


@dataclass(frozen=True)
class ModelReader:
    """Reads a model's files. ``open`` checks the manifest and the sizes, and ``read`` checks a file's content."""

    location: Location
    manifest: dict[str, Any]

    @classmethod
    def open(cls, location: Location) -> Self:
        with accessing(location):
            if not (location / MANIFEST).file():
                raise InputError(
                    f"{location} is not a model: it has no {MANIFEST}. "
                    "Give the folder that a finished `forte-ray fit` wrote."
                )
            text = (location / MANIFEST).read()
            sizes = {file.location.relative_to(location): file.size for file in location.files()}
        try:
            manifest = json.loads(text)
            kind, version = manifest["format"], manifest["format_version"]
        except (ValueError, KeyError, TypeError):
            raise _damaged(location, f"{MANIFEST} is not a model's manifest") from None
        if kind != FORMAT or version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"The model {location} has format version {version}, and this release reads "
                f"versions up to {FORMAT_VERSION}. Upgrade forte-ray."
            )
        content = {key: value for key, value in manifest.items() if key != "fingerprint"}
        if manifest.get("fingerprint") != digest(content):
            raise _damaged(location, f"{MANIFEST} doesn't match its checksum")
        for name, entry in manifest["files"].items():
            if name not in sizes:
                raise _damaged(location, f"{name} is missing")
            if sizes[name] != entry["bytes"]:
                raise _damaged(location, f"{name} has {sizes[name]:,} bytes, not {entry['bytes']:,}")
        return cls(location, upgrade_manifest(manifest))

    def read(self, name: str) -> bytes:
        with accessing(self.location / name):
            data = (self.location / name).read()
        if hashlib.sha256(data).hexdigest() != self.manifest["files"][name]["sha256"]:
            raise _damaged(self.location, f"{name} doesn't match its checksum")
        return data

    def read_array(self, name: str) -> np.ndarray:
        return np.load(io.BytesIO(self.read(name)), allow_pickle=False)

    def read_json(self, name: str) -> Any:
        return json.loads(self.read(name))


def _damaged(location: Location, cause: str) -> InputError:
    return InputError(f"The model {location} is damaged: {cause}. Restore it from a copy, or fit it again.")
