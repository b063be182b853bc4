"""Lets a user's callback and a checkpoint follow a fit."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from gpukm.algorithm.state import FitState, Run, Stopped
from gpukm.api import parameters
from gpukm.api.checkpoint import Checkpoint
from gpukm.api.opening import center_array
from gpukm.data.dataset import Dataset


class Progress(NamedTuple):
    """Where a fit has got to, as its `callback` is told after each step.

    Attributes
    ----------
    stage : str
        "sampling", "seeding", "refining", "evolving", "annealing", "transferring", "batches" or "iterating".
        A fit goes through those that it needs, in that order.
    restart : int
        Which of the `n_init` starts this is, from 0.
    step, max_steps : int
        The steps done in this stage, from 1, and the most that it may take. Seeding counts centres.
    centers : read-only ndarray of shape (at most n_clusters, n_features)
        The early stages have fewer than `n_clusters`.
    inertia : float or None
        An estimate for all rows, if the step came by one without extra work.
    gain : float or None
        While iterating, about how much inertia the step saved by moving the centres.

    Examples
    --------
    >>> import gpukm
    >>> model = gpukm.KMeans(2, init=[[0.0], [2.0]], callback=lambda state: state.step == 1)
    >>> model.fit([[0.0], [2.0], [10.0]]).cluster_centers_.ravel()
    array([0., 6.])
    """

    stage: str
    restart: int
    step: int
    max_steps: int
    centers: np.ndarray
    inertia: float | None
    gain: float | None


@contextmanager
def supervised(model: Any, data: Dataset, run: Run) -> Iterator[Run]:
    """The run with the model's `callback` and `checkpoint` as observers, from where the latter left off."""
    callback, path = model.callback, model.checkpoint
    if callback is None and path is None:
        yield run
        return
    if not (callback is None or callable(callback)):
        raise parameters.reject("callback", "None or a callable", callback)
    if not (path is None or isinstance(path, str | os.PathLike)):
        raise parameters.reject("checkpoint", "None or a path", path)
    checkpoint = None if path is None else Checkpoint(path, model, data, run.seed)

    def observe(state: FitState) -> None:
        if checkpoint:  # first, so that it has this step if the callback raises
            checkpoint.note(state)
        if run.observer:
            run.observer(state)
        if callback is None or not state.iteration or state.centers is None:
            return
        centers = center_array(state.centers, data)
        centers.flags.writeable = False
        answer = callback(
            Progress(
                state.stage,
                state.restart,
                state.iteration,
                state.max_iter,
                centers,
                state.inertia,
                state.gain,
            )
        )
        # Not any true value, as a callback may well end in a call such as `file.write`.
        if answer is True or answer is np.True_:
            raise Stopped(state)

    observed = run._replace(observer=observe)
    with checkpoint or nullcontext():
        yield observed._replace(seed=checkpoint.seed, saved=checkpoint.states) if checkpoint else observed
