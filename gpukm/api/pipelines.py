"""Sees through a Pipeline: to its model, to the rows that the model sees, and back to the original units."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukm.api.frames import Frame, column_names, dense, is_dataframe


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """The transformers of a Pipeline, nested ones included, and its last step. A bare model has none."""
    if not hasattr(model, "steps"):
        return [], model
    steps = []
    for _, step in model.steps:
        if step not in (None, "passthrough"):
            transformers, last = split_pipeline(step)
            steps += [*transformers, last]
    return steps[:-1], steps[-1]


def fitted_centers(model: Any, name: str = "model") -> np.ndarray:
    """The centres of a model, or of a Pipeline's last step."""
    estimator = split_pipeline(model)[1]
    if hasattr(estimator, "fit"):
        check_is_fitted(estimator)
    if not hasattr(estimator, "cluster_centers_"):
        raise TypeError(
            f"Expected {name} to be a fitted k-means model or a Pipeline that ends in one, "
            f"got {type(estimator).__name__}."
        )
    return np.asarray(estimator.cluster_centers_)


def metric_of(model: Any) -> str:
    return "cosine" if getattr(split_pipeline(model)[1], "metric", None) == "cosine" else "euclidean"


def fitted_names(model: Any) -> list[str] | None:
    """The names of the columns that a model or Pipeline was fitted on, if they had any."""
    transformers, estimator = split_pipeline(model)
    names = getattr([*transformers, estimator][0], "feature_names_in_", None)
    return None if names is None else list(names)


def fitted_columns(X: Any, model: Any) -> Any:
    """The columns of a DataFrame that the model knows, in its order. It will name any that X lacks."""
    names = fitted_names(model)
    if names is None or not is_dataframe(X) or not set(names) <= set(X.columns):
        return X
    return X if names == list(X.columns) else X[names]


def model_input(X: Any, model: Any) -> Any:
    """The rows of X as the last step of a Pipeline sees them."""
    X = fitted_columns(X, model)
    for transformer in split_pipeline(model)[0]:
        X = transformer.transform(X)
    return X


def input_names(X: Any, model: Any, names: Sequence[str] | None = None) -> Sequence[str] | None:
    """The names of the columns of `model_input`, or None if a step does not tell. `names` are those of X."""
    transformers = split_pipeline(model)[0]
    if names is None or (transformers and fitted_names(model)):
        names = column_names(fitted_columns(X, model))
    for transformer in transformers:
        try:
            names = transformer.get_feature_names_out(names)
        except (AttributeError, ValueError):  # it gives no names, or expects others
            return None
    if names is None or not transformers:
        return names
    # A ColumnTransformer puts its parts' names in front, which only helps where columns would share a name.
    short = [str(name).split("__", 1)[-1] for name in names]
    return short if len(set(short)) == len(short) else names


def original_frame(X: Any, model: Any, names: Sequence[str] | None = None) -> Frame:
    """The numeric columns that a model takes from X. If it takes only text, the columns that it makes."""
    try:
        return Frame(fitted_columns(X, model), names)
    except ValueError:
        if not split_pipeline(model)[0]:
            raise
        return Frame(model_input(X, model), input_names(X, model, names))


def transform_points(points: np.ndarray, model: Any) -> np.ndarray:
    """Like `model_input`, for an array that is known to have the fitted columns in their order."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return np.asarray(dense(model_input(points.copy(), model)))


def original_centers(model: Any) -> np.ndarray | None:
    """The centres in the units of a Pipeline's input, or None if its steps cannot be undone."""
    centers, transformers = fitted_centers(model), split_pipeline(model)[0]
    if not transformers:
        return centers
    if any(getattr(step, "n_features_in_", None) != centers.shape[1] for step in transformers):
        return None  # columns that a step dropped would come back as made-up values
    points = centers.astype(np.float64)
    try:
        for step in reversed(transformers):
            if not hasattr(step, "missing_values"):  # an imputer leaves complete rows as they are
                points = np.asarray(dense(step.inverse_transform(points)), np.float64)
        error = np.abs(transform_points(points, model) - centers)
    except Exception:  # a step has no inverse, or runs a user's code that takes only DataFrames
        return None
    # Some inverses are not true ones. A FunctionTransformer that was given none returns its input.
    return points if (error <= 1e-4 * np.abs(centers).max(axis=0) + 1e-9).all() else None
