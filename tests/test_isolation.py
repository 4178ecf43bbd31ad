import os
import signal
import time

import pytest

from forte_ray.errors import Unreadable
from forte_ray.inputs import isolation
from forte_ray.inputs.isolation import isolated


def test_a_crash_costs_only_its_own_call():
    with pytest.raises(Unreadable, match="crashed its decoder"):
        isolated(signal.raise_signal, signal.SIGSEGV)
    assert isolated(os.getppid) == os.getpid()


def test_a_helper_that_was_killed_is_no_fault_of_the_image():
    os.kill(first := isolated(os.getpid), signal.SIGKILL)
    assert isolated(os.getpid) != first


def test_a_decoder_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 1)
    with pytest.raises(Unreadable, match="longer than the limit"):
        isolated(time.sleep, 600)


def test_what_a_decoder_prints_goes_nowhere(capfd):
    isolation._helper.stop()
    assert [isolated(os.write, descriptor, b"a name") for descriptor in (1, 2)] == [6, 6]
    assert capfd.readouterr() == ("", "")
