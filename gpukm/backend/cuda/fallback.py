"""Uses tuned kernels once they have passed their check, and the array code after any fault."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.cuda import notes
from gpukm.backend.cuda.check import (
    Trial,
    check,
    try_assign,
    try_distances,
    try_magnitudes,
    try_sums,
    try_total,
)
from gpukm.backend.cuda.launch import KernelFault
from gpukm.backend.protocols import Backend, Device, Kernels
from gpukm.backend.types import Array, Block, MagnitudeRange, PreparedCenters, Rounding, RowState

Result = TypeVar("Result")

ONE_COLUMN = Block(np.empty((0, 1)))


class KernelsWithFallback:
    """A call that meets a fault is made again on the array code, which overwrites whatever it had written."""

    def __init__(self, device: Device, tuned: Kernels, arrays: Kernels) -> None:
        self._device = device
        self.tuned = tuned
        self._arrays = arrays
        self.fault = ""
        self._lock = threading.RLock()
        self._passed: set[tuple[Any, ...]] = set()

    def _run(
        self, call: Callable[[Kernels], Result], trial: Trial | None = None, block: Block | None = None
    ) -> Result:
        try:
            if trial and block and not self.fault:
                self._check_once(trial, block)
            if not self.fault:
                return call(self.tuned)
        except KernelFault as fault:
            self._give_up(str(fault))
        return call(self._arrays)

    def _check_once(self, trial: Trial, block: Block) -> None:
        kind = trial, block.values.dtype, block.values.shape[1], block.weights is None, block.scales is None
        if kind not in self._passed:
            with self._lock:
                if kind not in self._passed:
                    check(Backend(self._device, self.tuned), trial, block)
                    self._passed.add(kind)
                    if trial is try_assign:
                        notes.record_compiled(block.values.shape[1])

    def _give_up(self, fault: str) -> None:
        with self._lock:
            if self.fault:
                return
            self.fault = fault
        warnings.warn(f"gpukm uses slower CuPy array code on {self._device.name}: {fault}", RuntimeWarning, 2)

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return max(kernels.workspace_bytes(n_clusters, n_features) for kernels in (self.tuned, self._arrays))

    def load(self, values: Array) -> Array:
        return self._arrays.load(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return self._arrays.pick(block, rows)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        return self._run(lambda kernels: kernels.magnitudes(block), try_magnitudes, block)

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return self._run(lambda kernels: kernels.prepare_centers(centers, previous))

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        self._run(lambda kernels: kernels.assign(block, prepared, state), try_assign, block)
        if sums is not None:
            self.accumulate(block, state, sums)

    def nearest(
        self,
        block: Block,
        prepared: PreparedCenters,
        count: int,
        validate: Callable[[], object] | None = None,
    ) -> Array:
        return self._run(lambda kernels: kernels.nearest(block, prepared, count, validate), try_assign, block)

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        return self._run(lambda kernels: kernels.transform(block, prepared, dtype))

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        return self._run(
            lambda kernels: kernels.distances(block, prepared, labels, rows), try_distances, block
        )

    def total(self, values: Array) -> int:
        return self._run(lambda kernels: kernels.total(values), try_total, ONE_COLUMN)

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        self._run(lambda kernels: kernels.accumulate(block, state, sums), try_sums, block)

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        """Checked with `accumulate`, which made the sums."""
        return self._run(lambda kernels: kernels.move_centers(sums, centers, prior_weights, rounding))
