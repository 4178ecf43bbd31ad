"""Run decoders in a process of their own, so that a file that crashes or hangs one costs only its row.

The process prints nothing: what decoders say about a file may quote its header, and so name a patient.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from PIL import Image

from forte_ray.errors import Unreadable
from forte_ray.images.formats import LIMITS, TOO_LITTLE_MEMORY

Result = TypeVar("Result")

_PIPE_BYTES = 1 << 18  # so that a batch crosses with few turns between the two processes
_NICENESS = 5  # so that an encoder never waits for a core while decoders run ahead of it
_TRIES = 3  # the process may have died of something other than the file
_GONE = (EOFError, BrokenPipeError, pickle.UnpicklingError)
# glibc and Arrow would give each image's buffers back at once, and mapping them again takes as long as decoding.
KEEPING_BUFFERS = {
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MIMALLOC_PURGE_DELAY": "2000",  # milliseconds
}
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", **KEEPING_BUFFERS}


class _Helper:
    """One decoding process, which is started again when it dies."""

    _process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Result], *args: Any, tries: int) -> Result:
        for _ in range(tries):
            started = False
            try:
                if not self._process:
                    self._start()
                started = True
                result = self._exchange(function, *args)
            except _GONE:
                status = self.stop()
            except BaseException:
                self.stop()  # its answer would be taken for the next call's
                raise
            else:
                if isinstance(result, Exception):
                    raise result
                return result
            if status == -signal.SIGALRM:
                raise Unreadable(f"decoding took longer than the limit of {LIMITS.get().seconds} seconds")
        if not started:
            raise RuntimeError(
                f"The decoding process can't start. To see why: {sys.executable} -m {__name__}"
            )
        raise Unreadable("the image crashed its decoder")

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=_PIPE_BYTES,
            env=os.environ | _SETTINGS | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._exchange(int)

    def _exchange(self, function: Callable[..., Any], *args: Any) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        pickle.dump((LIMITS.get(), function, args), self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def stop(self) -> int | None:
        process = self._process
        self._process = None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
        return process.wait() if process else None


_idle: list[_Helper] = []  # there are as many as threads have ever used at once


def isolated(function: Callable[..., Result], *args: Any, again: bool = True) -> Result:
    """Return ``function(*args)``, computed in another process. A crash or a hang raises ``Unreadable``.

    With ``again``, that takes several crashes.
    """
    try:
        helper = _idle.pop()
    except IndexError:
        helper = _Helper()
    try:
        return helper.call(function, *args, tries=_TRIES if again else 1)
    finally:
        _idle.append(helper)


def in_new_process(function: Callable[[], Result]) -> Result:
    """Do as ``isolated`` does, in a process that then ends, and so gives back all that it has taken."""
    helper = _Helper()
    try:
        return helper.call(function, tries=1)
    finally:
        helper.stop()


@atexit.register
def stop_helpers() -> None:
    for helper in _idle:
        helper.stop()


os.register_at_fork(after_in_child=_idle.clear)


def _serve() -> None:
    """Answer the parent's calls. This ends when the parent does, since its input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    usual, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        limits, function, args = pickle.load(sys.stdin.buffer)
        LIMITS.set(limits)
        Image.MAX_IMAGE_PIXELS = -(-limits.pixels // 2)  # Pillow refuses at twice this
        with suppress(ValueError):  # the system's own is lower
            resource.setrlimit(resource.RLIMIT_DATA, (limits.memory or usual, ceiling))
        signal.alarm(limits.seconds)
        try:
            result = function(*args)
        except MemoryError:
            result = Unreadable(TOO_LITTLE_MEMORY)
        except Exception as error:
            result = error
        signal.alarm(0)
        pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del args, result


if __name__ == "__main__":
    _serve()
