"""Standardise the arrays of several files alike, a block at a time."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from gpukm.backend.pairwise import spans
from gpukm.data.source import center_dtype

BLOCK_VALUES = 1 << 18


def _blocks(array: np.ndarray) -> list[slice]:
    return list(spans(len(array), max(BLOCK_VALUES // array.shape[1], 1)))


def fit_scaler(arrays: list[np.ndarray]) -> StandardScaler:
    scaler = StandardScaler()
    for array in arrays:
        for block in _blocks(array):
            scaler.partial_fit(np.asarray(array[block], np.float64))
    return scaler


def scaled(scaler: StandardScaler | None, arrays: list[np.ndarray]) -> list[np.ndarray]:
    if scaler is None:
        return arrays
    results = [np.empty(array.shape, center_dtype(array.dtype)) for array in arrays]
    for array, result in zip(arrays, results, strict=True):
        for block in _blocks(array):
            result[block] = scaler.transform(np.asarray(array[block], result.dtype))
    return results
