"""Where a fit has got to, as plain data, and the random streams that follow from that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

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
    "labelling",
    "splitting",
]
_STAGE_NUMBERS = {stage: number for number, stage in enumerate(get_args(Stage))}


# Numbers, NumPy arrays, `Centers`, None, and tuples of these. A checkpoint gives named tuples back as plain.
Memory = tuple[Any, ...]


class StepResult(NamedTuple):
    """What an algorithm yields if it has more to tell than its centres."""

    centers: Centers
    memory: Memory | None = None  # all else that the stage needs to go on from here; None if it cannot
    inertia: float | None = None  # of all rows, or an estimate, if the step came by one anyway
    gain: float | None = None  # about how much inertia the step saved


class FitState(NamedTuple):
    stage: Stage
    restart: int
    iteration: int  # steps done in this stage
    max_iter: int  # the most that it may take
    centers: Centers | None = None  # a start may have fewer than k
    memory: Memory | None = None
    inertia: float | None = None
    gain: float | None = None


class Stopped(Exception):
    """An observer raises this to end the fit with what it has."""

    def __init__(self, state: FitState) -> None:
        self.state = state


Observer = Callable[[FitState], object]


class Run(NamedTuple):
    """One start of a fit: all that its random draws depend on, and who hears of its progress."""

    seed: int
    restart: int = 0
    observer: Observer | None = None
    saved: tuple[FitState, ...] = ()  # by an earlier attempt at the same fit

    def rng(self, stage: Stage, step: int = 0) -> np.random.RandomState:
        """A stream that owes nothing to earlier draws, so that any step can be repeated by itself.

        Unlike `Generator`, `RandomState` promises the same numbers in every version of NumPy.
        """
        return np.random.RandomState(np.random.PCG64([self.seed, self.restart, _STAGE_NUMBERS[stage], step]))

    def report(
        self,
        stage: Stage,
        iteration: int,
        max_iter: int,
        centers: Centers | None = None,
        memory: Memory | None = None,
    ) -> None:
        if self.observer:
            self.observer(FitState(stage, self.restart, iteration, max_iter, centers, memory))

    def resumed(self, stage: Stage) -> FitState | None:
        """Where this start was broken off, if that was in this stage."""
        for state in self.saved:
            if state.stage == stage and state.restart == self.restart:
                return state
        return None

    def branch(self, number: int) -> Run:
        """For one of several attempts within a start. It has its own streams."""
        return self._replace(seed=self.seed + (number << 64))

    def silent(self) -> Run:
        """For work inside a step, which observers should not see."""
        return Run(self.seed, self.restart)
