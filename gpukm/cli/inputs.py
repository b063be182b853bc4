"""Read the files of one command as one set of rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.cli.columns import Part, Request, find_columns, listing, name_columns, requested_columns
from gpukm.cli.layout import CsvOptions


class Inputs:
    """The numbers of each file, with the same columns in the same order."""

    def __init__(self, paths: Sequence[Path], request: Request, options: CsvOptions) -> None:
        self.paths, self.request = paths, request
        self.parts: list[Part] = []
        for path in paths:
            with _blaming(path):
                part = self._read(path, request, options)
                if request.by_position and request.columns and len(part.columns) != len(request.columns):
                    raise ValueError(
                        f"expected the {len(request.columns)} columns {listing(request.columns)}, but found "
                        f"{len(part.columns)}: {listing(part.columns)}. Choose among them with --columns"
                    )
            self.parts.append(part)
            request = replace(request, columns=self.columns, by_position=True, exclude=())
        # Kept with a model, the made-up names of a whole array would only get in the way.
        self.named = not _is_array(paths[0]) or bool(self.parts[0].left_out or self.request.columns)

    @property
    def columns(self) -> list[str]:
        return self.parts[0].columns

    @property
    def arrays(self) -> list[np.ndarray]:
        return [part.values for part in self.parts]

    @cached_property
    def database(self) -> Any:
        """The DuckDB database that reads and writes tables. Its table `kept` holds the columns to keep."""
        try:
            from gpukm.cli.tables import connect
        except ImportError as error:
            raise ImportError(
                "CSV and Parquet need DuckDB: `pip install duckdb`, or gpukm's `files` extra."
            ) from error
        return connect()

    def in_file_order(self, labels: np.ndarray) -> np.ndarray:
        """One label for each row of the files, with -1 for those that were skipped."""
        if all(part.usable is None for part in self.parts):
            return labels
        masks = [
            np.ones(len(part.values), bool) if part.usable is None else part.usable for part in self.parts
        ]
        usable = np.concatenate(masks)
        every = np.full(len(usable), -1, labels.dtype)
        every[usable] = labels
        return every

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Put the file's name where an error from the library says X[i]."""
        try:
            yield
        except ValueError as error:
            if not (match := re.match(r"Input X(?:\[(\d+)\])? (contains .*)", str(error))):
                raise
            where = self.paths[int(match[1] or 0)] if match[1] or len(self.paths) == 1 else "a file"
            remedy = " --skip-bad-rows leaves such rows out." if "Drop or fill" in match[2] else ""
            raise ValueError(f"{where} {match[2]} (Rows and columns count from 0.){remedy}") from error

    def _read(self, path: Path, request: Request, options: CsvOptions) -> Part:
        if path.exists() and not path.is_file():
            raise ValueError("this is a folder or a pipe. Name the files themselves")
        if _is_array(path):
            return _read_array(path, request)
        database = self.database
        from gpukm.cli.extraction import read_numbers
        from gpukm.cli.tables import open_table

        with open_table(database, path, options) as table:
            return read_numbers(table, request)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _read_array(path: Path, request: Request) -> Part:
    if request.keep:
        raise ValueError("--keep copies columns from CSV or Parquet files, not from an array")
    try:
        values: np.ndarray = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(f"this is not a whole .npy file of numbers ({error})") from error
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"expected rows of real numbers, found {values.dtype} of shape {values.shape}")
    values = values[:, None] if values.ndim == 1 else values

    names = name_columns([""] * values.shape[1])
    wanted, excluded = requested_columns(request, names, named=False), find_columns(request.exclude, names)
    used = [i for i in wanted or range(len(names)) if i not in excluded]
    if not used:
        raise ValueError("every column is excluded")
    part = Part(
        values if used == list(range(len(names))) else np.array(values[:, used]), [names[i] for i in used]
    )
    for i in sorted(set(range(len(names))) - set(used)):
        part.left_out[names[i]] = "excluded" if i in excluded else "not asked for"
    if request.skip_bad_rows and not (usable := np.isfinite(part.values).all(axis=1)).all():
        part.keep_rows(usable, f"row {usable.argmin() + 1:,}")
    return part
