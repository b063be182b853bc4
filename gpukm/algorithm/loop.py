"""The one iteration loop. Lloyd, mini-batch, refinement and `steps` differ only in their update rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpukm.backend.types import Array

# Takes centres; returns the next centres and whether to stop there.
UpdateRule = Callable[[Array], tuple[Array, bool]]


class Progress:
    """Hears how a fit is going. This one says nothing."""

    def begin(self, stage: str, total: int) -> None:
        pass

    def advance(self, amount: int = 1) -> None:
        pass

    def close(self) -> None:
        pass


SILENT = Progress()


def iterate(update: UpdateRule, centers: Array, max_iter: int) -> Iterator[Array]:
    """Yield the centres after each update."""
    for _ in range(max_iter):
        centers, is_last = update(centers)
        yield centers
        if is_last:
            return


def converge(
    update: UpdateRule, centers: Array, max_iter: int, progress: Progress = SILENT
) -> tuple[Array, int]:
    """The last centres, and how many updates led to them."""
    progress.begin("iterating", max_iter)
    last = centers, 0
    for n_iter, moved in enumerate(iterate(update, centers, max_iter), 1):
        last = moved, n_iter
        progress.advance()
    return last
