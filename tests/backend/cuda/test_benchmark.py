"""A dry run of the GPU benchmark on the test double."""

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
    "gpu --shape 200 10 3 --kinds blobs --repeats 1 --no-tests --libraries gpukm gpukm-cupy scikit-learn"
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
    return [line.strip("| ").split(" | ") for line in lines if line.startswith("| blobs")]


def test_every_library_gets_a_full_row(dry, capsys):
    main(COMMAND.split())
    rows = table(capsys)
    assert [(row[1], row[2], row[3], row[9]) for row in rows] == [
        (name, "200", "2", "0") for name in ("gpukm", "gpukm-cupy", "scikit-learn")
    ]


def test_nothing_starts_after_the_time_limit(dry, capsys):
    main([*COMMAND.split(), "--minutes", "0"])
    assert [row[2] for row in table(capsys)] == ["TimeoutError: not started"] * 3


def test_a_fall_back_to_the_array_code_is_a_failure(dry, capsys):
    open_cuda(None).kernels.fault = "a kernel is wrong"
    with pytest.raises(SystemExit, match="gpukm failed"):
        main([*COMMAND.split(), "--libraries", "gpukm"])
    assert [row[2] for row in table(capsys)] == ["RuntimeError: a kernel is wrong"]


def test_the_judge_counts_wrong_labels_but_not_ties(cupy):
    X = cupy.asarray(np.array([[0.0], [1.0], [2.0], [2.0]], np.float32))
    assert gpu_data.wrong_labels(X, np.array([[0.0], [2.0]]), np.array([1, 1, 0, 1])) == 2


def test_the_tests_that_it_runs_exist():
    command = [*gpu.PYTEST, "--collect-only", *gpu.TESTS]
    collected = subprocess.check_output(command, cwd=Path(gpu.__file__).parents[1], text=True)
    assert all(f"{path}::" in collected for path in gpu.TESTS)
