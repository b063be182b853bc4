"""A dry run of the GPU benchmark on the test double."""

import os
import subprocess
import types
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

from benchmarks import gpu, gpu_data
from benchmarks.__main__ import main
from gpukm.backend.cuda import open_cuda
from tests.support.cuda.code_paths import simulated

COMMAND = (
    "gpu --shape 200 10 3 --kinds groups --repeats 1 --no-tests --libraries gpukm gpukm-cupy scikit-learn"
)


@pytest.fixture
def dry(monkeypatch):
    """The double lives in this process, so the workers must too."""
    inline = types.SimpleNamespace(call=lambda function, *args: function(*args))
    monkeypatch.setattr(gpu, "workers", lambda names: nullcontext(dict.fromkeys(names, inline)))
    monkeypatch.setattr(gpu, "MATRIX_SIZE", 32)
    monkeypatch.setattr("benchmarks.gpu_libraries.ITERATIONS", 2)
    with simulated():
        yield


def table(capsys):
    lines = capsys.readouterr().out.splitlines()
    return [line.strip("| ").split(" | ") for line in lines if line.startswith("| groups")]


def test_every_library_gets_a_full_row(dry, capsys):
    main(COMMAND.split())
    default_fit, *rows = table(capsys)
    assert default_fit[1:2] + default_fit[3:] == ["gpukm", "0.00%", "0"]
    assert [(row[1], row[2], row[3], row[9]) for row in rows] == [
        (name, "200", "2", "0") for name in ("gpukm", "gpukm-cupy", "scikit-learn")
    ]


def test_nothing_starts_after_the_time_limit(dry, capsys):
    main([*COMMAND.split(), "--minutes", "0"])
    assert [row[2] for row in table(capsys)] == ["TimeoutError: not started"] * 4


def test_a_fall_back_to_the_array_code_is_a_failure(dry, capsys):
    open_cuda(None).kernels.fault = "a kernel is wrong"
    with pytest.raises(SystemExit, match="gpukm failed"):
        main([*COMMAND.split(), "--libraries", "gpukm"])
    assert [row[2] for row in table(capsys)] == ["RuntimeError: a kernel is wrong"] * 2


def test_the_judge_counts_wrong_labels_but_not_ties(cupy):
    X = cupy.asarray(np.array([[0.0], [1.0], [2.0], [2.0]], np.float32))
    assert gpu_data.wrong_labels(X, np.array([[0.0], [2.0]]), np.array([1, 1, 0, 1])) == 2


def test_the_judge_sums_the_squares_to_the_nearest_centres(cupy):
    X = cupy.asarray(np.array([[-3.0], [1.0], [12.0]], np.float32))
    assert gpu_data.inertia(X, np.array([[0.0], [10.0]])) == 9 + 1 + 4


def test_it_runs_the_tests_that_need_a_gpu_and_lets_none_skip():
    files = ["tests/backend/cuda/test_sharing.py", "tests/backend/test_bounds.py"]
    root, hidden = Path(gpu.__file__).parents[1], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    ran = subprocess.run([*gpu.PYTEST, *files], cwd=root, env=hidden, capture_output=True, text=True)
    summary = ran.stdout.splitlines()[-1]
    assert ran.returncode == 1
    assert all(f"{path}::" in ran.stdout for path in files)
    assert "passed" not in summary and "skipped" not in summary
