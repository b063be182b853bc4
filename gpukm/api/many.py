"""`fit_many`: k-means on many problems of one shape at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gpukm.algorithm.many import Fits, fit_stack, own_labels
from gpukm.api import parameters
from gpukm.api.arrays import read_centers, to_numpy
from gpukm.api.inputs import is_dask, read_rows
from gpukm.api.opening import fit_config, opened, request_for
from gpukm.api.progress import observed_run
from gpukm.backend import devices
from gpukm.data.centers import Centers
from gpukm.data.stack import Stack
from gpukm.utils.spans import spans

Result = TypeVar("Result")

# Problems share their passes up to this many rows. On the host, larger temporaries cost more in fresh pages
# than fewer passes save.
HOST_PART_ROWS = 1 << 19
GPU_PART_ROWS = 1 << 24


@dataclass(frozen=True, eq=False)
class ManyFits:
    """What `fit_many` returns. The first axis of each array is the problem.

    Attributes
    ----------
    centers : ndarray of shape (n_problems, n_clusters, n_features)
    labels : int32 ndarray of shape (n_problems, n_samples)
    inertia : ndarray of shape (n_problems,)
    n_iter : ndarray of shape (n_problems,)
        Lloyd iterations on all rows.
    device : str or list of str
        The `device` that the fit was given, which `predict` uses too.
    """

    centers: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)
    inertia: np.ndarray
    n_iter: np.ndarray
    device: str | Sequence[str] = "auto"

    def predict(self, X: Any) -> np.ndarray:
        """Find each row's nearest centre in its own problem.

        Parameters
        ----------
        X : array of shape (n_problems, any number of rows, n_features)

        Returns
        -------
        labels : int32 ndarray of shape (n_problems, rows)
        """
        X = _three_dimensional(X)
        n_problems, k, n_features = self.centers.shape
        if (X.shape[0], X.shape[2]) != (n_problems, n_features):
            raise ValueError(f"X must have shape ({n_problems}, rows, {n_features}), got {tuple(X.shape)}.")
        values = read_centers(self.centers.reshape(-1, n_features), "centers").reshape(self.centers.shape)

        def label(stack: Stack, part: slice) -> np.ndarray:
            centers = Centers(values[part].reshape(-1, n_features).astype(np.float64))
            return own_labels(stack, stack.nearest(centers), k)

        return np.concatenate(
            _by_parts(label, X, None, k, 2, devices.present(parameters.devices(self.device)))
        )


def fit_many(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    max_iter: int = 300,
    tol: float = 5e-4,
    verbose: int = 0,
    random_state: int | np.random.RandomState | None = None,
    device: str | Sequence[str] = "auto",
) -> ManyFits:
    """Cluster many problems of one shape, all in the same passes.

    Each problem stops by itself, and its result does not depend on the others. Problems of one column get
    their optimum, with ascending centres.

    Parameters
    ----------
    X : array of shape (n_problems, n_samples, n_features)
        From NumPy, CuPy or torch. It may be a strided view.
    n_clusters : int
        In each problem.
    sample_weight : array of shape (n_problems, n_samples) or (n_samples,), optional
    max_iter : int, default=300
    tol : float, default=5e-4
        A problem stops when moving its centres would save less than twice this share of its inertia.
    verbose, random_state, device
        As in `KMeans`.

    Returns
    -------
    ManyFits

    Examples
    --------
    >>> import gpukm
    >>> fits = gpukm.fit_many([[[0.0], [2.0], [9.0]], [[5.0], [1.0], [7.0]]], 2)
    >>> fits.centers[:, :, 0].tolist()
    [[1.0, 9.0], [1.0, 6.0]]
    """
    config = fit_config(n_clusters, "k-means++", 1, max_iter, tol, "auto")
    X = _three_dimensional(X)
    n_problems, n_rows, n_features = X.shape
    if n_rows < n_clusters:
        raise ValueError(f"Each problem has n_samples={n_rows}, which should be >= n_clusters={n_clusters}.")
    weights = _read_weights(sample_weight, n_problems, n_rows)
    with observed_run(random_state, verbose) as run:

        def fit(stack: Stack, _: slice) -> Fits:
            stack.data.stats.check_range(n_features)
            return fit_stack(stack, config, run)

        parts = _by_parts(fit, X, weights, config.n_clusters, config.n_passes, device)
    return ManyFits(*Fits._make(map(np.concatenate, zip(*parts, strict=True))), device)


def _three_dimensional(X: Any) -> Any:
    if is_dask(X):
        raise ValueError("X must be in memory, not in Dask. Call fit_many on each block of problems.")
    if not hasattr(X, "reshape"):
        X = np.asarray(X)
    if len(X.shape) != 3 or not all(X.shape):
        raise ValueError(
            f"X must have shape (problems, rows, columns), each at least 1, got {tuple(X.shape)}. "
            "If each row of a matrix is a problem of one column, pass X[:, :, None]."
        )
    return X


def _read_weights(sample_weight: Any, n_problems: int, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_numpy(sample_weight, "sample_weight"), np.float64)
    if weights.shape not in ((n_problems, n_rows), (n_rows,)):
        raise ValueError(
            f"sample_weight must have shape {(n_problems, n_rows)} or {(n_rows,)}, got {weights.shape}."
        )
    weights = np.broadcast_to(weights, (n_problems, n_rows))
    if not (has_weight := weights.any(axis=1)).all():
        raise ValueError(f"sample_weight is all zero in problem {has_weight.argmin()}.")
    return weights


def _by_parts(
    work: Callable[[Stack, slice], Result],
    X: Any,
    weights: np.ndarray | None,
    k: int,
    n_passes: int,
    device: str | Sequence[str],
) -> list[Result]:
    """Check and place as many problems at a time as the device does well with, and work on them."""
    n_problems, n_rows, n_features = X.shape
    request = request_for(k, n_passes, device, "euclidean", None, "raise")
    is_for_gpu = request.device[0].startswith("cuda") or hasattr(X, "__cuda_array_interface__")
    step = min((GPU_PART_ROWS if is_for_gpu else HOST_PART_ROWS) // n_rows, parameters.MAX_CLUSTERS // k)
    results = []
    for part in spans(n_problems, step):
        rows = read_rows(X[part].reshape(-1, n_features))
        try:
            with opened(rows, None if weights is None else weights[part].ravel(), request) as data:
                data.stats  # noqa: B018 (it checks every value)
                results.append(work(Stack(data, part.stop - part.start), part))
        except ValueError as error:
            if " row " not in str(error):
                raise
            note = f"Rows are counted from the start of problem {part.start}, {n_rows} to each."
            raise ValueError(f"{error} {note}") from None
    return results
