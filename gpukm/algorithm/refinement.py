"""Moves centres from crowded regions to starved ones, which Lloyd's rule cannot do.

A round splits the costliest clusters, lets the centres settle, merges as many pairs as cheaply as it
can, and lets the rest settle. It is kept only if the sample's cost falls. Growing and shrinking the set
of centres is the idea of Fritzke's breathing k-means.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import SILENT, Progress, converge
from gpukm.algorithm.sampling import Sample

SETTLING_ITERATIONS = 5
SETTLING_TOLERANCE = 1e-4
# A round that saves less than this share of the cost has failed, and the next one moves half as many.
LEAST_GAIN = 1e-4
SPLIT_STEP = 0.1
MAX_CENTERS_TO_TABULATE = 48

# For each unit of effort. Work is rows times centres times columns, counted once a round.
MAX_ROUNDS = 12
MAX_WORK = 3e10
# A round on a small sample costs far more than the fit itself. Beyond one for this many pairs of a row
# and a centre, it is tried only while some cluster's error stands out by more than a merge would cost.
PAIRS_PER_ROUND = 25_000
MIN_CLUSTERS_TO_INSPECT = 4


class Partition(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray
    masses: np.ndarray  # each row's weighted squared distance
    errors: np.ndarray  # their sum in each cluster
    cost: float


def refine(
    sample: Sample,
    centers: np.ndarray,
    effort: int,
    variance: float,
    rng: np.random.RandomState,
    progress: Progress = SILENT,
) -> np.ndarray:
    data, n_clusters = sample.data, len(centers)
    n_pairs = data.n_rows * n_clusters
    n_rounds = effort * int(min(MAX_ROUNDS, max(MAX_WORK // (n_pairs * data.n_features), 2)))
    n_blind_rounds = n_pairs // PAIRS_PER_ROUND if effort == 1 else n_rounds
    if n_clusters == 1 or (n_clusters < MIN_CLUSTERS_TO_INSPECT and not n_blind_rounds):
        return centers
    update = Lloyd(data, SETTLING_TOLERANCE * variance)

    def settled(centers: np.ndarray, n_iter: int = SETTLING_ITERATIONS) -> np.ndarray:
        return data.to_host(converge(update, centers, n_iter)[0])

    progress.begin("refining", n_rounds)
    best = _partition(sample, settled(centers, 2 * SETTLING_ITERATIONS))
    n_moved, n_retries = -(-n_clusters // 4), effort
    for number in range(n_rounds):
        if not best.cost or (number >= n_blind_rounds and not _is_lopsided(sample, best)):
            break
        centers = settled(_split(sample, best, n_moved, rng))
        while len(centers) > n_clusters:
            centers = _merged(sample, centers, len(centers) - n_clusters)
        trial = _partition(sample, settled(centers))
        progress.advance()
        has_failed = trial.cost > best.cost * (1 - LEAST_GAIN)
        best = trial if trial.cost < best.cost else best
        if has_failed:
            n_retries -= n_moved == 1
            if not n_retries:
                break
            n_moved = n_moved // 2 or -(-n_clusters // 4)
    return best.centers


def _partition(sample: Sample, centers: np.ndarray) -> Partition:
    labels, costs = sample.data.closest(centers)
    masses = sample.weights * costs
    # Both sums add one term after another, so they come out the same on every machine.
    errors = np.bincount(labels, masses, len(centers))
    return Partition(centers, labels, masses, errors, errors.cumsum()[-1])


def _split(sample: Sample, partition: Partition, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Add a centre beside each of about the costliest ones, a step towards one of its outlying rows."""
    centers, labels, masses, errors, _ = partition
    # The jitter keeps a failed round from being repeated.
    costliest = np.argsort(-errors * (1 + rng.random_sample(len(errors))), kind="stable")[:count]
    costliest = costliest[errors[costliest] > 0]
    is_split = np.zeros(len(centers), bool)
    is_split[costliest] = True
    members = np.flatnonzero(is_split[labels])
    luck = rng.random_sample(len(members))
    appeal = masses[members] * luck * luck
    most_appeal, outlying = np.zeros(len(centers)), np.zeros(len(centers), np.int64)
    np.maximum.at(most_appeal, labels[members], appeal)
    winners = members[appeal == most_appeal[labels[members]]]
    np.maximum.at(outlying, labels[winners], winners)
    steps = sample.data.points(sample.values[outlying[costliest]]) - centers[costliest]
    return np.concatenate([centers, sample.data.as_centers(centers[costliest] + SPLIT_STEP * steps)])


def _is_lopsided(sample: Sample, partition: Partition) -> bool:
    errors = np.sort(partition.errors)
    losses = _cheapest_merges(sample, partition.centers, partition.labels)[2]
    return bool(errors[-1] - errors[len(errors) // 4] > losses.min())


def _cheapest_merges(
    sample: Sample, centers: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each centre's nearest neighbour, its share of their joint weight, and what merging them costs."""
    data, numbers = sample.data, np.arange(len(centers))
    weights = np.bincount(labels, sample.weights, len(centers))
    if len(centers) <= MAX_CENTERS_TO_TABULATE:
        table = data.between(centers, centers)
        table[numbers, numbers] = np.inf
        partners, squared = table.argmin(axis=1), table.min(axis=1)
    else:
        nearest, distances = data.subset(centers, None).nearest(centers, 2, np.dtype(np.float64))
        # A centre's twin may come before the centre itself.
        partners = np.where(nearest[:, 1] == numbers, nearest[:, 0], nearest[:, 1])
        squared = 2 * distances[:, 1] if data.unit else distances[:, 1] * distances[:, 1]
    shares = weights / np.maximum(weights + weights[partners], 5e-324)
    return partners, shares, shares * weights[partners] * squared  # Ward's criterion


def _merged(sample: Sample, centers: np.ndarray, count: int) -> np.ndarray:
    """Merge up to `count` separate pairs of neighbouring centres, those that add least to the cost."""
    data = sample.data
    partners, shares, losses = _cheapest_merges(sample, centers, data.labels(centers))
    taken: set[int] = set()
    dropped: list[int] = []
    for center in np.argsort(losses, kind="stable")[: 2 * count].tolist():
        pair = center, int(partners[center])
        if len(dropped) < count and taken.isdisjoint(pair):
            taken.update(pair)
            dropped.append(center)
    kept, merged = partners[dropped], centers.copy()
    merged[kept] += shares[dropped, None] * (centers[dropped] - centers[kept])
    merged[kept] = data.as_centers(merged[kept])
    # Opposite unit centres cancel, and a centre needs a direction.
    merged = np.where(merged.any(axis=1, keepdims=True), merged, centers) if data.unit else merged
    return np.delete(merged, dropped, axis=0)
