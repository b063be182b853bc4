"""Keeps a fit's state in a file, from which the same call can go on."""

from __future__ import annotations

import hashlib
import os
import time
import warnings
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from gpukm.algorithm.state import FitState
from gpukm.api.archive import decode, encode, read_archive, write_archive
from gpukm.api.arrays import read_centers
from gpukm.api.atomic import check_writable
from gpukm.data import queries
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host
from gpukm.data.variance import mean_row

FORMAT = "gpukm checkpoint"
SECONDS_BETWEEN_SAVES = 60.0
# These change no bit of a result, so a fit may be resumed with others.
FREE_PARAMETERS = {"device", "memory_limit", "verbose", "callback", "checkpoint", "copy_x", "algorithm"}


class Checkpoint:
    """Saves when its `with` block is broken off, and removes the file when the block ends well."""

    def __init__(self, path: str | os.PathLike[str], model: Any, data: Dataset, seed: int) -> None:
        """If there is a file, its seed and states take over. Raises ValueError if it is not this fit's."""
        self._path = check_writable(path)
        self._identity = _settings(model)
        self.seed = seed
        self.states: tuple[FitState, ...] = ()
        self._owns_file = self._is_saved = self._path.exists()
        stored = self._load(data) if self._owns_file else None
        if stored is not None:
            self._check(stored)  # before the data's turn, which takes two passes
        self._identity["data"] = fingerprint(data)
        if stored is not None:
            self._check(stored)
        self._last_save = time.monotonic()

    def _load(self, data: Dataset) -> dict[str, Any]:
        with read_archive(self._path, FORMAT, "a gpukm checkpoint") as (header, archive):
            self.seed = header["seed"]
            self.states = tuple(
                FitState(*_restored(state, data)) for state in decode(header["states"], archive)
            )
            return dict(header["identity"])

    def _check(self, stored: dict[str, Any]) -> None:
        for name, value in self._identity.items():
            if stored.get(name) != value:
                difference = _difference(name, stored.get(name), value)
                raise ValueError(
                    f"{self._path} is the checkpoint of another fit, with {difference}. "
                    "Repeat that fit to finish it, or delete the file, or choose another path."
                )

    def note(self, state: FitState) -> None:
        """Keep the last state that can be gone on from, beside the best of the finished restarts."""
        if state.memory is not None:
            best = [kept for kept in self.states if kept.stage == "labelling"]
            self._is_saved = False
            self.states = (state,) if state.stage == "labelling" else (*best, state)
        if time.monotonic() - self._last_save >= SECONDS_BETWEEN_SAVES:
            self._save()

    def _save(self) -> None:
        if self._is_saved:
            return
        try:
            arrays: dict[str, Any] = {}
            states = encode(_plain(self.states), "states", arrays)
            header = {"format": FORMAT, "identity": self._identity, "seed": self.seed, "states": states}
            write_archive(self._path, header, arrays)
            self._owns_file = self._is_saved = True
        except Exception as error:  # a full disk should not end the fit, nor hide what else has ended it
            warnings.warn(f"Cannot save the checkpoint {self._path}: {error}", RuntimeWarning, stacklevel=2)
        self._last_save = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            self._save()
        elif self._owns_file:
            self._path.unlink(missing_ok=True)


def _settings(model: Any) -> dict[str, Any]:
    """All that decides a fit's result but its data, as JSON."""
    settings = {"gpukm": import_module("gpukm").__version__, "estimator": type(model).__name__}
    for name, value in model.get_params(deep=False).items():
        if name in FREE_PARAMETERS:
            continue
        if isinstance(value, np.generic):
            value = value.item()
        if name == "random_state" and not isinstance(value, Real):
            value = None  # a generator has moved on since, so the checkpoint's seed stands for it
        elif name == "init" and not (isinstance(value, str) or callable(value)):
            value = _digest(read_centers(value, name).astype(np.float64))
        elif not (value is None or isinstance(value, str | int | float)):
            value = getattr(value, "__qualname__", type(value).__qualname__)
        settings[name] = value
    return settings


def _difference(name: str, stored: object, given: object) -> str:
    if name == "data":
        return "other rows or weights"
    return f"another {name}" if "sha256:" in f"{stored}{given}" else f"{name}={stored!r}, not {given!r}"


def fingerprint(data: Dataset) -> str:
    """Tells data sets apart, and is the same on every device and for every way of storing the rows.

    The exact mean shows a change in any column, and the distances from a point near it a change in the
    rows' order. Symmetric rows would all be equally far from the mean itself.
    """
    mean = mean_row(data).values
    reach = 1.0 if data.metric.normalizes else data.stats.values.largest
    point = Centers(mean + reach / 1024 * np.random.RandomState(0).random_sample(mean.shape))
    distances = on_host(Assignment(data, point).costs())
    weights = on_host(queries.weights(data)) if data.stats.weights else np.empty(0)
    return _digest(mean, distances, weights, np.zeros(0, data.dtype))


def _digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return f"sha256:{digest.hexdigest()}"


def _plain(value: Any) -> Any:
    if isinstance(value, Centers):
        return {"centers": value.on_host().values}
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _restored(value: Any, data: Dataset) -> Any:
    if isinstance(value, dict):
        return Centers(data.layout.home.device.to_device(value["centers"]))
    return tuple(_restored(item, data) for item in value) if isinstance(value, tuple) else value
