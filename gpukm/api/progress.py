"""Shows a fit's stages on one bar, in a terminal or a notebook."""

from __future__ import annotations

from contextlib import closing

from gpukm.algorithm.loop import SILENT, Progress


class ProgressBar(Progress):
    def __init__(self) -> None:
        from tqdm.auto import tqdm  # slow to import, and most fits are silent

        self._bar = tqdm(desc="reading", total=1, unit="step")

    def begin(self, stage: str, total: int) -> None:
        self._bar.set_description(stage, refresh=False)
        self._bar.reset(total)

    def advance(self, amount: int = 1) -> None:
        self._bar.update(amount)

    def close(self) -> None:
        self._bar.total = self._bar.n  # stopping before max_iter is success, not a stall
        self._bar.close()


def progress_for(verbose: int) -> closing[Progress]:
    return closing(ProgressBar() if verbose else SILENT)
