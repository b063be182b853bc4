"""The one way from users' arguments to a data set that can be fitted, for estimators and functions alike."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from gpukm.algorithm.config import FitConfig, Init
from gpukm.api import parameters
from gpukm.api.arrays import read_centers
from gpukm.api.inputs import as_floats
from gpukm.api.rows import InputRows
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.missing import CompleteRows, with_gaps
from gpukm.data.placement import Request
from gpukm.data.source import on_host


def request_for(
    n_clusters: int,
    n_passes: int,
    device: str | Sequence[str],
    metric: str,
    memory_limit: int | str | None,
    missing: str,
) -> Request:
    return Request(
        parameters.cluster_count(n_clusters),
        n_passes,
        parameters.devices(device),
        parameters.metric(metric),
        parameters.byte_count(memory_limit),
        skips_missing=parameters.one_of("missing", missing, "raise", "skip") == "skip",
    )


def fit_config(
    n_clusters: int,
    init: Any,
    n_init: int | str,
    max_iter: int,
    tol: float,
    refine: int | str,
    random_restarts: int = 10,
) -> FitConfig:
    """Check the parameters of a fit. Unless `init` is a name, `with_init` has to finish the result."""
    is_plusplus = isinstance(init, str) and init == "k-means++"
    if isinstance(refine, str) and refine == "auto":
        effort = int(is_plusplus)
    elif isinstance(refine, bool | np.bool_):
        effort = int(refine)
    else:
        effort = parameters.whole_number("refine", refine, 0, alternative="'auto', a bool or ")
    return FitConfig(
        parameters.cluster_count(n_clusters),
        init if isinstance(init, str) else "given",
        _restart_count(init, n_init, 1 if is_plusplus else random_restarts),
        parameters.whole_number("max_iter", max_iter),
        parameters.non_negative("tol", tol),
        effort,
    )


def _restart_count(init: Any, n_init: int | str, default: int) -> int:
    is_array = not isinstance(init, str) and not callable(init)
    if isinstance(init, str):
        parameters.one_of("init", init, "k-means++", "random")
    elif is_array and not hasattr(init, "__len__") and not hasattr(init, "shape"):
        raise parameters.reject("init", "'k-means++', 'random', an array or a callable", init)
    if isinstance(n_init, str) and n_init == "auto":
        return 1 if is_array else default
    count = parameters.whole_number("n_init", n_init, alternative="'auto' or ")
    if is_array and count > 1:
        message = f"init gives the centres, so there is one start, not n_init={count}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return 1
    return count


def with_init(config: FitConfig, init: Any, data: Dataset, X: Any) -> FitConfig:
    """A callable is given X, as in scikit-learn."""
    k = config.n_clusters
    if isinstance(init, str):
        return config
    if not callable(init):
        return config._replace(init=given_start(init, k, data))
    rows = as_floats(X)
    drawn: Init = lambda rng: given_start(init(rows, k, random_state=rng), k, data)  # noqa: E731
    return config._replace(init=drawn)


def given_start(init: Any, n_clusters: int, data: Dataset) -> Centers:
    """Check a user's starting centres against the data, and bring them to its type and metric."""
    values = read_centers(init, "init")
    for axis, count, noun in ((0, n_clusters, "clusters"), (1, data.n_features, "features of the data")):
        if values.shape[axis] != count:
            raise ValueError(
                f"The shape of the initial centers {values.shape} "
                f"does not match the number of {noun} {count}."
            )
    data.metric.check_centers(values, "init")
    largest = 1.0 if data.metric.normalizes else float(np.abs(values).max())
    if largest > float(np.finfo(data.dtype).max):
        raise ValueError(f"init holds values too large for the {data.dtype} centres of this data.")
    data.stats.check_range(data.n_features, largest)
    return data.centers_at(values)


@contextmanager
def opened(rows: InputRows, sample_weight: Any, request: Request) -> Iterator[Dataset]:
    """Place the rows, and keep their home device current."""
    with closing(rows.open(sample_weight, request)) as data, data.layout.home.device.activate():
        yield data


def check_fittable(data: Dataset, n_clusters: int) -> None:
    if data.n_rows < n_clusters:
        note = ""
        if isinstance(data, CompleteRows):
            note = f" The other {data.whole.n_rows - data.n_rows:,} rows of X have missing values."
        raise ValueError(f"n_samples={data.n_rows} should be >= n_clusters={n_clusters}.{note}")
    data.stats.check_range(data.n_features)
    if not data.stats.n_weighted_rows and not data.metric.normalizes:
        raise ValueError("Every weighted row of X has missing values.")
    if not data.stats.n_weighted_rows:
        raise ValueError("Every weighted row of X is zero, and has no direction under metric='cosine'.")


@contextmanager
def opened_for_fit(rows: InputRows, sample_weight: Any, request: Request) -> Iterator[Dataset]:
    with opened(rows, sample_weight, request) as data:
        check_fittable(data, request.n_clusters)
        yield data


def center_array(centers: Centers, data: Dataset) -> np.ndarray:
    """Centres as users get them: their own NumPy array, of the data's type of centre."""
    return centers.on_host().values.astype(data.dtype)


def label_array(assignment: Assignment) -> np.ndarray:
    """Labels as users get them: a NumPy array, with -1 for each row that was skipped."""
    data = assignment.data
    return with_gaps(data, on_host(assignment.labels()) if data.n_rows else np.empty(0, np.int32))
