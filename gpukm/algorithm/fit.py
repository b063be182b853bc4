"""A whole k-means fit: a start, Lloyd on all rows, and the choice among restarts."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.one_column import optimal_start
from gpukm.algorithm.relocation import serve_far_rows
from gpukm.algorithm.start import plan, start
from gpukm.algorithm.state import Run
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


def fits(data: Dataset, config: FitConfig, run: Run) -> Iterator[Fit]:
    """Yield the outcome of each restart. They share one sample."""
    is_default = config.init == "k-means++" and config.effort > 0
    if is_default and data.n_features == 1 and not data.metric.normalizes:
        optimum = optimal_start(data, config.n_clusters, run)
        if optimum is not None:  # every restart would end the same
            yield from repeat(finish(Assignment(data, optimum), config, run), config.n_init)
            return
    stages = plan(config, data.n_rows, data.n_features)
    sample = coreset(data, stages.n_seeded, stages.n_sampled, run) if stages.n_sampled else None
    for restart in range(config.n_init):
        run = run._replace(restart=restart)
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


def best_of(outcomes: Iterator[Fit]) -> Fit:
    best = next(outcomes)
    for outcome in outcomes:
        if outcome.assignment.cost() < best.assignment.cost() * (1 - TIE_MARGIN):
            best = outcome
    return best
