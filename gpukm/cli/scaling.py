"""Standardise rows that may not fit in memory, a block at a time."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from gpukm.data.source import center_dtype
from gpukm.files.blocks import Block
from gpukm.files.reader import FileRows


def fit_scaler(X: FileRows) -> StandardScaler:
    scaler = StandardScaler()
    for block in X.blocks():
        scaler.partial_fit(np.asarray(block, np.float64))
    return scaler


def scaled(scaler: StandardScaler | None, values: np.ndarray) -> np.ndarray:
    if scaler is None or not len(values):
        return values
    return scaler.transform(np.asarray(values, center_dtype(values.dtype)))


def scaled_on_disk(scaler: StandardScaler | None, X: FileRows) -> FileRows:
    if scaler is None:
        return X
    blocks = (Block(scaled(scaler, values), np.ones(len(values), bool)) for values in X.blocks())
    return FileRows(blocks, X.reports)
