"""`ray job submit` and `serve deploy`, on a head and two workers that share no disk, with everything on S3."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

APART = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_jobs_and_a_server_on_three_machines():
    if not shutil.which("ip") or subprocess.run([*APART, "true"], capture_output=True).returncode:
        pytest.skip("needs ip, and the right to make network, mount and process namespaces")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [*APART, sys.executable, Path(__file__).parent / "three_machines.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
