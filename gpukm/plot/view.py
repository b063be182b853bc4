"""Lay rows of any width out on a plane."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse
from sklearn.decomposition import PCA

from gpukm.api.inputs import Rows, read_rows, to_numpy

PCA_ROWS = 10_000
PCA_VALUES = 2**22
BLOCK_VALUES = 2**18


class View:
    """Two columns as they are, one column against the row number, or the first two principal components."""

    def __init__(self, X: Any, columns: Sequence[str | int] | None, names: Sequence[str] | None) -> None:
        if names is None:
            names = getattr(X, "columns", None)
        rows = read_rows(X)
        self.n_rows, self.n_features = n, d = rows.shape
        titles = [f"column {j}" for j in range(d)] if names is None else [str(name) for name in names]
        if len(titles) != d:
            raise ValueError(f"names has {len(titles)} entries, but X has {d} columns.")

        self._components = None
        if columns is not None:
            self._columns = [_position(column, titles) for column in columns]
            if len(self._columns) != 2:
                raise ValueError(f"columns must name the two columns to draw, not {list(columns)}.")
        elif d <= 2 or n < 3:
            self._columns = list(range(min(d, 2)))
        else:
            sample = _sample(rows, min(PCA_ROWS, max(PCA_VALUES // d, 100)))
            with np.errstate(invalid="ignore"):  # Rows that are all alike have no variance to share out.
                pca = PCA(2, random_state=0).fit(sample)
            self._mean, self._components = pca.mean_, np.ascontiguousarray(pca.components_)
            shares = np.nan_to_num(pca.explained_variance_ratio_)
            self._titles = [
                f"PC{i + 1}, {shares[i]:.0%} of variance (led by {titles[abs(axis).argmax()]})"
                for i, axis in enumerate(pca.components_)
            ]
        if self._components is None:
            self._titles = [*(titles[j] for j in self._columns), "row"][:2]

        self.points = np.empty((2, n))
        done, step = 0, max(1, BLOCK_VALUES // d)
        for source in rows.sources:
            for start in range(0, source.n_rows, step):
                block = _dense(source.part(start, start + step).read())
                self.points[:, done : done + len(block)] = self.project(block)
                done += len(block)
        if d == 1:
            self.points[1] = np.arange(n)
        self.low, self.high = self.points.min(axis=1), self.points.max(axis=1)
        if not np.isfinite([self.low, self.high]).all():
            raise ValueError("X holds NaN or infinity, which cannot be drawn.")

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Return the x and y of each row, with shape (2, len(rows))."""
        if rows.shape[1] != self.n_features:
            raise ValueError(f"The centres have {rows.shape[1]} columns, but X has {self.n_features}.")
        if self._components is not None:
            return self._components @ (rows - self._mean).T
        if len(self._columns) == 1:
            return np.stack([rows[:, 0], np.full(len(rows), (self.n_rows - 1) / 2)])
        return rows.T[self._columns].astype(np.float64)

    def label_axes(self, ax: Axes) -> None:
        # A name such as "$ in, $ out" is not a formula.
        ax.set_xlabel(self._titles[0], parse_math=False, usetex=False)
        ax.set_ylabel(self._titles[1], parse_math=False, usetex=False)


def _dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else to_numpy(values)


def _sample(rows: Rows, size: int) -> np.ndarray:
    rng, share = np.random.default_rng(0), min(size / rows.shape[0], 1)
    parts = []
    for source in rows.sources:
        chosen = rng.choice(source.n_rows, math.ceil(share * source.n_rows), replace=False)
        parts.append(_dense(source.take(np.sort(chosen))).astype(np.float64))
    return np.concatenate(parts)


def _position(column: str | int, titles: list[str]) -> int:
    if isinstance(column, str) and column in titles:
        return titles.index(column)
    if not isinstance(column, str) and -len(titles) <= column < len(titles):
        return column
    raise ValueError(f"X has no column {column!r}.")
