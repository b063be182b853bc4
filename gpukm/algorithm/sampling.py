"""Weighted samples that stand for all rows in the early work of a fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Lottery


class Sample(NamedTuple):
    data: Dataset
    rows: np.ndarray  # where its rows are in the whole data set
    values: Array  # on the host
    weights: np.ndarray


def _seed(rng: np.random.RandomState) -> int:
    return int(rng.randint(2**62, dtype=np.int64))


def uniform_rows(data: Dataset, size: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """About `size` rows drawn by weight and as many evenly, with weights that make up for the rest."""
    lottery = Lottery(_seed(rng), size / data.survey.n_weighted_rows, size / data.total_weight, 0.0)
    return data.draw(None, lottery)


def importance_sample(
    data: Dataset, size: int, centers: np.ndarray | None, rng: np.random.RandomState
) -> Sample:
    """About `size` rows that favour those far from `centers`; all weighted rows if `centers` is None."""
    if centers is None and data.survey.weights is None and data.is_resident:
        rows = np.arange(data.n_rows)
        return Sample(data, rows, data.take(rows), np.ones(data.n_rows))
    if centers is None:
        lottery = Lottery(0, 1.0, 0.0, 0.0)
    else:
        # Subnormal costs would overflow the quotient; they are too small to matter.
        cost = max(data.cost(centers), 1e-290)
        even, by_weight = size / data.survey.n_weighted_rows, size / data.total_weight
        lottery = Lottery(_seed(rng), even / 4, by_weight / 4, size / cost / 2)
    rows, weights = data.draw(centers, lottery)
    values = data.take(rows)
    is_plain = centers is None and data.survey.weights is None
    return Sample(data.subset(values, None if is_plain else weights), rows, values, weights)


def draw_by_mass(masses: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Indices drawn with replacement, each with a chance in proportion to its mass."""
    running = masses.cumsum()
    # Draws lie in (0, total], so that a row without mass is never found.
    return running.searchsorted(np.maximum((1 - rng.random_sample(count)) * running[-1], 5e-324))
