"""Choose a file's columns by name."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Request:
    """What to take from each file."""

    columns: Sequence[str] | None = None  # None takes every column of numbers.
    # The columns come from a model or an earlier file, so a file without names may give them by position.
    by_position: bool = False
    exclude: Sequence[str] = ()
    keep: Sequence[str] = ()
    skip_bad_rows: bool = False


@dataclass
class Part:
    """The numbers read from one file."""

    values: np.ndarray
    columns: list[str]
    usable: np.ndarray | None = None  # Which of the file's rows are in `values`; None means all.
    left_out: dict[str, str] = field(default_factory=dict)  # Column name -> why.
    notes: list[str] = field(default_factory=list)

    def keep_rows(self, usable: np.ndarray, first_fault: str) -> None:
        if not usable.any():
            raise ValueError(f"every row lacks a number. The first is {first_fault}")
        self.values, self.usable = np.asarray(self.values[usable]), usable
        self.notes.append(
            f"skipped {len(usable) - len(self.values):,} of {len(usable):,} rows, which get the label -1. "
            f"The first is {first_fault}"
        )


def name_columns(given: Sequence[str]) -> list[str]:
    """Name blank columns after their position, and number the repeats."""
    names: dict[str, None] = {}
    for position, name in enumerate(given, 1):
        name = name or f"column{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the position of each wanted name. Letter case counts only where it tells two columns apart."""
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for name, position in exact.items():
        loose.setdefault(_fold(name), []).append(position)

    positions = []
    for name in wanted:
        matches = [exact[name]] if name in exact else loose.get(_fold(name), [])
        if len(matches) != 1:
            raise ValueError(f"there is no column {name!r}. The columns are: {listing(names)}")
        positions += matches
    return positions


def requested_columns(request: Request, names: Sequence[str], named: bool) -> list[int] | None:
    """Return the positions that the request asks for, or None for every column of numbers."""
    if request.columns is None:
        return None
    if request.by_position and not named and not set(request.columns) <= set(names):
        return None
    # A column of vectors gives the features name[0], name[1], ...
    known = set(names)
    sources = [name if name in known else re.sub(r"\[\d+\]$", "", name) for name in request.columns]
    return list(dict.fromkeys(find_columns(sources, names)))


def listing(items: Sequence[str], limit: int = 30) -> str:
    more = f", and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
