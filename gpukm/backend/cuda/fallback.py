"""Uses tuned kernels once they have passed their check, and the array code after any fault."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.cuda import check as trials
from gpukm.backend.cuda import notes
from gpukm.backend.cuda.check import Kind, Trial, check
from gpukm.backend.cuda.kernels import TritonKernels
from gpukm.backend.cuda.launch import KernelFault
from gpukm.backend.cuda.tiles import MAX_COUNT, RANKS_BY_COUNT, is_sifted
from gpukm.backend.protocols import Device, Kernels
from gpukm.backend.types import Array, Block, Groups, MagnitudeRange, PreparedCenters, Rounding, RowState

Result = TypeVar("Result")

ONE_COLUMN = Kind(np.dtype(np.float64), 1)


class KernelsWithFallback:
    """A call that meets a fault is made again on the array code, which overwrites whatever it had written."""

    def __init__(self, device: Device, tuned: TritonKernels, arrays: Kernels) -> None:
        self._device = device
        self.tuned = tuned
        self._arrays = arrays
        self.fault = ""
        self._lock = threading.RLock()
        self._passed: set[tuple[Any, ...]] = set()

    def _run(self, call: Callable[[Kernels], Result], vet: Callable[[], object] = lambda: None) -> Result:
        """`vet` checks the kernels that the call will launch."""
        try:
            if not self.fault:
                vet()
                return call(self.tuned)
        except KernelFault as fault:
            self._give_up(str(fault))
        return call(self._arrays)

    def _check_once(self, trial: Trial, kind: Kind) -> None:
        if (trial, kind) not in self._passed:
            with self._lock:
                if (trial, kind) not in self._passed:
                    check(self._device, self.tuned, trial, kind)
                    self._passed.add((trial, kind))
                    if trial is trials.try_assign:
                        notes.record_compiled(kind.n_features)

    def _check_screens(
        self, block: Block, prepared: PreparedCenters, count: int, is_grouped: bool = False
    ) -> None:
        if count > MAX_COUNT:
            return
        most = min(most for most in RANKS_BY_COUNT if most >= count)
        if is_grouped:
            self._check_once(trials.try_groups, Kind.of(block, n_nearest=most))
            return
        kind = Kind.of(block, is_sifted=is_sifted(*prepared.centers.shape))
        if count > 1:
            self._check_once(trials.try_nearest, kind._replace(n_nearest=most))
            return
        if self.tuned.tuner.is_due(block, len(prepared.centers)):
            self.tuned.tune(block, prepared)
        self._check_once(trials.try_assign, kind._replace(tile=self.tuned.tuner.tile(block)))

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
        return self._run(
            lambda kernels: kernels.magnitudes(block),
            lambda: self._check_once(trials.try_magnitudes, Kind.of(block)),
        )

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return self._run(lambda kernels: kernels.prepare_centers(centers, previous))

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        self._run(
            lambda kernels: kernels.assign(block, prepared, state),
            lambda: self._check_screens(block, prepared, 1),
        )
        if sums is not None:
            self.accumulate(block, state, sums)

    def nearest(
        self,
        block: Block,
        prepared: PreparedCenters,
        count: int,
        validate: Callable[[], object] | None = None,
        groups: Groups | None = None,
    ) -> Array:
        if validate:
            validate()
        return self._run(
            lambda kernels: kernels.nearest(block, prepared, count, groups=groups),
            lambda: self._check_screens(block, prepared, count, groups is not None),
        )

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        return self._run(
            lambda kernels: kernels.transform(block, prepared, dtype),
            lambda: self._check_once(trials.try_transform, Kind.of(block, result_dtype=dtype)),
        )

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        return self._run(
            lambda kernels: kernels.distances(block, prepared, labels, rows),
            lambda: self._check_once(trials.try_distances, Kind.of(block)),
        )

    def total(self, values: Array) -> int:
        return self._run(
            lambda kernels: kernels.total(values), lambda: self._check_once(trials.try_total, ONE_COLUMN)
        )

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        kind = Kind.of(block, is_weighted=block.weights is not None)
        self._run(
            lambda kernels: kernels.accumulate(block, state, sums),
            lambda: self._check_once(trials.try_sums, kind),
        )

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        """Checked with `accumulate`, which made the sums."""
        return self._run(lambda kernels: kernels.move_centers(sums, centers, prior_weights, rounding))
