"""The one iteration loop. An algorithm is a generator of centres, which ends when they have converged."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from gpukm.algorithm.state import FitState, Run, Stage
from gpukm.data.centers import Centers


def iterate(steps: Iterator[Centers], max_iter: int, run: Run, stage: Stage) -> Iterator[FitState]:
    """Yield the state after each step, once the run's observer has seen it."""
    run.report(stage, 0, max_iter)
    for iteration, centers in enumerate(islice(steps, max_iter), start=1):
        run.report(stage, iteration, max_iter, centers)
        yield FitState(stage, run.restart, iteration, max_iter, centers)


def converge(steps: Iterator[Centers], max_iter: int, run: Run, stage: Stage) -> tuple[Centers, int]:
    """The last centres of an algorithm that takes at least one step, and how many it took."""
    last = None
    for state in iterate(steps, max_iter, run, stage):
        last = state
    assert last is not None and last.centers is not None
    return last.centers, last.iteration
