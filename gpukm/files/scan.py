"""Go through files once, as blocks of usable numbers."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.files.arrays import ARRAY_SUFFIXES, array_blocks
from gpukm.files.blocks import Block, NoRowsError, Report
from gpukm.files.columns import listing
from gpukm.files.options import Options


def require_arrow() -> None:
    if find_spec("pyarrow") is None:
        raise ImportError("Tables need PyArrow: `pip install pyarrow`, or gpukm's `files` extra.")


def scan(paths: Sequence[Path], options: Options, reports: list[Report]) -> Iterator[Block]:
    """Yield the usable rows of the files, all with the first one's columns, and add to `reports`."""
    empty = []
    for path in paths:
        reports.append(report := Report(path))
        try:
            yield from _without_bad_rows(_blocks(report, options), report, options)
        except NoRowsError:
            empty.append(reports.pop())
            continue
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        options = replace(options, columns=reports[0].columns, by_position=True, exclude=())
    if not reports:
        raise ValueError(f"{listing(list(map(str, paths)))}: there are no rows")
    reports += empty


def _blocks(report: Report, options: Options) -> Generator[Block]:
    if report.path.suffix.lower() in ARRAY_SUFFIXES:
        return array_blocks(report, options)
    require_arrow()
    from gpukm.files.extraction import table_blocks

    return table_blocks(report, options)


def _without_bad_rows(blocks: Generator[Block], report: Report, options: Options) -> Iterator[Block]:
    n_bad, first_bad = 0, ""
    for block in blocks:
        if options.by_position and options.columns and len(options.columns) != len(report.columns):
            raise ValueError(
                f"expected the {len(options.columns)} columns {listing(options.columns)}, but found "
                f"{len(report.columns)}: {listing(report.columns)}. Choose with {options.spell('columns')}"
            )
        values, usable = block.values, block.usable
        if not _is_all_in_range(values):
            is_bad = usable & ~_in_range(values).all(axis=1)
            if is_bad.any() and not first_bad:
                first_bad = _describe_fault(block, int(is_bad.argmax()), report, options)
                if not options.skip_bad_rows:
                    # Thrown into the reader, which may know the deeper cause: a damaged file.
                    blocks.throw(ValueError(first_bad))
            n_bad += is_bad.sum()
            usable = usable & ~is_bad
        report.n_rows += len(usable)
        report.n_skipped += len(usable) - int(usable.sum())
        yield block._replace(values=values if usable.all() else values[usable], usable=usable)
    if report.n_skipped == report.n_rows:
        raise ValueError(f"every row lacks a number. The first is {first_bad}" if n_bad else "no row is left")
    if n_bad:
        report.notes.append(
            f"skipped {n_bad:,} of {report.n_rows:,} rows, which get the label -1. The first is {first_bad}"
        )


def _in_range(values: np.ndarray) -> np.ndarray:
    return np.abs(values) <= np.float64(LARGEST_VALUE)


def _is_all_in_range(values: np.ndarray) -> bool:
    if values.dtype.kind != "f" or values.itemsize < 8:  # These types cannot hold a finite value too large.
        return values.dtype.kind != "f" or bool(np.isfinite(values).all())
    return bool(_in_range(np.array([values.min(), values.max()])).all())


def _describe_fault(block: Block, row: int, report: Report, options: Options) -> str:
    feature = int(_in_range(block.values[row]).argmin())
    value = block.values[row, feature]
    cell, advice = block.explain(row, feature) if block.explain else (str(value), "")
    problem = "is too large to square and sum" if np.isfinite(value) else "cannot be read as a finite number"
    if not advice and not options.skip_bad_rows:
        skipping, excluding = options.spell("skip_bad_rows", True), options.spell("exclude")
        advice = f"Leave such rows out with {skipping}, or the column with {excluding}."
    place = f"column {report.columns[feature]!r}, row {report.n_rows + row + 1:,}"
    return f"{place}: {f'{cell[:40]!r} {problem}' if cell else 'the cell is empty'}. {advice}".strip()
