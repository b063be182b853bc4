"""Matches the cluster numbers of several labellings, and lets them vote on each row."""

from __future__ import annotations

import numpy as np
from scipy import sparse


def match_clusters(
    labels: np.ndarray, reference: np.ndarray, k: int, weights: np.ndarray | None
) -> np.ndarray:
    """The new number of each cluster in `labels`, such that the most weight agrees with `reference`."""
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    weights = np.ones(len(labels)) if weights is None else weights / weights.max()
    if k * k <= len(labels):
        pairs = labels.astype(np.intp) * k + reference
        overlaps = sparse.csr_array(np.bincount(pairs, weights, k * k).reshape(k, k))
    else:
        overlaps = sparse.csr_array((weights, (labels, reference)), shape=(k, k))
    # The solver has to match every cluster, so each has a dummy partner that any real overlap beats.
    overlaps.data += 1
    choices = sparse.hstack([overlaps, sparse.eye_array(k)], format="csr")
    numbering = min_weight_full_bipartite_matching(choices, maximize=True)[1]
    numbering[numbering >= k] = np.setdiff1d(np.arange(k), numbering)
    return numbering


def count_votes(ballots: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most common label, the earliest ballot's in a tie, and how many ballots give it."""
    winners = ballots[0].astype(np.int32)
    votes = _support(ballots[0], ballots)
    # A label with half of the votes cannot be beaten.
    open_rows = np.flatnonzero(votes < len(ballots) / 2)
    open_ballots = [labels[open_rows] for labels in ballots]
    for labels in open_ballots[1:]:
        support = _support(labels, open_ballots)
        is_better = support > votes[open_rows]
        winners[open_rows[is_better]], votes[open_rows[is_better]] = labels[is_better], support[is_better]
    return winners, votes


def _support(labels: np.ndarray, ballots: list[np.ndarray]) -> np.ndarray:
    votes = np.zeros(len(labels), np.min_scalar_type(len(ballots)))
    for other in ballots:
        votes += other == labels
    return votes
