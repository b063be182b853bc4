"""Every estimate of what work costs. They choose among ways to the same bits, so no result depends on them.

The figures were fitted on two AMD Zen 5 cores. To fit one again, run the suite named above it with the
constant halved and then doubled, and keep the value with the best geometric mean:

    make bench BENCH="shapes --libraries gpukm"

`python -m benchmarks shortcuts` times each fast path beside the same call with that path switched off.
"""

from __future__ import annotations

import math
import os
from typing import NamedTuple

# Choosing a backend. Suite `cold` shows what loading takes. These two are set at half the measured times, as
# the estimates of jobs that they are compared with leave out seeding and refinement.
KERNEL_LOAD_SECONDS = 0.02
KERNEL_COMPILE_SECONDS = 4.0
CUDA_START_SECONDS = 1.5  # a guess, as is the next: neither has been measured on a card
CUDA_PASS_SECONDS = 2e-4
CUDA_COMPILE_SECONDS = 8.0  # for a first fit on a machine
USEFUL_CORES = min(os.cpu_count() or 1, 8)
# A fit's passes over all rows, before it is known how soon it converges.
TYPICAL_PASSES = 30


class Job(NamedTuple):
    """The size of the work ahead. Suite `lloyd`, with GPUKM_KERNELS off and on, gives its two times."""

    n_rows: int
    n_features: int
    n_clusters: int
    n_passes: int

    @property
    def array_seconds(self) -> float:
        row_nanoseconds = 20 + 8 * self.n_features + self.n_clusters * (1 + self.n_features / 50)
        return self.n_passes * (2e-4 + 1e-9 * self.n_rows * row_nanoseconds)

    @property
    def kernel_seconds(self) -> float:
        row_nanoseconds = 4 + self.n_features / 3 + self.n_clusters * (0.05 + self.n_features / 400)
        return self.n_passes * 1e-9 * self.n_rows * row_nanoseconds / USEFUL_CORES


TRANSPORT_PYTHON_SECONDS = 5e-6  # for each candidate of a flow that is not compiled


def partition_array_seconds(n_problems: int, n_values: int, n_clusters: int) -> float:
    """The one-column programme as array code. Suite `many`, with GPUKM_KERNELS=off."""
    return n_problems * n_clusters * n_values.bit_length() * (4e-5 + 3e-8 * n_values)


# The array code's shortcuts. Suite `calls`, with GPUKM_KERNELS=off.
MAX_DIRECT_DIFFERENCES = 8192  # up to this many, taking them all costs less than screening
MAX_EXTRA_CANDIDATES = 2  # for each row; with more, a float64 screen costs less than their exact distances

# The CPU kernels' choices. Suite `shapes`.
SCREEN_SETUP_CYCLES = 60_000
MIN_BYTE_FEATURES = 20  # narrower rows gain nothing from the int8 screen
MIN_BYTE_CENTERS = 16  # with fewer, rounding the rows to bytes costs more than it saves
COLUMNS_PER_CENTER = 12  # with more columns for each centre, turning rows into lanes does not pay
MIN_CENTERS_TO_SKIP = 48
MAX_SHARE_NEAR_PIVOTS = 0.4  # of the centres, that a typical row may still see if pivots are to pay
MIN_PAIRS_TO_NARROW = 8  # exact distances to each centre that repay a float32 copy of the centres
MAX_DIRECT_TRANSFORM_FEATURES = 256  # wider rows are quicker by a matrix product
MAX_PRIVATE_SUMS_BYTES = 1 << 21  # up to this size, each thread adds to its own copy of the sums

# Processor cycles for one row or centre. They size the threads' tasks, so a factor of two is no matter.


def read_cycles(n_features: int) -> float:
    return 10 + n_features / 2


def assign_cycles(n_clusters: int, n_features: int) -> float:
    return 10 + n_features + n_clusters * (0.1 + n_features / 100)


def transform_cycles(n_clusters: int, n_features: int) -> float:
    return (n_clusters + 32) * (2 + n_features / 8)


def sum_cycles(n_limbs: int, n_features: int) -> float:
    return 40 + n_limbs * (n_features + 1)


def direct_cycles(n_rows: int, n_clusters: int, n_features: int) -> float:
    """For all exact distances of a block, less what a screen would spend on preparing the centres."""
    return n_clusters * (n_rows * (10 + n_features / 3) - n_features)


def min_rows_per_center(n_features: int) -> int:
    """With fewer in a task, finding each centre's neighbours costs more than skipping the others saves."""
    return 4 if n_features < MIN_BYTE_FEATURES else 32


def pivot_count(n_rows: int, n_clusters: int) -> int:
    """How many of the centres serve as pivots where rows have no labels yet; 0 if too few could pay."""
    is_large = n_clusters >= 4096 and n_rows >= 1 << 15
    return min(n_clusters // 16, n_rows // 256, 8 * math.isqrt(n_clusters)) if is_large else 0


def sorting_cost_in_centers(n_features: int) -> float:
    """Sorting a row by label costs about as much as scoring it against this many centres."""
    return 400 / (4 + n_features / 4)


# Kernels call the next three.


def exact_pair_cycles(n_features: int) -> int:
    return 24 + n_features // 2


def rescreen_cycles(n_centers: int, n_features: int) -> int:
    """For scoring one tile again in float32."""
    return n_centers * (2 * n_features + 8) + 1000


def min_rows_for_whole_run(n_clusters: int, n_features: int) -> int:
    """Among 64 neighbours, scoring all is cheaper than listing more than this many and writing them back."""
    return 64 - 64 * 400 // (400 + (n_clusters + 16) * (n_features + 4))
