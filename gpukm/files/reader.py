"""`gpukm.read`, and the X that it returns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpukm.files.arrays import ARRAY_SUFFIXES
from gpukm.files.blocks import Block, Report
from gpukm.files.columns import listing
from gpukm.files.options import Options
from gpukm.files.paths import find_files
from gpukm.files.scan import scan
from gpukm.files.scratch import on_disk
from gpukm.utils.spans import spans

BLOCK_VALUES = 1 << 18

PathLike = str | os.PathLike[str]


class FileRows:
    """The numbers of some files, on disk. Every gpukm estimator takes it as X.

    Attributes
    ----------
    shape, dtype
        As of an array. `X[a:b]` and `numpy.asarray(X)` give arrays.
    columns : list of str
    left_out : dict
        For each column of the first file that is not used, the reason.
    parts : list of numpy.memmap
        The rows, in order.
    """

    ndim = 2

    def __init__(self, blocks: Iterable[Block], reports: list[Report]) -> None:
        self._skipped: list[np.ndarray] = []  # For each skipped row, the count of used rows above it.
        self.parts, self.reports = on_disk(self._arrays(blocks)), reports
        self.columns, self.left_out = reports[0].columns, reports[0].left_out
        # The made-up names of a whole array would only get in the way of a model.
        self.has_names = bool(self.left_out) or reports[0].path.suffix.lower() not in ARRAY_SUFFIXES
        self.shape = (sum(map(len, self.parts)), len(self.columns))
        self.dtype = np.result_type(*{part.dtype for part in self.parts})

    def _arrays(self, blocks: Iterable[Block]) -> Iterator[np.ndarray]:
        n_used, whole = 0, None
        for block in blocks:
            skipped = np.flatnonzero(~block.usable)
            self._skipped.append(n_used + skipped - np.arange(len(skipped)))
            n_used += len(block.values)
            if block.whole is None:
                yield block.values
            elif block.whole is not whole:
                yield (whole := block.whole)

    def in_file_order(self, labels: np.ndarray, fill: float = -1) -> np.ndarray:
        """Spread one value for each row of X over the rows of the files, with `fill` for skipped rows."""
        if len(labels) != len(self):
            raise ValueError(f"Expected one value for each of the {len(self):,} rows, got {len(labels):,}.")
        skipped = np.concatenate(self._skipped)
        return np.insert(labels, skipped, fill, axis=0) if len(skipped) else labels

    def empty_table(self) -> Any:
        """Something with these columns and no rows, from which scikit-learn can take the feature names."""
        if self.reports[0].path.suffix.lower() in ARRAY_SUFFIXES:
            return np.empty((0, self.shape[1]))
        import pyarrow as pa

        return pa.table(dict.fromkeys(self.columns, pa.nulls(0)))

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the rows in runs of a few megabytes."""
        for part in self.parts:
            yield from (part[span] for span in spans(len(part), max(BLOCK_VALUES // part.shape[1], 1)))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        if len(self.parts) == 1:
            return self.parts[0][key]
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + len(self), rows)
        if ((rows < 0) | (rows >= len(self))).any():
            raise IndexError(f"There are {len(self):,} rows.")
        values = np.empty((*rows.shape, self.shape[1]), self.dtype)
        for part in self.parts:
            is_here = (rows >= 0) & (rows < len(part))
            values[is_here] = part[rows[is_here]]
            rows = rows - len(part)
        return values[..., columns]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype, copy=copy)

    def __repr__(self) -> str:
        return "\n".join(describe(self.reports))


def describe(reports: Sequence[Report]) -> Iterator[str]:
    """Say what was read and what was left out. Later files repeat only what differs from the first."""
    first = reports[0]
    for report in reports:
        yield f"{report.path}: {report.n_rows - report.n_skipped:,} rows"
        if report is first or report.columns not in ([], first.columns):
            yield f"  columns used: {listing(report.columns)}"
        if report.left_out and (report is first or report.left_out.keys() != first.left_out.keys()):
            yield f"  left out: {listing([f'{name} ({why})' for name, why in report.left_out.items()], 200)}"
        yield from (f"  {note}" for note in report.notes)


def read(
    paths: PathLike | Iterable[PathLike],
    columns: str | Sequence[str] | None = None,
    *,
    exclude: str | Sequence[str] = (),
    use_ids: bool = False,
    skip_bad_rows: bool = False,
    totals: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    encoding: str = "utf-8",
) -> FileRows:
    """Read files of any size as one X with column names.

    Tables are decoded once, into a scratch file that goes when X does. Arrays are mapped where they lie.

    Parameters
    ----------
    paths : path or list of paths
        Files, folders or globs: .npy, Parquet, CSV, aligned text, ARFF, .fvecs, .bvecs or .fbin.
    columns : str or list of str, optional
        Use exactly these. The default is every column of numbers that is not an id or a code.
    exclude : str or list of str
        Leave these columns out.
    use_ids : bool, default=False
        Use ids and codes like any other numbers.
    skip_bad_rows : bool, default=False
        Leave out a row that lacks a number, where the default is to raise ValueError.
    totals : "first", "last" or "none", optional
        Which row of each table holds totals. The default is to find out.
    separator, decimal, thousands, header, skip, encoding
        The layout of text, where it is not found: the mark between cells (or "whitespace"), the decimal
        mark, the mark between thousands, whether there are names, and the count of lines above the table.

    Returns
    -------
    X : FileRows
        Printing it shows what was left out, and why.

    Examples
    --------
    >>> X = gpukm.read("shards/*.parquet", columns="embedding")
    >>> labels = gpukm.KMeans(100).fit_predict(X)
    """
    options = Options(
        columns=None if columns is None else _as_names(columns),
        exclude=_as_names(exclude),
        use_ids=use_ids,
        skip_bad_rows=skip_bad_rows,
        totals=totals,
        separator=separator,
        decimal=decimal,
        thousands=thousands,
        header=header,
        skip=skip,
        encoding=encoding,
    )
    files = find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
    reports: list[Report] = []
    return FileRows(scan(files, options, reports), reports)


def _as_names(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))
