"""Recognise a row of totals at either end of a table that goes by in batches."""

import re
from collections.abc import Sequence

import numpy as np

from gpukm.files.options import Options

TOLERANCE = 1e-3  # Published totals are rounded.
# Without a name, this many cells must add up to the row. Fewer often do by chance.
MIN_SUMMED_CELLS = 6

_NAME = re.compile(
    r"\W*((grand|overall) )?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|итого|合计|合計)\W*(\(.*\))?",
    re.IGNORECASE,
)


class Totals:
    def __init__(self, options: Options) -> None:
        self.options, self.n_rows = options, 0
        self.sums: np.ndarray | float = 0.0

    def find(self, values: np.ndarray, texts: Sequence[list[str]], is_last: bool) -> list[int]:
        """Return the rows of totals in the next batch. `texts` are the cells of its first and last row."""
        is_first, said = not self.n_rows, self.options.totals
        self.n_rows += len(values)
        ends = {"first": [0] * is_first, "last": [len(values) - 1] * is_last, "none": []}
        if said:
            return ends[said]
        finite = values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)
        self.sums += np.einsum("ij->j", finite, dtype=np.float64)
        if is_first:
            self.sizes = np.abs(finite[1 : len(values) - is_last]).max(axis=0, initial=0)
            self.first, self.first_texts = finite[0].copy(), texts[0]
            # Only the end of the file shows whether the first row is the sums, but its label is due now.
            below = np.abs(finite[1:]).sum(axis=0, dtype=np.float64)
            is_large = (np.abs(finite[0]) > below) & (below > 0)
            self.first_is_out = 2 * int(is_large.sum()) >= len(is_large) or any(
                map(_NAME.fullmatch, texts[0])
            )
        if not is_last:
            return ends["first"] * self.first_is_out
        first_is_sums = self._is_sums(self.first, self.first_texts, "first")
        if not is_first and first_is_sums != self.first_is_out:
            raise self._doubt("first", "may be a row of totals")
        return ends["first"] * first_is_sums + ends["last"] * self._is_sums(finite[-1], texts[1], "last")

    def _is_sums(self, row: np.ndarray, texts: list[str], end: str) -> bool:
        is_named = any(map(_NAME.fullmatch, texts))
        is_sum = np.isclose(row, self.sums - row, TOLERANCE, atol=0) & (row != 0)
        # Some columns hold a mean or nothing, where a sum would make no sense.
        is_mostly_sums = is_sum.any() and 2 * is_sum.sum() >= np.count_nonzero(row)
        if is_named and not is_mostly_sums:
            raise self._doubt(end, "is named a total, but is not the sums of the other rows")
        n_large = (is_sum & (np.abs(row) > self.sizes)).sum()
        is_evident = (
            2 * n_large >= len(row) and self.n_rows > 3 and n_large * (self.n_rows - 1) >= MIN_SUMMED_CELLS
        )
        return bool(is_named or is_evident)

    def _doubt(self, end: str, what: str) -> ValueError:
        spell = self.options.spell
        return ValueError(
            f"the {end} row {what}. Leave it out with {spell('totals', end)}, "
            f"or use it with {spell('totals', 'none')}"
        )
