"""Opens the files that `saving.py` writes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from gpukm.api.archive import decode, read_archive
from gpukm.api.arrays import read_centers
from gpukm.api.balanced import BalancedKMeans
from gpukm.api.bisecting import BisectingKMeans
from gpukm.api.kmeans import KMeans
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.saving import FORMAT_VERSION

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

MODEL_CLASSES = {kind.__name__: kind for kind in (KMeans, BalancedKMeans, BisectingKMeans, MiniBatchKMeans)}


def load(
    path: str | os.PathLike[str], *, labels: bool = True
) -> KMeans | BalancedKMeans | BisectingKMeans | MiniBatchKMeans | Pipeline:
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
    with read_archive(path, "gpukm", "a gpukm model") as (header, archive):
        if header["version"] <= FORMAT_VERSION:
            if not labels:
                header["model"]["attributes"].pop("labels_", None)
            return _rebuild_all(header, archive)
    raise ValueError(
        f"{path} has format version {header['version']}, but this gpukm reads up to version "
        f"{FORMAT_VERSION}. Upgrade gpukm to open it."
    )


def _rebuild(description: dict[str, Any], kind: type, archive: Any) -> Any:
    estimator = kind(**decode({"dict": description["parameters"]}, archive))
    vars(estimator).update(decode({"dict": description["attributes"]}, archive))
    return estimator


def _rebuild_all(header: dict[str, Any], archive: Any) -> Any:
    model = _rebuild(header["model"], MODEL_CLASSES[header["model"]["class"]], archive)
    if read_centers(model.cluster_centers_, "cluster_centers_").shape[1] != model.n_features_in_:
        raise ValueError("its centres do not have one value for each feature")
    if isinstance(model, BisectingKMeans):
        model._tree()
    if "scaler" not in header:
        return model
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler

    scaler = _rebuild(header["scaler"], StandardScaler, archive)
    return Pipeline(list(zip(header["step_names"], [scaler, model], strict=True)))
