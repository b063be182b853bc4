"""What the estimators share: reading their common parameters, and using fitted centres."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, overload
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from gpukm.api import parameters
from gpukm.api.arrays import read_centers
from gpukm.api.export import to_sklearn
from gpukm.api.inputs import header_of, is_dask, read_rows
from gpukm.api.opening import opened, opened_for_fit, request_for
from gpukm.api.rows import InputRows
from gpukm.api.saving import save
from gpukm.backend import devices
from gpukm.backend.arithmetic.exact import squared_lengths
from gpukm.backend.types import Array
from gpukm.data import missing, queries
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request
from gpukm.data.source import center_dtype, is_on_device

Labels: TypeAlias = NDArray[np.int32]
Distances: TypeAlias = NDArray[np.floating[Any]]
Query: TypeAlias = Callable[[Dataset, Centers], list[Array]]


class _DaskCollection(Protocol):
    def __dask_graph__(self) -> object: ...


class _GpuArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> object: ...


# Rows whose results come back in their own library, and not as NumPy arrays.
ForeignRows: TypeAlias = _DaskCollection | _GpuArray


class _Fitted(NamedTuple):
    """A model's centres as last checked."""

    array: np.ndarray  # a copy of `cluster_centers_`, which users may replace or edit
    centers: Centers


# A model is often asked about a few rows at a time, and preparing its centres would be most of the work.
_checked_centers: WeakKeyDictionary[CenterModel, _Fitted] = WeakKeyDictionary()


class _Columns(BaseEstimator):
    """Holds a table's column names and count until the fit that reads it has succeeded."""


class CenterModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    n_clusters: int
    init: Any
    n_init: int | str
    device: str | Sequence[str]
    metric: str
    memory_limit: int | str | None
    missing: str
    cluster_centers_: NDArray[np.floating[Any]]
    labels_: Labels
    inertia_: float
    device_: str

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "skip"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    # Fitting

    def _request(self, n_clusters: int, n_passes: int) -> Request:
        return request_for(n_clusters, n_passes, self.device, self.metric, self.memory_limit, self.missing)

    @contextmanager
    def _fitting(self, X: Any, rows: InputRows, sample_weight: Any, request: Request) -> Iterator[Dataset]:
        """Open the data for a fit, and record its columns only if the fit succeeds."""
        header = header_of(X, rows.shape[1])
        columns = _Columns()
        if hasattr(header, "columns"):
            validate_data(columns, header, skip_check_array=True)
        with opened_for_fit(rows, sample_weight, request) as data:
            yield data
            device = data.layout.device_name()
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(vars(columns), n_features_in_=rows.shape[1], device_=device)

    def _warn_of_unused_centers(self, labels: np.ndarray, n_clusters: int) -> None:
        marks = np.zeros(n_clusters + 1, bool)  # the last is for the label -1
        is_used = marks[:-1]
        marks[labels[:: len(labels) // (256 * n_clusters) + 1]] = True
        if not is_used.all():
            marks[labels] = True
        if not is_used.all():
            warnings.warn(
                f"Number of distinct clusters ({is_used.sum()}) found smaller than n_clusters "
                f"({n_clusters}). X may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=3,
            )

    @classmethod
    def from_centers(cls, centers: Any, **params: Any) -> Self:
        """A model that can predict with these centres, and has had no fit.

        Parameters
        ----------
        centers : array or DataFrame of shape (n_clusters, n_features)
            A DataFrame's columns become the feature names.
        **params
            The estimator's other parameters, such as `metric` and `device`.

        Examples
        --------
        >>> from gpukm import KMeans
        >>> KMeans.from_centers([[0.0], [10.0]]).predict([[9.0]])
        array([1], dtype=int32)
        """
        checked = read_centers(centers, "centers")
        model = cls(len(checked), **params)
        dtype = center_dtype(checked.dtype)
        metric = model._request(len(checked), 1).metric
        metric.check_centers(checked, "centers")
        wide = checked.astype(np.float64)
        # Centres that are already of length 1, to rounding, keep their bits.
        if metric.normalizes and np.abs(squared_lengths(wide, np) - 1).max() > 8 * np.finfo(dtype).eps:
            checked = metric.points(wide, np)
        validate_data(model, centers if hasattr(centers, "columns") else checked, skip_check_array=True)
        model.cluster_centers_ = checked.astype(dtype)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one .npz file, which `gpukm.load` opens on any machine."""
        save(self, path)

    def to_sklearn(self, dtype: Any = None) -> Any:
        """Copy the fitted model into scikit-learn's own class, for tools such as skl2onnx, skops and MLflow.

        Parameters
        ----------
        dtype : float32 or float64, optional
            The type of the copy's centres, by default that of `cluster_centers_`. scikit-learn takes only
            rows of that type, and reads integers as float64.

        Returns
        -------
        The scikit-learn estimator of the same name. With ``metric="cosine"``, a Pipeline of a Normalizer
        and that estimator.

        Examples
        --------
        >>> from gpukm import KMeans
        >>> KMeans.from_centers([[0.0], [10.0]]).to_sklearn().predict([[9.0]])
        array([1], dtype=int32)
        """
        return to_sklearn(self, dtype)

    # Using the centres

    def _fitted(self) -> _Fitted:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        array = self.cluster_centers_
        known = _checked_centers.get(self)
        is_comparable = known and type(array) is np.ndarray and array.dtype == known.array.dtype
        if not (known and is_comparable and np.array_equal(array, known.array)):
            array = read_centers(array, "cluster_centers_")
            known = _checked_centers[self] = _Fitted(array, Centers(array.astype(np.float64)))
        return known

    def _check_columns(self, X: Any, n_features: int) -> None:
        validate_data(self, header_of(X, n_features), reset=False, skip_check_array=True)

    def _read_like_fit(self, X: Any) -> InputRows:
        """Read X, and check that it has the columns that the model was fitted on."""
        if hasattr(X, "columns") or is_dask(X):
            self._check_columns(X, 0)  # wrong names explain more than the faults that follow from them
            return read_rows(X)
        rows = read_rows(X)
        if hasattr(self, "feature_names_in_") or rows.shape[1] != getattr(self, "n_features_in_", None):
            self._check_columns(X, rows.shape[1])
        return rows

    def _query_request(self, fitted: _Fitted, n_passes: int, result_bytes_per_row: int = 0) -> Request:
        request = self._request(len(fitted.centers), n_passes)
        return request._replace(
            device=devices.present(request.device),
            result_bytes_per_row=result_bytes_per_row,
            min_dtype=center_dtype(fitted.array.dtype),
        )

    def _answer(
        self,
        X: Any,
        fitted: _Fitted,
        query: Query,
        kinds: Sequence[str],
        width: int | None = None,
    ) -> list[Any]:
        """Ask about each row of X. `kinds` names the results, which have `width` columns or one dimension."""
        # Beside a result, a block needs room for float64 distances and, with labels, for their row numbers.
        request = self._query_request(fitted, 1, (width or 0) * (48 if "labels" in kinds else 16))
        if is_dask(X):
            from gpukm.api.dask_results import answer_lazily  # Dask is optional

            self._check_columns(X, 0)
            return answer_lazily(X, fitted.centers, request, query, kinds, width)
        rows = self._read_like_fit(X)
        first = rows.sources[0].array
        if width and not is_on_device(first):  # a result that cannot fit fails before any work
            np.empty((rows.shape[0], width), np.promote_types(center_dtype(first.dtype), request.min_dtype))
        with closing(rows.open(None, request)) as data:
            return list(map(rows.give_back, missing.ask(data, query, fitted.centers)))

    @overload
    def predict(self, X: ForeignRows) -> Any: ...
    @overload
    def predict(self, X: object) -> Labels: ...
    def predict(self, X: Any) -> Any:
        """Find each row's cluster: that of its nearest centre, unless the estimator states another rule.

        Parameters
        ----------
        X : anything that `fit` takes

        Returns
        -------
        labels : int32 array of shape (n_samples,)
            For X on a GPU or in Dask, in X's own library. A skipped row has -1.
        """
        fitted = self._fitted()
        query, centers = self._label_rule(fitted.centers)
        return self._answer(X, _Fitted(fitted.array, centers), query, ["labels"])[0]

    def _label_rule(self, centers: Centers) -> tuple[Query, Centers]:
        """The query that labels rows, and the centres that it takes."""
        return queries.predict, centers

    @overload
    def transform(self, X: ForeignRows) -> Any: ...
    @overload
    def transform(self, X: object) -> Distances: ...
    def transform(self, X: Any) -> Any:
        """Measure the distance from each row to every centre.

        Parameters
        ----------
        X : anything that `fit` takes

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
        """
        fitted = self._fitted()
        return self._answer(X, fitted, queries.transform, ["distances"], len(fitted.centers))[0]

    @overload
    def nearest(self, X: ForeignRows, n: int = 1) -> tuple[Any, Any]: ...
    @overload
    def nearest(self, X: object, n: int = 1) -> tuple[Labels, Distances]: ...
    def nearest(self, X: Any, n: int = 1) -> tuple[Any, Any]:
        """Find each row's `n` nearest centres, with no n_samples-by-n_clusters array.

        Parameters
        ----------
        X : anything that `fit` takes
        n : int, default=1

        Returns
        -------
        labels, distances : arrays of shape (n_samples, n)
            Nearest first. Ties go to the lowest label.
        """
        n = parameters.whole_number("n", n)
        fitted = self._fitted()
        if n > len(fitted.centers):
            raise parameters.reject("n", f"at most the number of centres, {len(fitted.centers)}", n)
        labels, distances = self._answer(
            X, fitted, partial(queries.nearest, count=n), ["labels", "distances"], n
        )
        return labels, distances

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of X's inertia with the fitted centres."""
        fitted = self._fitted()
        with opened(self._read_like_fit(X), sample_weight, self._query_request(fitted, 2)) as data:
            return -queries.inertia(data, fitted.centers)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Distances:
        """Fit, and return the distance from each row to every centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)
