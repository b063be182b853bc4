"""`--require-gpu` keeps a broken GPU runner from passing by skipping."""

import os
import subprocess
import sys

from tests import ROOT


def test_a_missing_gpu_fails_only_when_one_is_required():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/backend/cuda/test_sums.py",
        "-k",
        "zeros and real",
    ]
    hidden = {name: value for name, value in os.environ.items() if name in ("PATH", "HOME")} | {
        "CUDA_VISIBLE_DEVICES": ""
    }
    skipped, failed = (
        subprocess.run(command + options, cwd=ROOT, env=hidden, capture_output=True, text=True)
        for options in ([], ["--require-gpu"])
    )
    assert (skipped.returncode, failed.returncode) == (0, 1)
    assert "needs a GPU" in failed.stdout
