"""Opens the files that `saving.py` writes."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from gpukm.api.arrays import read_centers
from gpukm.api.kmeans import KMeans
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.saving import FORMAT_VERSION

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

MODEL_CLASSES = {kind.__name__: kind for kind in (KMeans, MiniBatchKMeans)}
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def load(path: str | os.PathLike[str], *, labels: bool = True) -> KMeans | MiniBatchKMeans | Pipeline:
    """Open a saved model. The file holds no pickle, so opening it runs no code.

    Parameters
    ----------
    path : str or path
    labels : bool, default=True
        False leaves out `labels_`, which has an entry for each row of the fit. Predicting does not need it.

    Returns
    -------
    model : estimator
        One that was saved with its StandardScaler comes back as a Pipeline.
    """
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            if archive.zip is None or archive.zip.testzip():
                raise ValueError("its checksum does not match")
            header = json.loads(archive["header"].item())
            if header["format"] != "gpukm":
                raise ValueError("its header is another program's")
            if header["version"] <= FORMAT_VERSION:
                if not labels:
                    header["model"]["attributes"].pop("labels_", None)
                return _rebuild_all(header, archive)
        except MemoryError:
            raise
        except Exception as error:  # damage shows as whichever error the layer that meets it raises
            raise ValueError(f"{path} is damaged, or is not a gpukm model ({error}).") from error
    raise ValueError(
        f"{path} has format version {header['version']}, but this gpukm reads up to version "
        f"{FORMAT_VERSION}. Upgrade gpukm to open it."
    )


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
    model = _rebuild(header["model"], MODEL_CLASSES[header["model"]["class"]], archive)
    if read_centers(model.cluster_centers_, "cluster_centers_").shape[1] != model.n_features_in_:
        raise ValueError("its centres do not have one value for each feature")
    if "scaler" not in header:
        return model
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = _rebuild(header["scaler"], StandardScaler, archive)
    return Pipeline(list(zip(header["step_names"], [scaler, model], strict=True)))
