"""Saves a model as one .npz of plain arrays and a JSON header. docs/saving.md describes the format."""

from __future__ import annotations

import inspect
import json
import os
import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpukm.api.atomic import replacing
from gpukm.api.base import CenterModel
from gpukm.api.inputs import read_centers

FORMAT_VERSION = 1
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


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
    kind = next((kind for kind in _model_classes().values() if isinstance(model, kind)), None)
    if kind is None:
        raise TypeError(f"Expected a gpukm model to save, got {type(model).__name__}.")
    header["model"] = _describe(model, kind, "", arrays)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, header=json.dumps(header), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a saved model. One that was saved with its StandardScaler comes back as a Pipeline."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if archive.zip is None or archive.zip.testzip():
                raise ValueError("its checksum does not match")
            header = json.loads(archive["header"].item())
            if header["format"] != "gpukm":
                raise ValueError("its header is another program's")
            if header["version"] <= FORMAT_VERSION:
                return _rebuild_all(header, archive)
        except MemoryError:
            raise
        except Exception as error:  # damage shows as whichever error the layer that meets it raises
            raise ValueError(f"{path} is damaged, or is not a gpukm model ({error}).") from error
    raise ValueError(
        f"{path} has format version {header['version']}, but this gpukm reads up to version "
        f"{FORMAT_VERSION}. Upgrade gpukm to open it."
    )


def _model_classes() -> dict[str, type]:
    return {kind.__name__: kind for kind in CenterModel.__subclasses__()}


def _describe(estimator: Any, kind: type, prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    check_is_fitted(estimator)
    parameter_names = inspect.signature(kind).parameters
    description: dict[str, Any] = {"class": kind.__name__, "parameters": {}, "attributes": {}}
    for name, value in vars(estimator).items():
        if name == "init" and hasattr(value, "shape"):
            value = read_centers(value, name)
        is_parameter = name in parameter_names
        try:
            description["parameters" if is_parameter else "attributes"][name] = _encode(
                value, prefix + name, arrays
            )
        except TypeError as error:
            outcome = "has the default" if is_parameter else "lacks it"
            warnings.warn(f"{name} is not saved: {error}. The loaded model {outcome}.", stacklevel=3)
    return description


def _encode(value: Any, key: str, arrays: dict[str, Any]) -> Any:
    """Return `value` as JSON. Its arrays go into `arrays`, under names that start with `key`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"objects": _encode(value.tolist(), key, arrays)}
        arrays[key] = value
        return {"array": key}
    if type(value) in (list, tuple):
        items = [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    if type(value) is dict and all(isinstance(name, str) for name in value):
        return {"dict": {name: _encode(item, f"{key}.{name}", arrays) for name, item in value.items()}}
    if isinstance(value, np.random.RandomState):
        return {"random_state": _encode(value.get_state(legacy=False), key, arrays)}
    raise TypeError(f"the file holds only data, and this is a {type(value).__name__}")


def _decode(value: Any, archive: Any) -> Any:
    match value:
        case list():
            return [_decode(item, archive) for item in value]
        case {"array": key}:
            return archive[key]
        case {"objects": items}:
            return np.array(_decode(items, archive), dtype=object)
        case {"tuple": items}:
            return tuple(_decode(items, archive))
        case {"dict": items}:
            return {name: _decode(item, archive) for name, item in items.items()}
        case {"random_state": encoded}:
            state = _decode(encoded, archive)
            generators = {name: getattr(np.random, name) for name in BIT_GENERATORS}
            generator = np.random.RandomState(generators[state["bit_generator"]]())
            generator.set_state(state)
            return generator
    return value


def _rebuild(description: dict[str, Any], kind: type, archive: Any) -> Any:
    estimator = kind(**_decode({"dict": description["parameters"]}, archive))
    vars(estimator).update(_decode({"dict": description["attributes"]}, archive))
    return estimator


def _rebuild_all(header: dict[str, Any], archive: Any) -> Any:
    model = _rebuild(header["model"], _model_classes()[header["model"]["class"]], archive)
    if read_centers(model.cluster_centers_, "cluster_centers_").shape[1] != model.n_features_in_:
        raise ValueError("its centres do not have one value for each feature")
    if "scaler" not in header:
        return model
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = _rebuild(header["scaler"], StandardScaler, archive)
    return Pipeline(list(zip(header["step_names"], [scaler, model], strict=True)))
