"""Open CSV and Parquet files as DuckDB tables whose columns are called c0, c1, ...

Paths and options travel as query parameters and columns go by position, so no text from a file becomes SQL.
"""

import glob
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from gpukm.cli.layout import CsvOptions, find_layout, open_text


def connect() -> duckdb.DuckDBPyConnection:
    # DuckDB would otherwise download extensions, and spill into the working folder.
    database = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    database.execute("SET enable_progress_bar = false")
    # Its time grows with the square of the number of columns.
    database.execute("SET disabled_optimizers = 'common_subexpressions'")
    return database


@dataclass
class Table:
    database: duckdb.DuckDBPyConnection
    source: str
    parameters: dict[str, Any]
    names: list[str]
    types: list[str]
    named: bool = True
    decimal: str = "."
    thousands: str | None = None
    notes: list[str] = field(default_factory=list)

    def select(self, what: str, tail: str = "", into: str = "") -> list[np.ndarray]:
        """Run a query on the table and return its columns. NULL comes back masked."""
        query = f"{into} SELECT {what} FROM ({self.source}) {tail}"
        return list(self.database.execute(query, self.parameters).fetchnumpy().values())

    def is_blank(self) -> str:
        """Return the SQL condition for a row that has separators and nothing else."""
        return "false"


@dataclass(kw_only=True)
class CsvTable(Table):
    path: Path
    encoding: str
    scratch: Path

    def select(self, what: str, tail: str = "", into: str = "") -> list[np.ndarray]:
        # DuckDB's lenient mode would avoid these two retries, but it drops the rows after an unclosed quote.
        for _ in range(2):
            try:
                return super().select(what, tail, into)
            except duckdb.Error as error:
                if "quoted new lines" in str(error):
                    self.parameters["parallel"] = False
                elif "reached an invalid state" in str(error):
                    self.use_plain_copy()
                else:
                    raise
        return super().select(what, tail, into)

    def is_blank(self) -> str:
        return f"coalesce({', '.join(f'c{i}' for i in range(len(self.names)))}) IS NULL"

    def use_plain_copy(self) -> None:
        """Go on with a copy in UTF-8 that has one kind of line end."""
        copy = self.scratch / "plain.csv"
        with open_text(self.path, self.encoding) as text, copy.open("w", encoding="utf-8") as plain:
            shutil.copyfileobj(text, plain)
        self.parameters.update(path=_literal(copy), compression="none")


@contextmanager
def open_table(database: duckdb.DuckDBPyConnection, path: Path, options: CsvOptions) -> Iterator[Table]:
    """Yield the file as a table, and turn DuckDB's errors on it into short ValueErrors."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        raise ValueError("this is a workbook or an archive. Save the table as CSV, Parquet or .npy")
    try:
        if magic == b"PAR1" or path.suffix.lower() == ".parquet":
            yield _parquet_table(database, path, options)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                yield _csv_table(database, path, options, Path(scratch))
    except (UnicodeError, duckdb.Error) as error:
        raise ValueError(_explain(error, options)) from error


def _parquet_table(database: duckdb.DuckDBPyConnection, path: Path, options: CsvOptions) -> Table:
    reader = "read_parquet($path, hive_partitioning = false)"
    parameters = {"path": _literal(path)}
    schema = database.execute(f"DESCRIBE FROM {reader}", parameters).fetchall()
    aliases = ", ".join(f"c{i}" for i in range(len(schema)))
    names, types = [column[0] for column in schema], [column[1] for column in schema]
    source = f"FROM {reader} AS file({aliases})"
    decimal = options.decimal or ("," if options.thousands == "." else ".")
    return Table(database, source, parameters, names, types, decimal=decimal, thousands=options.thousands)


def _csv_table(database: duckdb.DuckDBPyConnection, path: Path, options: CsvOptions, scratch: Path) -> Table:
    layout = find_layout(path, options)
    if layout.decimal == options.thousands:
        raise ValueError(f"{layout.decimal!r} cannot both mark decimals and separate thousands")
    columns = [f"c{i}" for i in range(len(layout.names))]
    source = f"""
        FROM read_csv($path, auto_detect = false, hive_partitioning = false, header = false, quote = '"',
            escape = '"', null_padding = true, compression = $compression, parallel = $parallel,
            delim = $separator, skip = $skip, columns = $columns)
        WHERE (coalesce({", ".join([*columns[1:], "NULL"])}) IS NULL AND trim(c0) = '') IS NOT TRUE"""
    parameters = {
        "path": _literal(path),
        "compression": "gzip" if path.suffix.lower() == ".gz" else "none",
        "parallel": True,
        "separator": layout.separator,
        "skip": layout.title_rows + layout.has_header,
        "columns": dict.fromkeys(columns, "VARCHAR"),
    }
    table = CsvTable(
        database,
        source,
        parameters,
        layout.names,
        ["VARCHAR"] * len(columns),
        named=layout.has_header,
        decimal=layout.decimal,
        thousands=options.thousands,
        path=path,
        encoding=options.encoding,
        scratch=scratch,
    )
    if options.encoding != "utf-8":
        table.use_plain_copy()
    if layout.title_rows and options.skip is None:
        table.notes.append(f"the table starts at line {layout.title_rows + 1}; --skip changes that")
    if not layout.has_header and options.header is None:
        table.notes.append("the first row is read as data; if it holds the column names, add --header")
    if layout.decimal == "," and options.decimal is None:
        table.notes.append("commas are read as decimal marks")
    return table


def _literal(path: Path) -> str:
    """DuckDB takes a path for a pattern or a URL; make it name this one file, in any locale."""
    return glob.escape(bytes(path.absolute()).decode())


def _explain(error: Exception, options: CsvOptions) -> str:
    message = str(error)
    if isinstance(error, UnicodeError) or "Invalid unicode" in message:
        return (
            f"this is not {options.encoding} text. Save it as UTF-8, "
            "or name its encoding with --encoding, such as cp1252 or utf-16"
        )
    line = re.search(r"Error on Line: (\d+)", message)
    if line and (width := re.search(r"Expected Number of Columns: (\d+)", message)):
        return (
            f"line {line[1]} has more cells than the table's {width[1]}. Put quotes around a cell that holds "
            "the separator, or say how the file is laid out with --separator and --skip"
        )
    if line and "unterminated quote" in message:
        return f'line {line[1]} has a quote that does not end its cell. Write a quote inside a cell as ""'
    return message.partition("\n")[0]
