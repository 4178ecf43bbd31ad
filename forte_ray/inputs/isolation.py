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
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from PIL import Image

from forte_ray.errors import Unreadable
from forte_ray.inputs.formats import MAX_PIXELS

Result = TypeVar("Result")

SECONDS = 300
_TRIES = 3  # the process may have died of something other than the file
_GONE = (EOFError, BrokenPipeError, pickle.UnpicklingError)


class _Helper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., Result], *args: Any) -> Result:
        """``function(*args)``, which may raise ``Unreadable``."""
        with self._lock:
            for _ in range(_TRIES):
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
                    raise Unreadable(f"decoding took longer than the limit of {SECONDS} seconds")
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
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._exchange(int)

    def _exchange(self, function: Callable[..., Any], *args: Any) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        pickle.dump((SECONDS, function, args), self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def stop(self) -> int | None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
        return process.wait() if process else None


_helper = _Helper()
isolated = _helper.call
atexit.register(_helper.stop)
os.register_at_fork(after_in_child=lambda: _Helper.__init__(_helper))


def _serve() -> None:
    """Ends when its parent does, since its input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses at twice this
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        seconds, function, args = pickle.load(sys.stdin.buffer)
        signal.alarm(seconds)
        try:
            result = function(*args)
        except MemoryError:
            result = Unreadable("there is too little memory to decode the image")
        except Exception as error:
            result = error
        signal.alarm(0)
        pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        del args, result


if __name__ == "__main__":
    _serve()
