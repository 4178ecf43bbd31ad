"""A cluster of the command's own: on loopback, calling nobody, and gone afterwards.

Left to itself, Ray asks cloud metadata addresses who hosts it, binds the routable address and writes
a token into the user's home. It also leaves logs and spilled pixels in /tmp/ray, and under `uv run` it uploads the
current folder. What stops the first two is undocumented, which is why only one minor version of Ray is accepted.
"""

import functools
import os
import secrets
import shutil
import signal
import site
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from forte_ray.engine.cluster import internals
from forte_ray.images.isolation import KEEPING_BUFFERS
from forte_ray.notes import note

_QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this is what keeps Linux on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_THRIFTY = {
    # Ray would end a spare worker after one idle second, and the next small task would pay for all its imports again.
    "RAY_idle_worker_killing_time_threshold_ms": "60000",
    # There is no dashboard to show these.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    **KEEPING_BUFFERS,
}
_DYING_SECONDS = 5
_LONGEST_TEMP_DIR = 18  # Ray's sockets lie about 80 characters further down, and their paths may have 103


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _private_home(scratch: Path) -> dict[str, str]:
    """Return the environment for Ray's daemons. With this file in their home, they skip the metadata services."""
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {"HOME": str(scratch), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def embedded_cluster(keep_logs: bool, **init: Any) -> Iterator[None]:
    """Start a cluster on this machine, and end it afterwards. ``init`` goes to ``ray.init``."""
    base = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    scratch = Path(tempfile.mkdtemp(prefix="fr-", dir=base if len(base) <= _LONGEST_TEMP_DIR else "/tmp"))
    users_home = functools.partial(environment, {"HOME": str(Path.home())})  # for the model cache and ~/.aws
    with ExitStack() as stack:
        if keep_logs:
            note("logs_kept", f"Ray's logs are kept in {scratch}.")
        else:
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        stack.enter_context(environment({**_QUIET, **_THRIFTY, "RAY_AUTH_TOKEN": secrets.token_hex(32)}))
        stack.enter_context(internals.rereading_environment())
        stack.callback(_stop, scratch)
        with environment(_private_home(scratch)):
            # Ray opens its own folder to everyone, so that one lies inside the private one.
            internals.start_local(str(scratch / "r"), users_home, **init)
        yield


def _stop(scratch: Path) -> None:
    """End the daemons and all that they started, even if ``ray.init`` was interrupted half way."""
    with _deaf_to_interrupts():
        processes = []
        for child in psutil.Process().children():
            with suppress(psutil.Error):
                if str(scratch) in " ".join(child.cmdline()):
                    processes += [child, *child.children(recursive=True)]
        try:
            ray.shutdown()
        finally:
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            deadline = time.monotonic() + _DYING_SECONDS
            while any(map(_is_running, processes)) and time.monotonic() < deadline:
                time.sleep(0.02)


def _is_running(process: psutil.Process) -> bool:
    """An orphan that has ended stays a zombie until the system collects it, which can take seconds."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Ignore Ctrl-C, since an impatient second one would cut the clean-up short."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        yield
