"""The code paths that every case runs on. Each is a context manager that yields the `device` to pass."""

import os
from contextlib import contextmanager
from functools import partial
from unittest import mock

from tests.support.cuda.code_paths import CUDA_PATHS


@contextmanager
def cpu_path(kernels):
    with mock.patch.dict(os.environ, GPUKM_KERNELS=kernels):
        yield "cpu"


CPU_PATHS = {"numpy": partial(cpu_path, "off"), "numba": partial(cpu_path, "on")}
PATHS = {**CPU_PATHS, **CUDA_PATHS}
