"""`ray job submit` and `serve deploy`, on a head and two workers that share no disk, with everything on S3."""

import subprocess
import sys

import pytest
from helpers.machines import APART, can_run_apart

pytestmark = pytest.mark.slow


def test_jobs_and_a_server_on_three_machines():
    if not can_run_apart():
        pytest.skip("needs ip, and the right to make network, mount and process namespaces")
    command = [*APART, sys.executable, "-m", "helpers.three_machines"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
