"""Shows a fit's stages on one bar, in a terminal or a notebook."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from gpukm.algorithm.state import FitState, Run
from gpukm.api import parameters

SECONDS_PER_TICK = 0.5
# These end when they have converged, mostly long before their limit, so no share of them is known to be done.
OPEN_ENDED = {"refining", "transferring", "batches", "iterating"}


class Line(NamedTuple):
    """What the bar says."""

    title: str
    n_done: int = 0
    total: int = 0  # 0 or 1 if there is nothing to count
    note: str = ""
    unit: str = "steps"
    is_open_ended: bool = False

    def layout(self, bar: str) -> str:
        """A format for tqdm."""
        if self.is_open_ended:
            count = f": step {self.n_done:,} of at most {self.total:,}"
        else:
            count = f": |{bar}| {self.n_done:,}/{self.total:,} {self.unit}" if self.total > 1 else ""
        return f"{self.title}{count} [{{elapsed}}{self.note and ', '}{self.note}]"


@contextmanager
def progress_bar(line: Line, is_shown: bool, leave: bool = True) -> Iterator[Callable[[Line], None]]:
    """Yield a function that shows a line.

    A thread draws them, so that the clock runs on during a long pass.
    """
    if not is_shown:
        yield lambda line: None
        return
    from tqdm.auto import tqdm  # slow to import, and most fits are silent

    lines: SimpleQueue[Line | None] = SimpleQueue()
    bar = tqdm(total=1, bar_format=line.layout(""), leave=leave, miniters=0, dynamic_ncols=True)
    is_widget = hasattr(bar, "container")

    def draw(new: Line) -> None:
        nonlocal line
        old, line = line, new
        if line.title == old.title and line.n_done > old.n_done and not line.note:
            line = line._replace(note=old.note)  # not every step measures
        # A line as wide as the terminal would be wrapped by the echo of Ctrl-C, and stay on the screen.
        bar.bar_format = line.layout("{bar}" if is_widget else "{bar:16}")
        if (line.title, line.total, bool(line.note)) != (old.title, old.total, bool(old.note)):
            bar.total = max(line.total, 1)
            if is_widget:
                bar.container.children[1].max = bar.total
            bar.n = bar.last_print_n = line.n_done
            bar.refresh()
        else:
            bar.update(line.n_done - bar.n)

    def keep_drawing() -> None:
        while True:
            try:
                if (new := lines.get(timeout=SECONDS_PER_TICK)) is None:
                    return
                draw(new)
            except Empty:
                bar.refresh()

    drawer = threading.Thread(target=keep_drawing, name="gpukm-progress", daemon=True)
    drawer.start()
    has_ended_well = False
    try:
        yield lines.put
        has_ended_well = True
    finally:
        lines.put(None)
        drawer.join()
        if has_ended_well:
            draw(Line("done", 1, 1))
        else:
            draw(Line(f"broken off in {line.title}", note=f"step {line.n_done:,}" if line.n_done else ""))
        bar.close()


@contextmanager
def observed_run(random_state: Any, verbose: Any) -> Iterator[Run]:
    """The run that these two parameters ask for."""
    is_verbose = parameters.verbosity(verbose)
    seed = parameters.seed(random_state)
    if not is_verbose:
        yield Run(seed)
        return
    with progress_bar(Line("checking the rows"), True) as show:
        yield Run(seed, observer=lambda state: show(_line_for(state)))


def _line_for(state: FitState) -> Line:
    title = f"{state.stage} (start {state.restart + 1})" if state.restart else state.stage
    note = ""
    if state.inertia is not None:
        note = f"inertia about {state.inertia:.5g}"
    elif state.gain is not None:
        note = f"inertia fell by {state.gain:.3g}"
    unit = "centres" if state.stage == "seeding" else "steps"
    return Line(title, state.iteration, state.max_iter, note, unit, state.stage in OPEN_ENDED)
