"""What the commands print."""

import sys
from collections.abc import Sequence

import numpy as np

from gpukm.cli.columns import Part, listing
from gpukm.cli.inputs import Inputs

MAX_PRINTED_COLUMNS = 24


def _say(line: str) -> None:
    print(_printable(line))


def warn(message: str) -> None:
    print(f"gpukm: warning: {_printable(message)}", file=sys.stderr)


def _printable(text: str) -> str:
    """Show a control character in a column's name, and do not let the terminal act on it."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def describe_inputs(inputs: Inputs) -> None:
    for number, (path, part) in enumerate(zip(inputs.paths, inputs.parts, strict=True)):
        _say(f"{path}: {len(part.values):,} rows")
        first = inputs.parts[0]
        if number == 0 or part.columns != first.columns:
            _say(f"  columns used: {listing(part.columns)}")
        if part.left_out and (number == 0 or part.left_out.keys() != first.left_out.keys()):
            _say(f"  left out: {listing([f'{name} ({why})' for name, why in part.left_out.items()], 200)}")
        for note in part.notes:
            _say(f"  {note}")
        if _ends_in_totals(part):
            warn(f"the last row of {path} looks like totals, and is clustered like any other. Delete it.")


def _ends_in_totals(part: Part) -> bool:
    if len(part.values) < 4 or isinstance(part.values, np.memmap):
        return False
    last, others = part.values[-1], part.values[:-1]
    is_large = np.abs(last) > np.abs(others[:1000]).max(axis=0)
    with np.errstate(all="ignore"):
        is_total = is_large.any() and is_large & np.isclose(last, others.sum(axis=0, dtype=np.float64), 1e-3)
    return 2 * int(np.sum(is_total)) >= len(last)


def warn_of_ruling_columns(inputs: Inputs, standardized: bool) -> None:
    """Point out the two usual reasons for clusters that mean nothing: an id, and one wide column."""
    values, names = inputs.arrays[0], inputs.columns
    if len(names) < 2 or len(values) < 4:
        return
    with np.errstate(all="ignore"):
        is_counter = (np.diff(values[:1000].astype(np.float64), axis=0) == 1).all(axis=0)
        variances = values[:: len(values) // 2000 + 1].var(axis=0, dtype=np.float64)
        widest = int(variances.argmax())
        share = variances[widest] / variances.sum()
    if inputs.request.columns is None:
        for position in np.flatnonzero(is_counter):
            warn(f"column {names[position]!r} counts the rows. If it is an id, leave it out with --exclude.")
    if not standardized and share > 0.95 and not is_counter[widest]:
        warn(
            f"column {names[widest]!r} holds {share:.1%} of the variance, so it alone shapes the clusters. "
            "--standardize gives every column the same say."
        )


def print_clusters(labels: np.ndarray, centers: np.ndarray, names: Sequence[str]) -> None:
    shown = len(names) if len(names) <= MAX_PRINTED_COLUMNS else 8
    sizes = np.bincount(labels, minlength=len(centers))
    rows = [["cluster", "rows", "share", *map(_printable, names[:shown])]]
    for number, (size, center) in enumerate(zip(sizes, centers[:, :shown], strict=True)):
        rows.append([str(number), f"{size:,}", f"{size / len(labels):.1%}", *map(_figure, center)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
    if shown < len(names):
        _say(f"The centres have {len(names) - shown:,} more columns, which a saved model holds.")


def _figure(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.6g}"
