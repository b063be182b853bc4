"""Shows a fit's stages on one bar, in a terminal or a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpukm.algorithm.state import FitState, Run
from gpukm.api import parameters


@contextmanager
def observed_run(random_state: Any, verbose: Any) -> Iterator[Run]:
    """The run that these two parameters ask for."""
    is_verbose = parameters.verbosity(verbose)
    seed = parameters.seed(random_state)
    if not is_verbose:
        yield Run(seed)
        return
    from tqdm.auto import tqdm  # slow to import, and most fits are silent

    with tqdm(desc="reading", total=1, unit="step") as bar:
        shown = None

        def show(state: FitState) -> None:
            nonlocal shown
            if shown != (state.stage, state.restart):
                shown = state.stage, state.restart
                bar.set_description(state.stage, refresh=False)
                bar.reset(state.max_iter)
            bar.update(state.iteration - bar.n)

        yield Run(seed, observer=show)
        bar.total = bar.n  # stopping before max_iter is success, not a stall
