"""What the commands print."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpukm.files.blocks import Report
from gpukm.files.reader import FileRows, describe

MAX_PRINTED_COLUMNS = 24


def _say(line: str) -> None:
    print(_printable(line))


def warn(message: str) -> None:
    print(f"gpukm: warning: {_printable(message)}", file=sys.stderr)


def _printable(text: str) -> str:
    """Show a control character in a column's name, and do not let the terminal act on it."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def print_files(reports: Sequence[Report]) -> None:
    for line in describe(reports):
        _say(line)


def summarize(reports: Sequence[Report]) -> dict[str, Any]:
    """What `--json` says of the input."""
    files = [
        {
            "path": str(r.path),
            "rows": r.n_rows,
            "skipped": r.n_skipped,
            "left_out": r.left_out,
            "notes": r.notes,
        }
        for r in reports
    ]
    return {"files": files, "columns": reports[0].columns}


def warn_of_ruling_columns(X: FileRows, are_chosen: bool, standardized: bool) -> None:
    """Point out the two usual reasons for clusters that mean nothing: an id, and one wide column."""
    values, names = X.parts[0], X.columns
    if len(names) < 2 or len(values) < 5:
        return
    with np.errstate(all="ignore"):
        is_counter = (np.diff(values[:1000].astype(np.float64), axis=0) == 1).all(axis=0)
        variances = values[:: len(values) // 2000 + 1].var(axis=0, dtype=np.float64)
        widest = int(variances.argmax())
        share = variances[widest] / variances.sum()
    if not are_chosen:  # An array's columns are all used.
        for position in np.flatnonzero(is_counter):
            warn(f"column {names[position]!r} counts the rows. If it is an id, leave it out with --exclude.")
    if not standardized and share > 0.95 and not is_counter[widest]:
        warn(
            f"column {names[widest]!r} holds {share:.1%} of the variance, so it alone shapes the clusters. "
            "If it is an id or a code, leave it out with --exclude. If it is a measurement, "
            "--standardize gives every column the same say."
        )


def print_clusters(sizes: np.ndarray, centers: np.ndarray, names: Sequence[str]) -> None:
    shown = len(names) if len(names) <= MAX_PRINTED_COLUMNS else 8
    n_rows = sizes.sum()
    rows = [["cluster", "rows", "share", *map(_printable, names[:shown])]]
    for number, (size, center) in enumerate(zip(sizes, centers[:, :shown], strict=True)):
        rows.append([str(number), f"{size:,}", f"{size / n_rows:.1%}", *map(_figure, center)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
    if shown < len(names):
        _say(f"The centres have {len(names) - shown:,} more columns, which a saved model holds.")


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.6g}"
