"""Allow one writer at a time in a folder, on disk or in a bucket.

A lease is a numbered file that only one command can create. The lease of a dead command is taken over by creating
the next number. The holder's locations carry the lease as a fencing token, so a command that was only stalled
writes nothing more.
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
from forte_ray.storage.paths import LocalPath, Location, accessing

LEASES = "_work/claim"
HEARTBEAT_SECONDS = 2
LEASE_SECONDS = 30  # a holder on another machine is dead after so long without a heartbeat
STORE_HEARTBEAT_SECONDS = 30  # each heartbeat leaves a version in a versioned bucket
STORE_LEASE_SECONDS = 100

_held: set[str] = set()  # this process's tokens
_dead: set[str] = set()  # those of holders that this process has waited for in vain


def _machine() -> str:
    """Return a name that is equal only where process ids mean the same."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _numbers(leases: Location) -> list[int]:
    return sorted(int(file.location.name) for file in leases.files() if file.location.name.isdecimal())


def _content(file: Location) -> Any:
    """Return a file's JSON, or None if the file is gone or damaged."""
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


def _is_beating(heartbeats: Location, holder: dict[str, Any]) -> bool:
    """Return whether a holder on another machine is alive. Its clock may differ, so only a change counts.

    A live holder shows itself within one heartbeat. A dead one is waited for until its lease runs out.
    """
    seconds = LEASE_SECONDS if isinstance(heartbeats, LocalPath) else STORE_LEASE_SECONDS
    last = _content(heartbeats)
    deadline = time.monotonic() + seconds
    while holder["token"] not in _dead and time.monotonic() < deadline:
        time.sleep(seconds / 100)
        if (latest := _content(heartbeats)) != last:
            return latest is not None
    _dead.add(holder["token"])
    return False


def _in_use(folder: Location, by: str = "") -> FolderInUse:
    return FolderInUse(
        f"Another command{by} is writing to {folder}. Wait for it to end, or write to another folder."
    )


def require_free(folder: Location) -> int:
    """Return the number of the next lease. Raises ``FolderInUse`` if a live command holds the folder."""
    leases = folder / LEASES
    if not (numbers := _numbers(leases)):
        return 0
    if holder := _content(leases / str(numbers[-1])):
        is_local = holder["machine"] == _machine()
        if _is_running(holder) if is_local else _is_beating(leases / f"{numbers[-1]}.beat", holder):
            raise _in_use(folder, f" (process {holder['pid']} on {holder['machine'].split()[0]})")
    return numbers[-1] + 1


def _create(folder: Location, content: bytes) -> Location:
    """Create the next lease, remove the earlier ones, and return its file."""
    leases = folder / LEASES
    number = require_free(folder)
    file = leases / str(number)
    try:
        file.create(content)
    except FileExistsError:
        # The file is this command's own if the first answer was lost, and the request was repeated.
        if _content(file) != json.loads(content):
            raise _in_use(folder) from None
    except FileNotFoundError:  # a later lease has removed it
        raise _in_use(folder) from None
    if _numbers(leases)[-1:] != [number]:
        file.remove()
        raise _in_use(folder)
    for other in list(leases.files()):
        if other.location != file and not other.location.name.startswith(f".{number}"):
            with suppress(FileNotFoundError):
                other.location.remove()
    return file


@contextmanager
def leased(folder: Location) -> Iterator[Location]:
    """Hold the folder's lease, and yield the folder with its fencing token.

    Raises ``FolderInUse`` if another command holds it. A folder that this call made is removed if it stays empty.
    """
    token = uuid.uuid4().hex
    existed = os.path.isdir(folder.address)
    holder = {"machine": _machine(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    content = json.dumps(holder | {"token": token, "claimed": time.time()}).encode()
    _held.add(token)
    try:
        with accessing(folder):
            file = _create(folder, content)
        fenced = replace(folder, fencing_token=(file.address, content))
        try:
            with _heartbeats(fenced.at(f"{file.address}.beat")):
                yield fenced
        finally:
            with suppress(OSError, FolderInUse):
                fenced.at(file.address).remove()
            remove_empty(file.parent)
            remove_empty(file.parent.parent)
            if not existed:
                remove_empty(folder)
    finally:
        _held.discard(token)


@contextmanager
def _heartbeats(file: Location) -> Iterator[None]:
    """Keep writing the time to a file, so that other machines see that this command is alive."""
    ended = threading.Event()

    def keep_writing() -> None:
        while not ended.wait(HEARTBEAT_SECONDS if isinstance(file, LocalPath) else STORE_HEARTBEAT_SECONDS):
            with suppress(OSError, FolderInUse):
                file.write(str(time.time()).encode())

    thread = threading.Thread(target=keep_writing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with suppress(OSError, FolderInUse):
            file.remove()


def remove_empty(folder: Location) -> None:
    if isinstance(folder, LocalPath):
        with suppress(OSError):
            os.rmdir(folder.address)
