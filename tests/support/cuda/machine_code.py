"""Finds the kernel variants that a job would launch on a card, and inspects their machine code."""

import re
import subprocess
from typing import NamedTuple
from unittest import mock

import numpy as np
from triton import knobs

from gpukm.backend.cuda.tuned import TritonBackend
from gpukm.backend.limbs import Grid
from gpukm.backend.types import Block
from tests.support.cuda.double import cupy_double

# The most shared memory that a block may have, by compute capability.
CARDS = {75: 65_536, 80: 166_912, 86: 101_376, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}


def variants(capability, n_features, dtype=np.float32, cosine=False, n_rows=40, k=5):
    """Call each method of the backend once, and list what it asks for instead of running it."""
    xp, asked = cupy_double(capability=capability), []
    backend = TritonBackend(xp, 0)
    backend.launch.load = lambda variant: asked.append(variant) or (lambda *_: None)
    factors = xp.ones(n_rows) if cosine else None
    block, centers = Block(xp.zeros((n_rows, n_features), dtype), factors, factors), xp.zeros((k, n_features))
    state, grid, sums = backend.row_state(n_rows), Grid(33, 2), xp.zeros((k, 2, n_features + 1), np.int64)
    with mock.patch("gpukm.backend.cuda.tuned.check"):
        backend.extent(block)
        backend.assign(block, backend.aim(centers, backend.aim(centers)), state)
        backend.accumulate(block, state, grid, sums)
        backend.move(sums, grid, centers, np.dtype(np.float32), cosine, 0.0)
        backend.total(backend.distances(block, centers, state.labels))
        backend.distances(block, centers, state.labels, state.labels)
    return asked


class Usage(NamedTuple):
    registers: int
    stack_bytes: int  # of spills


def usage(compiled):
    (cubin,) = (path for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
    report = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    return Usage(*map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups()))


def toolkit(cubin):
    """The major version of CUDA that assembled a cubin."""
    report = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-elf", cubin], text=True)
    return int(re.search(r"(?:toolkit=|release )(\d\d)", report)[1])
