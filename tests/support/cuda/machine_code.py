"""Finds the kernel variants that a job would launch on a card, and inspects their machine code."""

import re
import subprocess
from typing import NamedTuple

import numpy as np
from triton import knobs

from gpukm.backend.arithmetic.limbs import Grid, LimbSums
from gpukm.backend.array.kernels import ArrayKernels
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.kernels import TritonKernels
from gpukm.backend.types import Block, Groups, Rounding, RowState
from tests.support.cuda.double import cupy_double

# The most shared memory that a block may have, by compute capability.
CARDS = {75: 65_536, 80: 166_912, 86: 101_376, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}


def variants(capability, n_features, dtype=np.float32, cosine=False, n_rows=40, k=300, counts=()):
    """Call each method of the backend once, and list what it asks for instead of running it."""
    xp, asked = cupy_double(capability=capability), []
    gpu = Gpu(xp, 0)
    kernels = TritonKernels(gpu, ArrayKernels(gpu))
    kernels.launch.load = lambda variant: asked.append(variant) or (lambda *_: None)
    factors = xp.ones(n_rows) if cosine else None
    block, centers = Block(xp.zeros((n_rows, n_features), dtype), factors, factors), xp.zeros((k, n_features))
    state, sums = RowState.new(n_rows, xp), LimbSums.zeros(k, n_features, Grid(33, 2), xp)
    prepared = kernels.prepare_centers(centers)
    kernels.magnitudes(block)
    kernels.assign(block, prepared, state, sums)
    for priors in (None, xp.zeros(k)):
        kernels.move_centers(sums, centers, priors, Rounding(np.dtype(np.float32), cosine))
    kernels.total(kernels.distances(block, prepared, state.labels))
    kernels.distances(block, prepared, state.labels, state.labels)
    for count in counts:
        kernels.nearest(block, prepared, count)
        groups = Groups(np.array([0, n_rows]), np.array([0, k]), xp.arange(k, dtype=np.int32))
        kernels.nearest(block, prepared, count, groups=groups)
        kernels.transform(block, prepared, np.dtype(np.float32))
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


def disassembly(cubin):
    return subprocess.check_output([knobs.nvidia.nvdisasm.path, cubin], text=True)
