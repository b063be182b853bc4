"""The start of a fit: one pipeline, whose stages the shape of the job switches on.

1. A coreset stands for all rows.
2. Greedy k-means++ seeds centres on it, and refinement moves them to where they are needed. With
   more effort, several such sets are bred.
3. On a large job with wide rows or very many centres, only some are seeded. Annealing grows them into k.
4. Where Lloyd's rule would be trapped, Hartigan's goes on.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.annealing import anneal, resume_annealing
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset, rare_clusters, sample_size
from gpukm.algorithm.evolution import evolve, resume_evolving
from gpukm.algorithm.hartigan import hartigan
from gpukm.algorithm.loop import converge
from gpukm.algorithm.refinement import MIN_TEXT_FEATURES, refine
from gpukm.algorithm.sampling import Sample
from gpukm.algorithm.state import Run
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

MIN_WIDE_FEATURES = 16
MIN_ANNEALED_WORK = 5e8  # rows x centres x columns; below it, the steps' fixed cost rules
MIN_ANNEALED_CENTERS = 16
MAX_SEEDED_CENTERS = 2048
# Seeding and refining m centres takes about this many times m² distances from a row to a centre.
REFINING_PAIRS = 5000
RARE_BATCH_ROWS_PER_CENTER = 4
MAX_RARE_SHARE = 0.4
MIN_ROUGH_GAIN = 5e-3  # of a round of refinement, if annealing is to follow

# Hartigan's rule keeps about 160 bytes for each row, which only few rows or wide ones have room for.
MAX_TRANSFERRED_ROWS = 1 << 18
MIN_FEATURES_FOR_ANY_ROWS = 128
# It gains little once clusters are large for their width, or after annealing unless they are small.
TRAPPED_ROWS_PER_COLUMN = 8
MAX_TRAPPED_ROWS = 256
MAX_ANNEALED_TRAPPED_ROWS = 48
MAX_TRANSFER_ROUNDS = 20
MAX_ANNEALED_TRANSFER_ROUNDS = 6
MIN_TRANSFER_GAIN = 4e-5
ROUNDS_PER_SEARCH = 2


class Plan(NamedTuple):
    n_seeded: int
    n_sampled: int  # 0 if the start needs no sample
    anneals: bool


def plan(config: FitConfig, n_rows: int, n_features: int) -> Plan:
    k = config.n_clusters
    is_seeded = config.init == "k-means++"
    if not (is_seeded or config.effort):
        return Plan(k, 0, anneals=False)
    is_wide = n_features >= MIN_WIDE_FEATURES
    is_large = k >= MIN_ANNEALED_CENTERS and n_rows * k * n_features >= MIN_ANNEALED_WORK
    # A batch of text is sparse, yet every step would rewrite all the dense centres.
    pays = n_features < MIN_TEXT_FEATURES and ((is_wide and is_large) or k > MAX_SEEDED_CENTERS)
    anneals = is_seeded and config.effort > 0 and pays
    if anneals:
        k = min(k, MAX_SEEDED_CENTERS)
    if anneals and is_wide:  # as many as about one pass over all rows pays for
        affordable = math.isqrt(config.effort * n_rows * config.n_clusters // REFINING_PAIRS)
        k = min(k, max(affordable, MIN_ANNEALED_CENTERS))
    return Plan(k, sample_size(n_features, k, max(config.effort, 1)), anneals)


def first_centers(data: Dataset, config: FitConfig, sample: Sample | None, run: Run) -> Centers:
    """The centres that `config.init` asks for."""
    if isinstance(config.init, Centers):
        return config.init
    rng = run.rng("seeding")
    if callable(config.init):
        return config.init(rng)
    if config.init == "random":
        return data.centers_at(data.take(seeding.random_rows(data, config.n_clusters, rng)))
    assert sample is not None
    return data.centers_at(sample.data.take(seeding.greedy_rows(sample, config.n_clusters, rng, run)))


def start(data: Dataset, config: FitConfig, stages: Plan, sample: Sample | None, run: Run) -> Centers:
    if saved := run.resumed("transferring"):
        assert saved.centers is not None
        centers = saved.centers
    elif saved := run.resumed("annealing"):
        centers = resume_annealing(data, saved, config.n_clusters, config.effort, run)
    elif not (sample and config.effort):
        return first_centers(data, config, sample, run)
    elif saved := run.resumed("evolving"):
        centers = resume_evolving(sample.data, saved, run)
    elif stages.anneals:
        centers = _annealed(data, config, stages.n_seeded, sample, run)
    else:
        centers = _refined(data, config, sample, run)
    rows_per_center = data.stats.n_weighted_rows / config.n_clusters / config.effort
    is_text = data.n_features >= MIN_TEXT_FEATURES
    max_rows = min(TRAPPED_ROWS_PER_COLUMN * data.n_features, MAX_TRAPPED_ROWS)
    is_trapped = is_text or rows_per_center <= max_rows
    if config.n_clusters == 1 or not is_trapped:
        return centers
    has_room = data.n_rows <= MAX_TRANSFERRED_ROWS or data.n_features >= MIN_FEATURES_FOR_ANY_ROWS
    if sample and not stages.anneals:
        return transfer(data if has_room else sample.data, centers, config.effort, run)
    if has_room and rows_per_center <= MAX_ANNEALED_TRAPPED_ROWS:
        return transfer(data, centers, config.effort, run, is_annealed=True)
    return centers


def _refined(data: Dataset, config: FitConfig, sample: Sample, run: Run) -> Centers:
    """Each unit of effort refines one set of centres, and several are then bred."""
    centers = first_centers(data, config, sample, run)
    founders = [refine(sample.data, centers, run, is_thorough=config.effort > 1).centers]
    if config.effort == 1 or config.n_clusters == 1:
        return founders[0]
    for number in range(1, config.effort):
        own_run = run.branch(number)
        if config.init == "k-means++":
            centers = first_centers(data, config, sample, own_run)
        founders.append(refine(sample.data, centers, own_run, is_thorough=True).centers)
    return evolve(sample.data, founders, run)


def _annealed(data: Dataset, config: FitConfig, n_seeded: int, sample: Sample, run: Run) -> Centers:
    most_seeded = min(config.n_clusters, MAX_SEEDED_CENTERS)
    while True:
        seeds = first_centers(data, config._replace(n_clusters=n_seeded), sample, run)
        refined = refine(sample.data, seeds, run, min_gain=MIN_ROUGH_GAIN)
        is_rare = rare_clusters(data, sample, refined, RARE_BATCH_ROWS_PER_CENTER * config.n_clusters)
        if n_seeded == most_seeded or np.count_nonzero(is_rare) <= MAX_RARE_SHARE * n_seeded:
            return anneal(data, refined.centers, is_rare, config.n_clusters, config.effort, run)
        # Outliers have taken many of the seeds, and others without one would drag centres about. Seed more.
        n_seeded = min(4 * n_seeded, most_seeded)
        sample = coreset(data, n_seeded, sample_size(data.n_features, n_seeded, config.effort), run)


def transfer(data: Dataset, centers: Centers, effort: int, run: Run, is_annealed: bool = False) -> Centers:
    """Hartigan's rule.

    Annealed centres move so little that one search for each row's candidates is enough.
    """
    max_rounds = MAX_ANNEALED_TRANSFER_ROUNDS if is_annealed else MAX_TRANSFER_ROUNDS
    rounds_per_search = max_rounds if is_annealed else ROUNDS_PER_SEARCH
    rounds = hartigan(
        data, centers, MIN_TRANSFER_GAIN / effort, rounds_per_search, partial(run.rng, "transferring")
    )
    # The rounds remember something of every row, so a fit that is broken off among them goes on from here.
    run.report("transferring", 0, max_rounds * effort, centers, memory=())
    return converge(rounds, max_rounds * effort, run, "transferring")[0]
