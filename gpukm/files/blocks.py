"""What every format delivers: blocks of numbers, and a report on the file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class NoRowsError(ValueError):
    """The file holds no rows, as some of the shards that Spark and Dask write do."""


@dataclass
class Report:
    """What was taken from one file, and what was left out."""

    path: Path
    columns: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # Column name -> why.
    n_rows: int = 0  # With those that were skipped.
    n_skipped: int = 0
    notes: list[str] = field(default_factory=list)


class Block(NamedTuple):
    values: np.ndarray
    usable: np.ndarray  # For each row of this part of the file, whether it is used.
    kept: Sequence[Any] = ()  # The columns to keep, as Arrow arrays with every row.
    whole: np.ndarray | None = None  # The mapped file that `values` lie in, if it can be used in place.
    # From a row and a feature to the file's own text there, and advice on how to read that.
    explain: Callable[[int, int], tuple[str, str]] | None = None
