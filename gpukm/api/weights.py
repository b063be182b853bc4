"""Checks `sample_weight`."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.api.arrays import to_numpy
from gpukm.backend.arithmetic.exact import LARGEST_VALUE, SMALLEST_VALUE

ALL_ZERO_WEIGHTS = "sample_weight is all zero; at least one row needs a non-zero weight."


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_numpy(sample_weight, "sample_weight"), dtype=np.float64, order="C")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    check_weight_shape(weights.shape, n_rows)
    if not check_weights(weights).any():
        raise ValueError(ALL_ZERO_WEIGHTS)
    return weights


def check_weight_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {shape}, but X has {n_rows} rows.")


def check_weights(weights: np.ndarray, first_row: int = 0) -> np.ndarray:
    is_usable = (weights == 0) | ((weights >= SMALLEST_VALUE) & (weights <= LARGEST_VALUE))
    if not is_usable.all():
        row = int(is_usable.argmin())
        weight = weights[row]
        fault = "NaN" if np.isnan(weight) else f"negative ({weight:g})" if weight < 0 else f"{weight:g}"
        raise ValueError(
            f"sample_weight is {fault} at row {first_row + row}. "
            f"Each weight must be 0, or from {SMALLEST_VALUE:g} to {LARGEST_VALUE:g}."
        )
    return weights
