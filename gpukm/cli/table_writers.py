"""Write CSV and Parquet a block of rows at a time. Columns are NumPy or Arrow arrays."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from gpukm.files.blocks import NoRowsError
from gpukm.files.columns import find_columns, name_columns
from gpukm.files.options import Options
from gpukm.files.tables import is_parquet, open_table

# What a spreadsheet would run as a formula.
_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"


class CsvWriter:
    def __init__(self, file: IO[bytes], names: Sequence[str]) -> None:
        self.file, header = file, io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(f"'{n}" if n[0] in "-+=@" else n for n in names)
        self.header = header.getvalue().encode()  # Held back, so that a bad input prints nothing.

    def write(self, columns: Sequence[Any]) -> None:
        table = pa.table({str(i): _for_spreadsheets(column) for i, column in enumerate(columns)})
        # Arrow quotes all text or none, and refuses "none" where a cell needs quotes.
        try:
            pyarrow.csv.write_csv(table, text := io.BytesIO(), _csv_style("none"))
        except pa.ArrowInvalid:
            pyarrow.csv.write_csv(table, text := io.BytesIO(), _csv_style("needed"))
        self.file.write(self.header + text.getvalue())
        self.header = b""

    def close(self) -> None:
        self.file.flush()


class ParquetWriter:
    def __init__(self, file: IO[bytes], names: Sequence[str], kept_types: Sequence[Any]) -> None:
        self.schema = pa.schema(zip(names, [*kept_types, pa.int32(), pa.float64()], strict=False))
        self.writer = pq.ParquetWriter(file, self.schema, write_page_checksum=True)

    def write(self, columns: Sequence[Any]) -> None:
        typed = [
            _as_text(column)
            if kind == pa.string()
            else pa.array(column, from_pandas=isinstance(column, np.ndarray))
            for column, kind in zip(columns, self.schema.types, strict=True)
        ]
        self.writer.write_table(pa.table(typed, schema=self.schema))

    def close(self) -> None:
        self.writer.close()


def kept_types(files: Sequence[Path], keep: Sequence[str]) -> list[Any]:
    """Return each kept column's type. Where the files disagree it is text, which changes no value."""
    found = []
    for path in files if keep else []:
        if not is_parquet(path):
            return [pa.string()] * len(keep)
        try:
            with open_table(path, Options()) as table:
                found.append([table.types[i] for i in find_columns(keep, name_columns(table.names))])
        except NoRowsError:
            continue
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
    return [types[0] if len(set(types)) == 1 else pa.string() for types in zip(*found, strict=True)]


def _csv_style(quoting: str) -> Any:
    return pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)


def _as_text(column: Any) -> Any:
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # Lists, records and bytes.
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())


def _for_spreadsheets(column: Any) -> Any:
    """Put a ' before text that would run as a formula."""
    if isinstance(column, np.ndarray):
        return pa.array(column, from_pandas=True)  # NaN becomes an empty cell.
    text = _as_text(column)
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
