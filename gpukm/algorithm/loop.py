"""The one iteration loop. An algorithm is a generator of centres, which ends when they have converged."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from gpukm.algorithm.state import FitState, Run, Stage, StepResult
from gpukm.data.centers import Centers


def iterate(
    steps: Iterator[Centers | StepResult], max_iter: int, run: Run, stage: Stage, n_done: int = 0
) -> Iterator[FitState]:
    """Yield the state after each step, once the run's observer has seen it."""
    run.report(stage, n_done, max_iter)
    for iteration, step in enumerate(islice(steps, max_iter - n_done), start=n_done + 1):
        result = step if isinstance(step, StepResult) else StepResult(step)
        state = FitState(stage, run.restart, iteration, max_iter, *result)
        if run.observer:
            run.observer(state)
        yield state


def converge(
    steps: Iterator[Centers | StepResult],
    max_iter: int,
    run: Run,
    stage: Stage,
    saved: FitState | None = None,
) -> tuple[Centers, int]:
    """An algorithm's last centres, and how many steps it took.

    It takes one at least, or goes on from `saved`.
    """
    last = saved
    for state in iterate(steps, max_iter, run, stage, saved.iteration if saved else 0):
        last = state
    assert last is not None and last.centers is not None
    return last.centers, last.iteration
