"""A whole k-means fit: a start, Lloyd on all rows, and the choice among restarts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

from gpukm.algorithm.completion import completed
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.one_column import optimal_start
from gpukm.algorithm.relocation import serve_far_rows
from gpukm.algorithm.start import plan, start
from gpukm.algorithm.state import FitState, Run, Stopped
from gpukm.algorithm.stopping import StoppingRule
from gpukm.data.assignment import Assignment
from gpukm.data.dataset import Dataset
from gpukm.data.variance import mean_variance

# A refined fit stops when another iteration would save less than this times `tol` of the cost, over
# the effort.
GAIN_PER_TOL = 2
# A restart must win by more than rounding could explain.
TIE_MARGIN = 1e-10


class Fit(NamedTuple):
    assignment: Assignment  # to the fitted centres
    n_iter: int


def best_fit(data: Dataset, config: FitConfig, run: Run) -> Fit:
    """The best of the restarts. One that an observer stops takes part with the centres that it has."""
    best = None
    for saved in run.saved:
        if saved.stage == "labelling":  # the best of the restarts that an earlier attempt finished
            assert saved.centers is not None and saved.memory is not None
            best = Fit(Assignment(data, saved.centers), *saved.memory)
            run = run._replace(restart=saved.restart + 1)
    try:
        for restart, outcome in enumerate(fits(data, config, run), start=run.restart):
            best = _better(best, outcome)
            run._replace(restart=restart).report("labelling", 0, 1, best.assignment.centers, (best.n_iter,))
    except Stopped as stop:
        best = _better(best, stopped_fit(data, config, stop.state, run))
    assert best is not None
    return best


def stopped_fit(data: Dataset, config: FitConfig, state: FitState, run: Run) -> Fit:
    assert state.centers is not None
    run.report("labelling", 0, 1)
    rng = run._replace(restart=state.restart).rng("labelling")
    n_iter = state.iteration if state.stage == "iterating" else 0
    return Fit(completed(data, state.centers, config.n_clusters, rng), n_iter)


def fits(data: Dataset, config: FitConfig, run: Run) -> Iterator[Fit]:
    """Yield the outcome of each restart from the run's own on. They share one sample."""
    first_run = run._replace(restart=0)
    is_default = config.init == "k-means++" and config.effort > 0
    if is_default and data.n_features == 1 and not data.metric.normalizes:
        optimum = optimal_start(data, config.n_clusters, first_run)
        if optimum is not None:  # every restart would end the same
            yield from repeat(finish(Assignment(data, optimum), config, run), config.n_init - run.restart)
            return
    stages = plan(config, data.n_rows, data.n_features)
    sample = None
    for restart in range(run.restart, config.n_init):
        run = run._replace(restart=restart)
        if saved := run.resumed("iterating"):
            yield resume_lloyd(data, saved, run)
            continue
        if stages.n_sampled and not (sample or run.resumed("annealing")):
            sample = coreset(data, stages.n_seeded, stages.n_sampled, first_run)
        assignment = Assignment(data, start(data, config, stages, sample, run))
        if stages.n_seeded < config.n_clusters:  # there may have been more outliers than seeded centres
            serve_far_rows(assignment)
        yield finish(assignment, config, run)


def finish(assignment: Assignment, config: FitConfig, run: Run) -> Fit:
    """Lloyd on all rows."""
    if not config.tol:
        rule = StoppingRule()
    elif config.effort and config.init == "k-means++":
        rule = StoppingRule(min_gain=GAIN_PER_TOL * config.tol / config.effort * assignment.cost())
    else:
        rule = StoppingRule(max_shift=config.tol * mean_variance(assignment.data))
    _, n_iter = converge(lloyd(assignment, rule), config.max_iter, run, "iterating")
    return Fit(assignment, n_iter)


def resume_lloyd(data: Dataset, saved: FitState, run: Run) -> Fit:
    assert saved.centers is not None and saved.memory is not None
    assignment = Assignment(data, saved.centers)
    steps = lloyd(assignment, StoppingRule(*saved.memory), has_moved=True)
    return Fit(assignment, converge(steps, saved.max_iter, run, "iterating", saved)[1])


def best_of(outcomes: Iterator[Fit]) -> Fit:
    best = next(outcomes)
    for outcome in outcomes:
        best = _better(best, outcome)
    return best


def _better(best: Fit | None, outcome: Fit) -> Fit:
    if best is None or outcome.assignment.cost() < best.assignment.cost() * (1 - TIE_MARGIN):
        return outcome
    return best
