"""Take the features out of a table's batches."""

from collections import Counter
from collections.abc import Generator
from functools import partial
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.files.blocks import Block, Report
from gpukm.files.columns import find_columns, name_columns
from gpukm.files.features import FEW_NUMBERS, choose_features
from gpukm.files.numbers import is_text, is_vector, points_in_doubt, spelling_advice, to_numbers
from gpukm.files.options import Options
from gpukm.files.tables import Batch, Table, open_table
from gpukm.files.totals import Totals


def table_blocks(report: Report, options: Options) -> Generator[Block]:
    with open_table(report.path, options) as table:
        yield from _Extraction(table, report, options)


class _Extraction:
    def __init__(self, table: Table, report: Report, options: Options) -> None:
        self.table, self.report, self.options = table, report, options
        self.names = name_columns(table.names)
        self.used, reasons = choose_features(table, options)
        report.left_out = {self.names[i]: reasons[i] for i in sorted(reasons)}
        report.notes = table.notes
        self.kept = find_columns(options.keep, self.names)
        self.widths: dict[int, int] = {}  # Of the columns of vectors.
        self.may_group_thousands = table.separator in ";\t|" and not (options.decimal or options.thousands)
        # Beside embeddings there are no totals, and the texts are too long to read for nothing.
        self.is_flat = not any(is_vector(table.types[i]) for i in self.used)
        self.texts = [i for i, kind in enumerate(table.types) if is_text(kind) and self.is_flat]
        self.watched = [i for i, reason in reasons.items() if reason in FEW_NUMBERS and self.is_flat]
        self.n_numbers: Counter[int] = Counter()  # Estimates, for the watched columns.

    def __iter__(self) -> Generator[Block]:
        totals = Totals(self.options)
        batches = self.table.batches(sorted({*self.used, *self.kept, *self.watched, *self.texts[:1]}))
        for batch, following in pairwise(chain(batches, [None])):
            assert batch is not None
            self._check_points(batch)
            self._count_numbers(batch)
            values = self._features(batch)
            usable = np.ones(len(values), bool)
            if self.is_flat or self.options.totals:
                ends = [
                    [batch[i][end].as_py() or "" for i in self.texts[:9] if i in batch] for end in (0, -1)
                ]
                for row in totals.find(values, ends, is_last=following is None):
                    usable[row] = False
                    number = self.report.n_rows + row + 1
                    self.report.notes.append(
                        f"row {number:,} holds totals, so it is left out with the label -1"
                    )
            yield Block(values, usable, [batch[i] for i in self.kept], explain=partial(self._explain, batch))
        for i, count in self.n_numbers.items():
            if 2 * count > self.report.n_rows:
                raise ValueError(
                    f"column {self.names[i]!r} starts without numbers, but most of it holds them. Leave it "
                    f"out with {self.options.spell('exclude')}, or name it in {self.options.spell('columns')}"
                )

    def _numbers(self, column: pa.Array) -> np.ndarray:
        return to_numbers(column, self.table.decimal, self.options.thousands)

    def _features(self, batch: Batch) -> np.ndarray:
        parts = [
            self._vectors(batch[i], i) if is_vector(batch[i].type) else self._numbers(batch[i])[:, None]
            for i in self.used
        ]
        if not self.report.columns:
            self.sources = [i for i in self.used for _ in range(self.widths.get(i, 1))]
            for i in self.used:
                places = [f"[{j}]" for j in range(self.widths[i])] if i in self.widths else [""]
                self.report.columns += [self.names[i] + place for place in places]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _vectors(self, column: pa.Array, position: int) -> np.ndarray:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        width = self.widths.setdefault(position, max(int(lengths.max()), 1))
        if (is_odd := (lengths != 0) & (lengths != width)).any():
            raise ValueError(
                f"column {self.names[position]!r}, row {self.report.n_rows + is_odd.argmax() + 1:,}: a list "
                f"of {lengths[is_odd][0]} numbers, where another has {width}. "
                f"Leave the column out with {self.options.spell('exclude')}"
            )
        present = to_numbers(column.flatten()).reshape(-1, width)
        if lengths.all():
            return present
        vectors = np.full((len(column), width), np.nan, present.dtype)
        vectors[lengths > 0] = present
        return vectors

    def _check_points(self, batch: Batch) -> None:
        """Stop at 1.234 in a file that may come from a land where that is a whole number."""
        if self.may_group_thousands and self.table.decimal == ".":
            is_usual = self.table.separator != ";" or len(self.names) == 1
            doubt = points_in_doubt([batch[i] for i in self.used], is_usual)
            if isinstance(doubt, str):
                raise ValueError(
                    f"the point in {doubt!r} may separate thousands or mark decimals. Say which with "
                    f"{self.options.spell('thousands', '.')} or {self.options.spell('decimal', '.')}"
                )
            self.may_group_thousands = doubt

    def _count_numbers(self, batch: Batch) -> None:
        """The first batch decided which columns to leave out. Follow those, in case it misled."""
        for i in self.watched:
            sample = batch[i][:: len(batch[i]) // 500 + 1]
            self.n_numbers[i] += np.isfinite(self._numbers(sample)).mean() * len(batch[i])

    def _explain(self, batch: Batch, row: int, feature: int) -> tuple[str, str]:
        position = self.sources[feature]
        cell = batch[position][row].as_py()
        if isinstance(cell, list):
            cell = cell[feature - self.sources.index(position)] if cell else None
        text = "" if cell is None else str(cell).strip()
        return text, spelling_advice(text, self.table.decimal, self.options)
