"""All GPU tests and benchmarks, with no downloads: `gpu.py [STEP ...]`. Each step ends within 10 minutes.

Only those of gpu_jobs.py need Ray.
"""

import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
STEPS = {
    "tests": "-m pytest -q -k on_a_gpu tests/images tests/index tests/encoders",
    "encoders": "benchmarks/encoders.py forward forms",
    "jobs": "benchmarks/gpu_jobs.py score peers",
    "audits": "benchmarks/gpu_jobs.py audit inspect",
    "feeding": "benchmarks/gpu_jobs.py mixed four_cores",
    "server": "benchmarks/gpu_jobs.py server",
    "python": "benchmarks/local_job.py",
    "index": "benchmarks/index.py gpu",
}
SECONDS = 580


def passes(step: str) -> bool:
    print(f"\npython {step}", flush=True)
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "PYTHONPATH": str(PROJECT)}
    try:
        command = [sys.executable, *step.split()]
        return not subprocess.run(command, cwd=PROJECT, env=environment, timeout=SECONDS).returncode
    except subprocess.TimeoutExpired:
        print(f"It was stopped after {SECONDS} s.")
        return False


if __name__ == "__main__":
    import torch

    if not torch.cuda.is_available():
        print("torch sees no GPU, so the tests skip, and the benchmarks run on the CPU.")
    outcomes = [passes(STEPS[name]) for name in sys.argv[1:] or STEPS]
    sys.exit(not all(outcomes))
