"""Where a fit has got to, as plain data, and the random streams that follow from that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from gpukm.data.centers import Centers

# New stages go at the end, as a stage's place here is part of its random stream.
Stage = Literal[
    "sampling",
    "seeding",
    "refining",
    "annealing",
    "transferring",
    "batches",
    "reassigning",
    "iterating",
    "sweeping",
    "evolving",
]
_STAGE_NUMBERS = {stage: number for number, stage in enumerate(get_args(Stage))}


class FitState(NamedTuple):
    stage: Stage
    restart: int
    iteration: int  # steps done in this stage
    max_iter: int  # the most that it may take
    centers: Centers | None  # None until there are k of them


Observer = Callable[[FitState], object]


class Run(NamedTuple):
    """One start of a fit: all that its random draws depend on, and who hears of its progress."""

    seed: int
    restart: int = 0
    observer: Observer | None = None

    def rng(self, stage: Stage, step: int = 0) -> np.random.RandomState:
        """A stream that owes nothing to earlier draws, so that any step can be repeated by itself.

        Unlike `Generator`, `RandomState` promises the same numbers in every version of NumPy.
        """
        return np.random.RandomState(np.random.PCG64([self.seed, self.restart, _STAGE_NUMBERS[stage], step]))

    def report(self, stage: Stage, iteration: int, max_iter: int, centers: Centers | None = None) -> None:
        if self.observer:
            self.observer(FitState(stage, self.restart, iteration, max_iter, centers))

    def branch(self, number: int) -> Run:
        """For one of several attempts within a start. It has its own streams."""
        return self._replace(seed=self.seed + (number << 64))

    def silent(self) -> Run:
        """For work inside a step, which observers should not see."""
        return Run(self.seed, self.restart)
