"""Saves a model as one .npz of plain arrays and a JSON header. docs/saving.md describes the format."""

from __future__ import annotations

import inspect
import os
import warnings
from typing import Any

from sklearn.utils.validation import check_is_fitted

from gpukm.api.archive import encode, write_archive
from gpukm.api.arrays import read_centers

FORMAT_VERSION = 1
# `set_output` keeps its setting here. It is the only private attribute that belongs to a model.
OUTPUT_CONFIG = "_sklearn_output_config"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, or a Pipeline of a StandardScaler and a model, to exactly this path.

    If the write fails, a file that was at `path` stays as it was.
    """
    arrays: dict[str, Any] = {}
    header: dict[str, Any] = {"format": "gpukm", "version": FORMAT_VERSION}
    if hasattr(model, "steps"):
        from sklearn.preprocessing import StandardScaler

        if len(model.steps) != 2 or type(model[0]) is not StandardScaler:
            raise TypeError("Only a Pipeline of a StandardScaler and a gpukm model can be saved. Use joblib.")
        header["scaler"] = _describe(model[0], StandardScaler, "scaler.", arrays)
        header["step_names"], model = [name for name, _ in model.steps], model[1]
    # A user's subclass is saved as the gpukm class that it derives from.
    kind = next((kind for kind in type(model).__mro__ if kind.__module__.startswith("gpukm.api.")), None)
    if kind is None or not hasattr(kind, "from_centers"):
        raise TypeError(f"Expected a gpukm model to save, got {type(model).__name__}.")
    header["model"] = _describe(model, kind, "", arrays)
    write_archive(path, header, arrays)


def _describe(estimator: Any, kind: type, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    check_is_fitted(estimator)
    parameter_names = inspect.signature(kind).parameters
    description: dict[str, Any] = {"class": kind.__name__, "parameters": {}, "attributes": {}}
    for name, value in vars(estimator).items():
        if name == "init" and hasattr(value, "shape"):
            value = read_centers(value, name)
        is_parameter = name in parameter_names
        if name.startswith("_") and name != OUTPUT_CONFIG:
            continue
        try:
            description["parameters" if is_parameter else "attributes"][name] = encode(
                value, prefix + name, arrays
            )
        except TypeError as error:
            outcome = "has the default" if is_parameter else "lacks it"
            warnings.warn(f"{name} is not saved: {error}. The loaded model {outcome}.", stacklevel=3)
    return description
