"""Check where results will go before the work starts, and write them all or none."""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.api.atomic import check_writable, replacing
from gpukm.cli.inputs import Inputs

LABEL_COLUMN = "cluster"
SUFFIXES = {"labels": (".npy", ".csv", ".parquet"), "plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg")}
# What a spreadsheet would run as a formula.
_FORMULA = r"^\s*[-+=@]|^[\t\r]"


class Outputs:
    def __init__(self, paths: Mapping[str, Path | None], inputs: Sequence[Path], keep: Sequence[str]) -> None:
        """`paths` maps the options labels, model and plot to their values."""
        self.paths = {option: path for option, path in paths.items() if path is not None}
        claimed: dict[Path, str] = {}
        for option, path in self.paths.items():
            if any(path.exists() and os.path.samefile(path, source) for source in inputs):
                raise ValueError(f"--{option} {path} would overwrite an input. Give it another name.")
            if option in SUFFIXES and path.suffix.lower() not in SUFFIXES[option]:
                raise ValueError(f"--{option} {path} must end in one of {', '.join(SUFFIXES[option])}.")
            if (other := claimed.setdefault(check_writable(path), option)) != option:
                raise ValueError(f"--{other} and --{option} both name {path}.")
        if keep and self.paths.get("labels", Path(".npy")).name.lower().endswith(".npy"):
            raise ValueError("--keep needs --labels with a .csv or .parquet file.")
        if len({name.lower() for name in [*keep, LABEL_COLUMN]}) <= len(keep):
            raise ValueError(
                f"--keep names a column twice, or names {LABEL_COLUMN!r}, which the labels take."
            )
        if "plot" in self.paths:
            importlib.import_module("gpukm.plot")  # A missing library shows now, not after a long fit.

    def write(self, **writers: Callable[[Path], object]) -> None:
        """Have each writer fill a draft, then put the drafts in place."""
        with ExitStack() as drafts:
            for option, path in self.paths.items():
                try:
                    writers[option](drafts.enter_context(replacing(path)))
                except OSError as error:
                    raise OSError(f"Cannot write {path}: {error.strerror or error}") from error


def write_labels(path: Path, labels: np.ndarray, inputs: Inputs) -> None:
    labels, suffix = inputs.in_file_order(labels), path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, labels)
        return
    database = inputs.database
    import duckdb

    columns = []
    for i, name in enumerate(inputs.request.keep):
        cell = f"k{i}"
        if suffix == ".csv":
            name = f"'{name}" if name[0] in "-+=@" else name
            text = f"{cell}::VARCHAR"
            is_number = rf"regexp_full_match({text}, '[-+]?[\d.,]+([eE][-+]?\d+)?')"
            cell = f"if(regexp_matches({text}, '{_FORMULA}') AND NOT {is_number}, '''' || {text}, {text})"
        columns.append(duckdb.SQLExpression(cell).alias(name))
    database.register("labels", {LABEL_COLUMN: labels})
    table = database.sql("FROM kept POSITIONAL JOIN labels" if columns else "FROM labels")
    table = table.select(*columns, LABEL_COLUMN)
    try:
        (table.write_csv if suffix == ".csv" else table.write_parquet)(str(path), use_tmp_file=False)
    except duckdb.Error as error:
        raise OSError(str(error).rpartition(": ")[2]) from error


def write_picture(path: Path, draw: Callable[[Any], object], grid: int = 1) -> None:
    """Call `draw` with a square grid of Axes. A bare Figure needs no display."""
    from matplotlib.figure import Figure

    figure = Figure((9, 6.5), layout="constrained")
    draw(figure.subplots(grid, grid))
    figure.savefig(path, dpi=130)
