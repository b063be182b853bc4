"""Finds the rows that repeat others, as most of a photo's pixels do."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host

MAX_FEATURES = 8  # wider rows seldom repeat, and a copy of them would be large
MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio (Knuth's multiplicative hash)


class Repeats(NamedTuple):
    """Groups of rows that are equal in value and weight."""

    firsts: np.ndarray  # a row of each group
    order: np.ndarray  # all rows, group after group
    groups: np.ndarray  # of the rows in that order


def find_repeats(data: Dataset, weights: np.ndarray | None) -> Repeats | None:
    """None unless there are at most half as many groups as rows."""
    if data.n_features > MAX_FEATURES:
        return None
    rows = np.arange(data.n_rows)
    columns = [*on_host(data.points(data.take(rows))).T, *([] if weights is None else [weights])]
    keys = np.zeros(data.n_rows, np.uint64)
    for column in columns:
        keys ^= column.view(np.uint64)
        keys ^= keys >> np.uint64(32)
        keys *= MIXER
    # The row's number takes the low bits. A clash of hashes can only split a group, as values are compared.
    row_bits = np.uint64((1 << data.n_rows.bit_length()) - 1)
    order = (np.sort((keys & ~row_bits) | rows.astype(np.uint64)) & row_bits).astype(np.int64)
    is_first = rows == 0
    for column in columns:
        is_first[1:] |= np.diff(column[order]) != 0
    if 2 * np.count_nonzero(is_first) > data.n_rows:
        return None
    return Repeats(order[is_first], order, is_first.cumsum(dtype=np.int32) - 1)
