"""What KMeans and MiniBatchKMeans share: reading their common parameters, and using fitted centres."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukm.algorithm.search import Init
from gpukm.api import parameters
from gpukm.api.inputs import Rows, is_dask, read_centers, read_rows
from gpukm.backend import devices
from gpukm.backend.exact import squared_lengths, unit_scales
from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request
from gpukm.data.source import center_dtype, is_on_device


class _Columns(BaseEstimator):
    """Holds a table's column names and count until the fit that reads it has succeeded."""


def _header(X: Any, n_features: int) -> Any:
    """What scikit-learn should read X's column names and count from."""
    if is_dask(X):
        from gpukm.api.dask_input import empty_table

        return empty_table(X)
    if isinstance(X, list | tuple):
        X = X[0]
    return X if hasattr(X, "columns") else np.empty((0, n_features))


def start_from(centers: Any, n_clusters: int, data: Dataset) -> np.ndarray:
    """Check a user's starting centres against the data, and bring them to its type and metric."""
    centers = read_centers(centers, "init")
    for axis, (count, noun) in enumerate(
        [(n_clusters, "clusters"), (data.n_features, "features of the data")]
    ):
        if centers.shape[axis] != count:
            raise ValueError(
                f"The shape of the initial centers {centers.shape} "
                f"does not match the number of {noun} {count}."
            )
    if not data.unit and np.abs(centers).max() > np.finfo(data.dtype).max:
        raise ValueError(f"init holds values too large for the {data.dtype} centres of this data.")
    start = data.as_centers(centers)
    if data.unit and not start.any(axis=1).all():
        raise ValueError("init holds a zero row, which has no direction under metric='cosine'.")
    data.check_range(start)
    return start


def check_fittable(data: Dataset, n_clusters: int) -> None:
    if data.n_rows < n_clusters:
        raise ValueError(f"n_samples={data.n_rows} should be >= n_clusters={n_clusters}.")
    data.check_range()
    if not data.survey.n_weighted_rows:
        raise ValueError("Every weighted row of X is zero, and has no direction under metric='cosine'.")


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    n_clusters: int
    init: Any
    n_init: int | str
    device: str | Sequence[str]
    metric: str
    memory_limit: int | str | None
    cluster_centers_: np.ndarray
    labels_: np.ndarray
    inertia_: float
    device_: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    # Fitting

    def _request(self, n_clusters: int, n_passes: int) -> Request:
        device, unit = parameters.devices(self.device), parameters.is_cosine(self.metric)
        limit = parameters.byte_count(self.memory_limit)
        return Request(parameters.cluster_count(n_clusters), n_passes, device, unit, limit)

    def _restart_count(self, random_default: int) -> int:
        """Check `init` and `n_init`, and say how many starts they ask for."""
        is_named = isinstance(self.init, str)
        if is_named:
            parameters.one_of("init", self.init, "k-means++", "random")
        elif (
            not callable(self.init) and not hasattr(self.init, "__len__") and not hasattr(self.init, "shape")
        ):
            raise parameters.reject("init", "'k-means++', 'random', an array or a callable", self.init)
        is_array = not is_named and not callable(self.init)
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return 1 if is_array or (is_named and self.init == "k-means++") else random_default
        n_init = parameters.whole_number("n_init", self.n_init, alternative="'auto' or ")
        if is_array and n_init > 1:
            message = f"init gives the centres, so there is one start, not n_init={n_init}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return 1
        return n_init

    def _init_for(self, data: Dataset, X: Any) -> Init:
        """`init` as the algorithms take it. A callable is given X, as in scikit-learn."""
        if isinstance(self.init, str):
            return self.init
        if callable(self.init):
            k = self.n_clusters
            return lambda rng: start_from(self.init(X, k, random_state=rng), k, data)
        start = start_from(self.init, self.n_clusters, data)
        return lambda rng: start

    @contextmanager
    def _fitting(self, X: Any, rows: Rows, sample_weight: Any, request: Request) -> Iterator[Dataset]:
        """Open the data for a fit, and record its columns only if the fit succeeds."""
        header, columns = _header(X, rows.shape[1]), _Columns()
        if hasattr(header, "columns"):
            validate_data(columns, header, skip_check_array=True)
        with closing(rows.open(sample_weight, request)) as data:
            check_fittable(data, request.n_clusters)
            yield data
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(columns), n_features_in_=rows.shape[1], device_=data.device)

    def _warn_of_unused_centers(self, labels: np.ndarray, n_clusters: int) -> None:
        is_used = np.zeros(n_clusters, bool)
        is_used[labels[:: len(labels) // (256 * n_clusters) + 1]] = True
        if not is_used.all():
            is_used[labels] = True
        if not is_used.all():
            warnings.warn(
                f"Number of distinct clusters ({is_used.sum()}) found smaller than n_clusters "
                f"({n_clusters}). X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @classmethod
    def from_centers(cls, centers: Any, **params: Any) -> Self:
        """A fitted model with these centres. A DataFrame's columns become its feature names.

        `params` are the estimator's other parameters, such as `metric` and `device`.
        """
        checked = read_centers(centers, "centers")
        model = cls(len(checked), **params)
        dtype = center_dtype(checked.dtype)
        if model._request(len(checked), 1).unit:
            lengths = squared_lengths(checked.astype(np.float64), np)
            if not unit_scales(lengths, np).all():
                raise ValueError("centers holds a zero row, which has no direction under metric='cosine'.")
            # Centres that are already of length 1, to rounding, keep their bits.
            if np.abs(lengths - 1).max() > 8 * np.finfo(dtype).eps:
                checked = checked * unit_scales(lengths, np)[:, None]
        validate_data(model, centers if hasattr(centers, "columns") else checked, skip_check_array=True)
        model.cluster_centers_ = checked.astype(dtype)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one .npz file, which `gpukm.load` opens on any machine."""
        from gpukm.api.storage import save  # it needs this class

        save(self, path)

    # Using the centres

    def _read_like_fit(self, X: Any, lazily: bool = False) -> Rows:
        """Read X, and check that it has the columns that the model was fitted on."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        # Wrong names explain more than the faults that follow from them.
        if hasattr(X, "columns") or is_dask(X):
            validate_data(self, _header(X, 0), reset=False, skip_check_array=True)
            return read_rows(X, lazily)
        rows = read_rows(X)
        if hasattr(self, "feature_names_in_") or rows.shape[1] != self.cluster_centers_.shape[1]:
            validate_data(self, _header(X, rows.shape[1]), reset=False, skip_check_array=True)
        return rows

    def _query(
        self, X: Any, sample_weight: Any = None, n_passes: int = 1, n_results: int = 0, n_distances: int = 0
    ) -> tuple[Rows, Dataset, Array]:
        """Open X for a question that has up to `n_results` 8-byte values in flight for each row.

        If the answer's `n_distances` for each row cannot fit in memory, this fails before any work is done.
        """
        rows = self._read_like_fit(X, lazily=n_passes == 1)
        if n_distances and rows.sources and not is_on_device(first := rows.sources[0].array):
            dtype = np.promote_types(center_dtype(first.dtype), self.cluster_centers_.dtype)
            np.empty((rows.shape[0], min(n_distances, len(self.cluster_centers_))), dtype)
        request = self._request(len(self.cluster_centers_), n_passes)
        request = request._replace(device=devices.present(request.device), result_bytes_per_row=8 * n_results)
        centers = np.asarray(self.cluster_centers_)
        return rows, rows.open(sample_weight, request), centers

    def _distance_dtype(self, data: Dataset) -> np.dtype:
        return np.promote_types(data.dtype, self.cluster_centers_.dtype)

    def predict(self, X: Any) -> Array:
        """The index of each row's nearest centre, as int32."""
        rows, data, centers = self._query(X)
        return rows.give_back(data.predict(centers))

    def transform(self, X: Any) -> Array:
        """The distance from each row to every centre, shape (n_samples, n_clusters)."""
        k = len(getattr(self, "cluster_centers_", ()))
        rows, data, centers = self._query(X, n_results=2 * k, n_distances=k)
        return rows.give_back(data.transform(centers, self._distance_dtype(data)))

    def nearest(self, X: Any, n: int = 1) -> tuple[Array, Array]:
        """The labels and distances of each row's `n` nearest centres, nearest first.

        Both have shape (n_samples, n). No n_samples-by-n_clusters array is made.
        """
        n = parameters.whole_number("n", n)
        rows, data, centers = self._query(X, n_results=6 * n, n_distances=n)
        if n > len(centers):
            raise parameters.reject("n", f"at most the number of centres, {len(centers)}", n)
        labels, distances = data.nearest(centers, n, self._distance_dtype(data))
        return rows.give_back(labels), rows.give_back(distances)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of X's inertia with the fitted centres."""
        _, data, centers = self._query(X, sample_weight, n_passes=2)
        with closing(data):
            return -data.fitted_inertia(centers)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the distance from each row to every centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)
