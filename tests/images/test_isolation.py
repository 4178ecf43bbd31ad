import contextvars
import os
import signal
import time

import pytest

from forte_ray.errors import Unreadable
from forte_ray.images import isolation
from forte_ray.images.formats import LIMITS, Limits
from forte_ray.images.isolation import isolated


def test_a_crash_costs_only_its_own_call():
    with pytest.raises(Unreadable, match="crashed its decoder"):
        isolated(signal.raise_signal, signal.SIGSEGV)
    assert isolated(os.getppid) == os.getpid()


def test_a_helper_that_was_killed_is_no_fault_of_the_image():
    os.kill(first := isolated(os.getpid), signal.SIGKILL)
    assert isolated(os.getpid) != first


@pytest.mark.parametrize(
    ("limits", "call", "message"),
    [
        (Limits(seconds=1), (time.sleep, 600), "longer than"),
        (Limits(memory=1 << 30), (bytearray, 1 << 31), "memory"),
    ],
)
def test_a_decoder_that_hangs_or_swells_is_ended(limits, call, message):
    context = contextvars.copy_context()
    context.run(LIMITS.set, limits)
    with pytest.raises(Unreadable, match=message):
        context.run(isolated, *call)


def test_what_a_decoder_prints_goes_nowhere(capfd):
    isolation.stop_helpers()
    assert [isolated(os.write, descriptor, b"a name") for descriptor in (1, 2)] == [6, 6]
    assert capfd.readouterr() == ("", "")
