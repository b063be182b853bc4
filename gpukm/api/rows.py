"""X, checked for shape and type but not yet read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gpukm.api.arrays import GiveBack, unchanged
from gpukm.api.weights import read_weights
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request, place
from gpukm.data.source import Source


def _place_here(rows: InputRows, sample_weight: Any, request: Request) -> Dataset:
    return place(rows.sources, read_weights(sample_weight, rows.shape[0]), request)


class InputRows(NamedTuple):
    sources: list[Source]
    shape: tuple[int, int]
    give_back: GiveBack = unchanged
    placer: Callable[[InputRows, Any, Request], Dataset] = _place_here

    def open(self, sample_weight: Any, request: Request) -> Dataset:
        """Place the rows on the requested devices."""
        return self.placer(self, sample_weight, request)


def join_sources(sources: list[Source], give_back: GiveBack = unchanged) -> InputRows:
    shape = sum(source.n_rows for source in sources), sources[0].array.shape[1]
    for array, name, *_ in sources:
        if array.shape[1] != shape[1]:
            raise ValueError(f"{name} has {array.shape[1]} columns, but {sources[0].name} has {shape[1]}.")
    if not shape[0]:
        raise ValueError(f"Found array with 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    return InputRows([source for source in sources if source.n_rows], shape, give_back)
