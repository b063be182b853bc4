"""Breeds better centres from several refined sets, for those who will wait.

A child takes all the centres of two parents, and merges them down to k by Ward's criterion. So in each region
it can keep whichever parent did better. This is Fränti's genetic algorithm ("Genetic algorithm with
deterministic crossover for vector quantization", 2000), with a mutation and a local search for each child as
in Gribel and Vidal's HG-means (2019).
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from gpukm.algorithm.loop import converge
from gpukm.algorithm.refinement import MIN_KEPT_GAIN, breathe, improve, merge_down
from gpukm.algorithm.state import FitState, Run, StepResult
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

CHILDREN_PER_MEMBER = 6
MAX_ITERATIONS = 30  # of each child's local search
MIN_GAIN = 1e-5


class _Member(NamedTuple):
    cost: float
    centers: Centers


def evolve(sample: Dataset, founders: list[Centers], run: Run) -> Centers:
    population = [_searched(Assignment(sample, centers), run) for centers in founders]
    generations = _generations(sample, population, 0, run)
    return converge(generations, CHILDREN_PER_MEMBER * len(founders), run, "evolving")[0]


def resume_evolving(sample: Dataset, saved: FitState, run: Run) -> Centers:
    assert saved.memory is not None
    generations = _generations(sample, list(map(_Member._make, saved.memory)), saved.iteration, run)
    return converge(generations, saved.max_iter, run, "evolving", saved)[0]


def _searched(assignment: Assignment, run: Run) -> _Member:
    improve(assignment, MAX_ITERATIONS, MIN_GAIN * assignment.cost(), run)
    return _Member(assignment.cost(), assignment.centers)


def _generations(sample: Dataset, population: list[_Member], n_done: int, run: Run) -> Iterator[StepResult]:
    """Yield the best member after each child, which takes the worst one's place if it is better and new."""
    n_clusters = len(population[0].centers)
    for number in count(n_done):
        rng = run.rng("evolving", number)
        parents = [population[index].centers.values for index in rng.permutation(len(population))[:2]]
        crossed = Assignment(sample, Centers(sample.xp.concatenate(parents)))
        merge_down(crossed, n_clusters, is_careful=True)
        child = _searched(crossed, run)
        if crossed.cost():
            mutant = _searched(breathe(crossed, crossed.cluster_totals(), 1 + rng.randint(2), rng, run), run)
            child = mutant if mutant.cost < child.cost or _is_among(child, population) else child
        population.sort(key=lambda member: member.cost)
        if child.cost < population[-1].cost and not _is_among(child, population):
            population[-1] = child
        best = min(population, key=lambda member: member.cost)
        yield StepResult(best.centers, tuple(population), sample.metric.inertia(best.cost))


def _is_among(child: _Member, population: list[_Member]) -> bool:
    """Copies of one member would leave nothing to cross."""
    return any(abs(child.cost - member.cost) <= MIN_KEPT_GAIN * member.cost for member in population)
