"""`ray job submit` and `serve deploy`, on a head and two workers that share no disk, with everything on S3."""

import subprocess
import sys
from pathlib import Path

import pytest
from machines import APART, can_run_apart


def test_jobs_and_a_server_on_three_machines():
    if not can_run_apart():
        pytest.skip("needs ip, and the right to make network, mount and process namespaces")
    command = [*APART, sys.executable, Path(__file__).parent / "three_machines.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
