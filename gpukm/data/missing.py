"""Leaves the rows with missing cells out of a data set, and gives them their place again in results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, StoredRows
from gpukm.data.block_reader import LocatedBlock, out_of_range
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.source import is_on_device
from gpukm.utils.spans import spans

NO_LABEL = -1


class CompleteRows(Dataset):
    """The rows of `whole` that have no NaN, numbered as if there were no others. So a fit has their bits."""

    def __init__(self, whole: Dataset, rows: np.ndarray, answers_on_device: bool) -> None:
        vars(self).update(vars(whole.subset(rows)))
        self.whole = whole
        self.rows = rows
        self.answers_on_device = answers_on_device

    def close(self) -> None:
        super().close()
        self.whole.close()


def without_missing(data: Dataset, answers_on_device: bool) -> Dataset:
    """Make a pass, which also raises ValueError if a complete row has a value out of range."""
    missing = np.concatenate(data.map(_missing_rows))
    if not len(missing):
        return data
    is_complete = np.ones(data.n_rows, bool)
    is_complete[missing] = False
    return CompleteRows(data, np.flatnonzero(is_complete), answers_on_device)


def _missing_rows(shard: Shard) -> np.ndarray:
    found = [np.empty(0, np.int64)]
    for located in shard.blocks():
        if not shard.backend.kernels.magnitudes(Block(located.block.values)).largest <= LARGEST_VALUE:
            found += _missing_in_block(shard.backend, located)
    return np.concatenate(found)


def _missing_in_block(backend: Backend, located: LocatedBlock) -> list[np.ndarray]:
    device, values = backend.device, located.block.values
    xp = device.xp
    found = []
    for span in spans(values.shape[0], device.batch_elements * values.shape[0] // values.size):
        part = values[span]
        part = part if sparse.issparse(part) else device.convert(part, np.float64)
        is_missing = _has_cell(part, lambda cells: cells != cells)
        is_faulty = _has_cell(part, lambda cells: xp.abs(cells) > np.float64(LARGEST_VALUE)) & ~is_missing
        if is_faulty.any():
            raise out_of_range(backend, located, span.start + int(xp.flatnonzero(is_faulty)[0]))
        found.append(device.to_host(xp.flatnonzero(is_missing)) + (located.first_row + span.start))
    return found


def _has_cell(values: StoredRows, test: Callable[[Array], Any]) -> Array:
    """Marks the rows in which some stored value passes the test."""
    if not sparse.issparse(values):
        return test(values).any(axis=1)
    passed = np.concatenate([[0], test(values.data).cumsum()])
    return np.diff(passed[values.indptr]) > 0


def given_rows(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """The numbers that these rows have among all that the user gave."""
    return data.rows[rows] if isinstance(data, CompleteRows) else rows


def complete_only(data: Dataset, values: np.ndarray) -> np.ndarray:
    """From an entry for each row that the user gave, those of the data set's rows."""
    return values[data.rows] if isinstance(data, CompleteRows) else values


def with_gaps(data: Dataset, values: Array) -> Array:
    """The reverse of `complete_only`. A missing row gets -1, or NaN among floats."""
    if not isinstance(data, CompleteRows):
        return values
    shape = data.whole.n_rows, *values.shape[1:]
    fill = np.nan if values.dtype.kind == "f" else NO_LABEL
    xp = data.xp if is_on_device(values) else np
    spread = xp.full(shape, fill, values.dtype)
    spread[xp.asarray(data.rows)] = values
    return spread


def ask(data: Dataset, query: Callable[[Dataset, Centers], list[Array]], centers: Centers) -> list[Array]:
    """A query's results, with an entry for each row that the user gave."""
    if not isinstance(data, CompleteRows):
        return query(data, centers)
    device = data.layout.home.device
    with device.activate():
        if data.n_rows:
            results = query(data, centers)
        else:  # any row shows the results' types and widths
            row = np.ones((1, data.n_features))
            stand_in = data.of_points(device.to_device(row) if data.answers_on_device else row)
            results = [result[:0] for result in query(stand_in, centers)]
        return [with_gaps(data, result) for result in results]
