"""Which model a server's path leads to, and what a replica holds of each.

Every call to an encoder or a shard names its model, so a request never mixes two, however replicas come and go.
"""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from forte_ray.errors import InputError, Unreadable
from forte_ray.sources.formats.path_lists import resolve_path
from forte_ray.storage.model_folder import ModelReader
from forte_ray.storage.paths import LocalPath, Location, accessing

Part = TypeVar("Part")

_LONGEST_POINTER = 4096
_IDLE_SECONDS = 120


class Version(NamedTuple):
    location: Location
    fingerprint: str

    @classmethod
    def of(cls, reader: ModelReader) -> "Version":
        return cls(reader.location, reader.manifest["fingerprint"])

    def open(self) -> ModelReader:
        reader = ModelReader.open(self.location)
        if Version.of(reader) != self:
            raise InputError(f"The model {self.location} was replaced while it was in use.")
        return reader


def follow(path: Location) -> ModelReader:
    """Open the model at ``path``, which is its folder, a link to that, or a text file with its address."""
    with accessing(path):
        if path.file():
            try:
                target = resolve_path(path.read(range(_LONGEST_POINTER)).decode("utf-8-sig"), path.parent)
            except (Unreadable, UnicodeDecodeError):
                raise InputError(
                    f"{path} is a file that doesn't hold a model's address. Give a model's folder."
                ) from None
            path = path.at(target.address) if type(target) is type(path) else target
    return ModelReader.open(
        LocalPath(os.path.realpath(path.address)) if isinstance(path, LocalPath) else path
    )


class Held(Generic[Part]):
    """Loads each model's part once, away from the event loop."""

    def __init__(self, load: Callable[[ModelReader], Part]) -> None:
        self._load = load
        self._parts: dict[str, asyncio.Task[Part]] = {}
        self._used: dict[str, float] = {}

    async def get(self, version: Version) -> Part:
        key = version.fingerprint
        self._used[key] = time.monotonic()
        task = self._parts.get(key)
        if not task or (task.done() and task.exception()):
            task = self._parts[key] = asyncio.create_task(
                asyncio.to_thread(lambda: self._load(version.open()))
            )
        return await asyncio.shield(task)

    def drop_idle(self) -> None:
        """Drop the models that have gone unused for a while since another was asked for."""
        latest = max(self._used.values(), default=0)
        for key in [key for key, used in self._used.items() if used < latest - _IDLE_SECONDS]:
            if self._parts[key].done():
                del self._parts[key], self._used[key]
