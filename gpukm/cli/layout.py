"""Find the table of numbers in the first lines of a CSV file.

DuckDB's own guess goes by the count of cells in a line. That reads `1,5;2,5` as three columns and skips
every row above one with a cell too many. Clustering needs numbers, so this goes by where the numbers are.
"""

import csv
import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from statistics import mode
from typing import TextIO

HEAD_ROWS = 200

# A number as anyone might write it, readable or not: 1e-3, $1,200, (4.5), 1 234,5, 12%.
_NUMBER = re.compile(
    r"(?=.*\d)[-+(\N{MINUS SIGN}]?[$€£¥]?\s?-?"
    r"(\d{1,3}([,.'\s]\d{3})+|\d*)([.,]\d*)?([eE][-+]?\d+)?\s?[-)%$€£¥]?"
)
# 1,234 is left out: its comma may separate thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")


@dataclass(frozen=True)
class CsvOptions:
    """What the user has said about the files. None means that it is to be found out."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip: int | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Layout:
    separator: str
    decimal: str
    title_rows: int
    has_header: bool
    names: list[str]  # One for each column; empty where the file gives none.


def open_text(path: Path, encoding: str) -> TextIO:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig" if encoding == "utf-8" else encoding)


def looks_like_number(cell: str) -> bool:
    return len(cell) < 400 and _NUMBER.fullmatch(cell.strip()) is not None


def find_layout(path: Path, options: CsvOptions) -> Layout:
    skip = options.skip or 0
    with open_text(path, options.encoding) as text:
        lines = list(islice(text, skip, skip + HEAD_ROWS))
    separator = options.separator or _choose_separator(lines, options.decimal)
    rows = _split(lines, separator)
    if not any(map(any, rows)):
        raise ValueError("the file holds no rows")

    numeric = _numeric_columns(rows)
    if options.skip is not None or not numeric:
        top = next(i for i, row in enumerate(rows) if any(row))
    else:
        top = _table_top(rows, numeric)
    has_header = options.header
    if has_header is None:
        titled = options.skip is None and any(map(any, rows[:top]))
        has_header = _is_header(rows[top], numeric, titled, line=skip + top + 1)

    body = [row for row in rows[top + has_header :] if any(row)]
    names = rows[top] if has_header else [""] * mode(map(len, body))
    decimal = options.decimal or ("," if options.thousands == "." else _choose_decimal(body))
    return Layout(separator, decimal, skip + top, has_header, names)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    return [[cell.strip() for cell in row] for row in rows]


def _choose_separator(lines: list[str], decimal: str | None) -> str:
    """Take the separator that sets most numbers free. A comma loses a tie, as it may be a decimal mark."""

    def numbers(separator: str) -> int:
        return sum(looks_like_number(cell) for row in _split(lines[-20:], separator) for cell in row)

    head = "".join(lines)
    present = [mark for mark in "\t;|," if mark in head and (mark != decimal or '"' in head)]
    best = max(present, key=numbers, default=";")
    # Spaces are in all text, so they come last.
    return " " if not numbers(best) and not present and numbers(" ") else best


def _choose_decimal(rows: list[list[str]]) -> str:
    cells = [cell for row in rows for cell in row if "," in cell or "." in cell]
    commas = any(map(_DECIMAL_COMMA.fullmatch, cells))
    return "," if commas and not any("." in cell and looks_like_number(cell) for cell in cells) else "."


def _cells(row: list[str], columns: Sequence[int]) -> list[str]:
    return [row[column] if column < len(row) else "" for column in columns]


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Judge by the last rows of the head, which lie below any title."""
    filled = [row for row in rows if any(row)]
    sample = filled[len(filled) // 2 :][-20:]
    columns = range(max(map(len, sample)))
    counts = [sum(looks_like_number(row[c]) for row in sample if c < len(row)) for c in columns]
    return [c for c in columns if 2 * counts[c] >= len(sample)]


def _table_top(rows: list[list[str]], numeric: list[int]) -> int:
    """Return the first row that spans the columns of numbers. Those above it are titles."""
    # An index column often has no name.
    needed = numeric[1:] if numeric[0] == 0 and len(numeric) > 1 else numeric
    for i, row in enumerate(rows):
        numbers = sum(map(looks_like_number, _cells(row, numeric)))
        if all(_cells(row, needed)) or 2 * numbers > len(numeric):
            return i
    return next(i for i, row in enumerate(rows) if any(row))


def _is_header(row: list[str], numeric: list[int], titled: bool, line: int) -> bool:
    cells = [cell for cell in _cells(row, numeric) if cell]
    numbers = sum(map(looks_like_number, cells))
    if numbers == 0:
        return True
    if titled:
        raise ValueError(
            f"line {line} holds numbers, and the text above it does not name every column. Give the count "
            "of lines above the table with --skip, and add --header if the table starts with names. "
            'For one column with decimal commas, add --decimal ","'
        )
    if numbers < len(cells) or _count_like_names(cells):
        raise ValueError(
            f"line {line} ({', '.join(row[:6])}) could be column names or data. "
            "Say which with --header or --no-header"
        )
    return False


def _count_like_names(cells: list[str]) -> bool:
    """Recognise 0, 1, 2, ..., which pandas writes for an unnamed array, and runs of years."""
    if len(cells) < 2 or not all(cell.isdecimal() for cell in cells):
        return False
    values = [int(cell) for cell in cells]
    years = values[0] >= 1800 and values[-1] <= 2100 and all(a < b for a, b in pairwise(values))
    return years or values == list(range(len(values)))
