"""Cuts a length into slices."""

from __future__ import annotations

from collections.abc import Iterator


def spans(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))
