"""Lay rows of any width out on a plane."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.decomposition import PCA

from gpukm.api.frames import Frame, dense

Columns = Sequence[str | int] | None
Names = Sequence[str] | None

PCA_ROWS = 10_000
PCA_VALUES = 2**22
# A name such as "$ in, $ out" is not a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class View:
    """One or two columns as they are, or the first two principal components.

    `points` has shape (2, n_rows). A single column has y = 0. `is_placed` is False for the rows that lack a
    value which their place needs.
    """

    def __init__(self, frame: Frame, columns: Columns) -> None:
        self.n_rows, self.n_features = n, d = frame.n_rows, frame.n_features
        self._components: np.ndarray | None = None
        if columns is not None:
            self._columns = positions(columns, frame)
            if len(self._columns) not in (1, 2):
                raise ValueError(f"columns must name the one or two columns to draw, not {list(columns)}.")
        else:
            self._columns = list(range(min(d, 2)))
        self._titles = [*(frame.names[j] for j in self._columns), "rows"][:2]
        if columns is None and d > 2 and n > 2:
            self._find_components(frame)
        self.is_one_column = len(self._columns) == 1

        self.points = np.empty((2, n))
        for span, block in frame.blocks():
            self.points[:, span] = self.project(block)
        self.is_placed = ~np.isnan(self.points).any(axis=0)
        if not self.is_placed.any():
            raise ValueError("Every row of X holds NaN, so there is nothing to draw.")
        self.points[:, ~self.is_placed] = np.nan
        self.low, self.high = np.nanmin(self.points, axis=1), np.nanmax(self.points, axis=1)
        if not np.isfinite([self.low, self.high]).all():
            raise ValueError("X holds infinity, which cannot be drawn.")

    def _find_components(self, frame: Frame) -> None:
        size = min(PCA_ROWS, max(PCA_VALUES // frame.n_features, 100), frame.n_rows)
        rows = np.random.default_rng(0).choice(frame.n_rows, size, replace=False)
        sample = dense(frame.take(np.sort(rows)))
        sample = sample[np.isfinite(sample).all(axis=1)]
        if len(sample) < 2:
            raise ValueError("Nearly every row of X holds NaN or infinity. Pick two to draw with `columns`.")
        with np.errstate(invalid="ignore"):  # Rows that are all alike have no variance to share out.
            pca = PCA(2, random_state=0).fit(sample)
        self._mean, self._components = pca.mean_, np.ascontiguousarray(pca.components_)
        shares = np.nan_to_num(pca.explained_variance_ratio_)
        self._titles = [
            f"PC{i + 1}, {shares[i]:.0%} of variance (led by {frame.names[abs(axis).argmax()]})"
            for i, axis in enumerate(pca.components_)
        ]

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Return the x and y of each row, with shape (2, len(rows))."""
        if rows.shape[1] != self.n_features:
            raise ValueError(f"The centres have {rows.shape[1]} columns, but X has {self.n_features}.")
        if self._components is not None:
            return self._components @ (rows - self._mean).T
        if self.is_one_column:
            return np.stack([rows[:, self._columns[0]], np.zeros(len(rows))])
        return rows.T[self._columns].astype(np.float64)

    def label_axes(self, ax: Axes) -> None:
        n_missing = self.n_rows - np.count_nonzero(self.is_placed)
        note = f"\n(rows with missing values, not drawn: {n_missing:,})" if n_missing else ""
        ax.set_xlabel(self._titles[0] + note, **PLAIN_TEXT)
        ax.set_ylabel(self._titles[1], **PLAIN_TEXT)


def positions(columns: Sequence[str | int], frame: Frame) -> list[int]:
    """Where the columns that a user gave by name or number are among those of the frame."""
    found = []
    for column in [columns] if isinstance(columns, str) else columns:
        if isinstance(column, str) and column in frame.names:
            found.append(frame.names.index(column))
        elif not isinstance(column, str) and column in frame.positions:
            found.append(frame.positions[column])
        else:
            raise ValueError(f"X has no column {column!r} that holds numbers.")
    return found
