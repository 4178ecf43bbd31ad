"""One writer for a folder, on disk or on S3.

A claim is a numbered file that only one command can create. A dead command's is taken over by creating the next
number. The holder's locations carry it as their guard, so a command that was only stalled writes nothing more.
"""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil

from forte_ray.errors import FolderInUse
from forte_ray.storage.paths import LocalPath, Location, Outage, accessing

CLAIMS = "_work/claim"
BEAT_SECONDS = 2
LEASE_SECONDS = 30  # a holder on another machine is dead after so long without a beat

_held: set[str] = set()  # this process's tokens


def _machine() -> str:
    """Equal only where process ids mean the same."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _numbers(claims: Location) -> list[int]:
    return sorted(int(file.location.name) for file in claims.files() if file.location.name.isdecimal())


def _content(file: Location) -> Any:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(file.read())


def _is_running(holder: dict[str, Any]) -> bool:
    if holder["pid"] == os.getpid():
        return holder["token"] in _held
    try:
        process = psutil.Process(holder["pid"])
        return abs(process.create_time() - holder["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_beating(beats: Location, holder: dict[str, Any]) -> bool:
    """A live holder shows within a beat. A dead one is waited out for what is left of its lease."""
    last = _content(beats)
    deadline = min(last or holder["claimed"], time.time()) + LEASE_SECONDS
    while time.time() < deadline:
        time.sleep(BEAT_SECONDS / 8)
        if (beat := _content(beats)) != last:
            return beat is not None
    return False


def _in_use(folder: Location, by: str = "") -> FolderInUse:
    return FolderInUse(
        f"Another command{by} is writing to {folder}. Wait for it to end, or write to another folder."
    )


def require_free(folder: Location) -> int:
    """Refuse a folder that a live command holds. Returns the number of the next claim."""
    claims = folder / CLAIMS
    if not (numbers := _numbers(claims)):
        return 0
    if holder := _content(claims / str(numbers[-1])):
        here = holder["machine"] == _machine()
        if _is_running(holder) if here else _is_beating(claims / f"{numbers[-1]}.beat", holder):
            raise _in_use(folder, f" (process {holder['pid']} on {holder['machine'].split()[0]})")
    return numbers[-1] + 1


def _create(folder: Location, content: bytes) -> Location:
    claims, number = folder / CLAIMS, require_free(folder)
    file = claims / str(number)
    try:
        file.create(content)
    except FileExistsError:
        if _content(file) != json.loads(content):  # else the first answer was lost, and boto3 asked again
            raise _in_use(folder) from None
    except Outage:
        raise
    except OSError:  # some mounts and S3 servers can't create conditionally. The guard then tells who won.
        file.write(content)
    if _numbers(claims)[-1:] != [number]:
        file.remove()
        raise _in_use(folder)
    for other in list(claims.files()):
        if other.location != file and not other.location.name.startswith(f".{number}"):
            with suppress(FileNotFoundError):
                other.location.remove()
    return file


@contextmanager
def claimed(folder: Location) -> Iterator[Location]:
    """The same folder, with a guard. One that this made is removed again if it stays empty."""
    token, ended, was_there = uuid.uuid4().hex, threading.Event(), os.path.isdir(folder.address)
    holder = {"machine": _machine(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    content = json.dumps(holder | {"token": token, "claimed": time.time()}).encode()
    _held.add(token)
    try:
        with accessing(folder):
            file = _create(folder, content)
        guarded = replace(folder, guard=(file.address, content))
        beats = guarded.at(f"{file.address}.beat")

        def beat() -> None:
            while not ended.wait(BEAT_SECONDS):
                with suppress(OSError, FolderInUse):
                    beats.write(str(time.time()).encode())

        (heart := threading.Thread(target=beat, daemon=True)).start()
        try:
            yield guarded
        finally:
            ended.set()
            heart.join()
            with suppress(OSError, FolderInUse):
                with suppress(FileNotFoundError):
                    beats.remove()
                guarded.at(file.address).remove()
            for empty in (file.parent, file.parent.parent, *[folder] * (not was_there)):
                remove_empty(empty)
    finally:
        _held.discard(token)


def remove_empty(folder: Location) -> None:
    if isinstance(folder, LocalPath):
        with suppress(OSError):
            os.rmdir(folder.address)
