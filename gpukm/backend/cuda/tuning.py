"""Lets a card choose the first screen's tile by timing a few. Every tile gives the same bits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

import triton

from gpukm.backend.cuda import notes
from gpukm.backend.cuda.card import Card
from gpukm.backend.cuda.launch import KernelFault
from gpukm.backend.cuda.tiles import Tile, first_tiles, width_class
from gpukm.backend.types import Block

# Rows times centres. A smaller job is over too soon to be worth compiling other tiles, or to time well.
MIN_PAIRS = 500_000_000
REPEATS = 3
# Another tile must take less than this share of the usual one's time, so that noise does not decide.
WINNING_SHARE = 0.97


def gpu_seconds(xp: ModuleType, work: Callable[[], object]) -> float:
    """The time that the current stream spends on what `work` queues."""
    start, end = xp.cuda.Event(), xp.cuda.Event()
    start.record()
    work()
    end.record()
    end.synchronize()
    return xp.cuda.get_elapsed_time(start, end) / 1000


class Tuner:
    """Knows the winner for each kind of rows, from this process or from the notes of an earlier one."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._winners: dict[tuple[object, ...], Tile | None] = {}

    def candidates(self, block: Block) -> list[Tile]:
        return first_tiles(block.values.shape[1], self._card.capability, block.scales is not None)

    def _subject(self, block: Block) -> tuple[object, ...]:
        rows = width_class(block.values.shape[1]), block.values.dtype.str, block.scales is None
        return "tile", self._card.name, triton.__version__, *rows

    def _winner(self, block: Block) -> Tile | None:
        subject = self._subject(block)
        if subject not in self._winners:
            by_note = {repr(tile): tile for tile in self.candidates(block)}
            self._winners[subject] = by_note.get(notes.read(*subject) or "")
        return self._winners[subject]

    def tile(self, block: Block) -> Tile:
        return self._winner(block) or self.candidates(block)[0]

    def is_due(self, block: Block, n_clusters: int) -> bool:
        return block.n_rows * n_clusters >= MIN_PAIRS and self._winner(block) is None

    def tune(self, block: Block, seconds: Callable[[Tile], float]) -> None:
        """Time the candidates in turns, so that a card which is still warming up favours none."""
        usual, *others = self.candidates(block)
        times = dict.fromkeys([usual, *others], float("inf"))
        for _ in range(REPEATS):
            for tile in times:
                with suppress(KernelFault):  # it may need more than this card has
                    time = seconds(tile) * (WINNING_SHARE if tile == usual else 1)
                    times[tile] = min(times[tile], time)
        subject = self._subject(block)
        winner = self._winners[subject] = min(times, key=times.__getitem__)
        notes.write(repr(winner), *subject)
