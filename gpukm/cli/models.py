"""A model as the command line keeps it: with its standardisation and the names of its columns."""

import copy
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm.files.blocks import Report
from gpukm.files.columns import find_columns
from gpukm.files.options import Options
from gpukm.files.reader import FileRows
from gpukm.files.scan import scan


class SavedModel(NamedTuple):
    """The reader matches the names, so `scaler` and `model` work on arrays and have none."""

    scaler: StandardScaler | None
    model: Any
    names: list[str]

    @classmethod
    def load(cls, path: Path) -> "SavedModel":
        loaded = gpukm.load(path, labels=False)
        scaler, model = (loaded[0], loaded[1]) if hasattr(loaded, "steps") else (None, loaded)
        names = [str(name) for name in getattr(loaded, "feature_names_in_", [])]
        for step in filter(None, (scaler, model)):
            if hasattr(step, "feature_names_in_"):
                del step.feature_names_in_
        return cls(scaler, model, names)

    def save(self, path: Path) -> None:
        from sklearn.pipeline import make_pipeline

        self.model.set_params(verbose=0)
        if hasattr(self.model, "checkpoint"):
            self.model.set_params(checkpoint=None)
        first = copy.copy(self.scaler or self.model)
        if self.names:
            first.feature_names_in_ = np.array(self.names, dtype=object)
        gpukm.save(make_pipeline(first, self.model) if self.scaler else first, path)

    def centers_in_file_units(self) -> np.ndarray:
        centers = self.model.cluster_centers_.astype(np.float64)
        return self.scaler.inverse_transform(centers) if self.scaler else centers


def starting_centers(path: Path, columns: list[str], k: int) -> np.ndarray:
    """Read `--init`, a saved model or a table of centres, in the units and columns of the files."""
    if zipfile.is_zipfile(path):
        saved = SavedModel.load(path)
        centers = saved.centers_in_file_units()
        if saved.names and len(saved.names) == len(columns):
            try:
                centers = centers[:, find_columns(columns, saved.names)]
            except ValueError as error:
                raise ValueError(f"--init {path}: {error}") from error
    else:
        options = Options(columns, by_position=True, totals="none", in_terminal=True)
        reports: list[Report] = []
        centers = np.array(FileRows(scan([path], options, reports), reports), np.float64)
    if centers.shape != (k, len(columns)):
        raise ValueError(
            f"--init {path} has {len(centers):,} centres of {centers.shape[1]} columns, "
            f"but the fit needs {k:,} of {len(columns)}."
        )
    return centers
