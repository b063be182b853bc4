"""Find the table in the first lines of a text file.

The usual guess goes by the count of cells in a line. That reads `1,5;2,5` as three columns, and cannot tell
a title from a header. Clustering needs numbers, so this goes by where the numbers are.
"""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from statistics import median_low, mode
from typing import Any

import numpy as np

from gpukm.files.blocks import NoRowsError
from gpukm.files.numbers import looks_like_number
from gpukm.files.options import WHITESPACE, Options

HEAD_ROWS = 200

# 1,234 is left out: its comma may separate thousands.
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?]|#+[,;\t])")
_FIRST_NAME = re.compile(r"|(.*[ _])?(id|name)|sample|label|class|gene|date|time|country", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\{|\w+)""", re.IGNORECASE)


@dataclass
class Layout:
    separator: str
    decimal: str
    names: list[str]  # One for each column; empty where the file gives none.
    numeric: list[int]
    n_lines_above: int  # Above the first row of data.
    quote: str = '"'
    comment: str = "#"
    not_features: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def is_comment(self, line: str) -> bool:
        """Tell a comment from a row that starts with text such as #2, #ff0000 or #N/A."""
        if not line.lstrip(" \t").startswith(self.comment) or _SPREADSHEET_ERROR.match(line):
            return False
        cells = _split(line, self.separator)
        if 0 in self.numeric or len(cells) != len(self.names) or cells[0] == self.comment:
            return True
        if cells[0].startswith(f"{self.comment} "):  # Prose, which may hold a number by chance.
            return not _holds_numbers(cells, self.numeric)
        return not any(map(looks_like_number, _pick(cells, self.numeric)))


def split_line(line: str, rest: Iterable[str], separator: str, quote: str = '"') -> tuple[list[str], int]:
    """Return a row's cells, and its count of lines: a quoted cell may go on in `rest`."""
    if quote not in line:
        return line.split() if separator == WHITESPACE else line.removesuffix("\n").split(separator), 1
    is_padded = separator == WHITESPACE or (separator != " " and f" {quote}" in line)
    if separator == WHITESPACE:
        line, separator = line.strip().replace("\t", " ") + "\n", " "
    dialect: dict[str, Any] = {"delimiter": separator, "quotechar": quote, "skipinitialspace": is_padded}
    cells = next(csv.reader([line.removesuffix("\n") + "\n"], **dialect))
    if not cells[-1].endswith("\n"):
        return cells, 1
    # Strictly, so that a quote that was left open does not swallow the rows below.
    reader = csv.reader(chain([line], rest), strict=True, **dialect)
    return next(reader), reader.line_num


def find_layout(lines: list[str], options: Options) -> Layout:
    if any(4 * line.count("\0") > len(line) for line in lines[:2]):  # UTF-16 without its mark.
        raise UnicodeError
    if re.match(r"(?i)\s*@relation\s", "".join(_content(lines, "%")[:1])):
        return _arff_layout(lines, options)
    # If no other line holds a number, those that start with # are the rows, as in a list of colours.
    plain = _content(lines, "#")
    comment = "#" if len(plain) > 1 or re.search(r"(?<!\w)\d", "".join(plain)) else None
    separator = options.separator or _choose_separator(_content(lines, comment), options)
    if not (rows := _first_rows(lines, separator, comment)):
        raise NoRowsError

    numeric = _numeric_columns(list(rows.values()))
    start, names = _table_start(rows, numeric if options.skip is None else [], lines, separator)
    body = [row for number, row in rows.items() if number >= start]
    decimal = options.decimal or _choose_decimal(body, options)
    layout = Layout(separator, decimal, names, numeric, n_lines_above=start)
    has_header, is_titled = options.header, start > min(rows)
    if start and (remark := _names_in_comment(lines[start - 1], layout, has_header)):
        layout.names = remark
    elif has_header or (
        has_header is None and _is_header(names, body[1:], numeric, start, is_titled, options)
    ):
        layout.n_lines_above += 1 + "".join(names).count("\n")
    else:
        layout.names = [""] * mode(map(len, body))
        while layout.n_lines_above and lines[layout.n_lines_above - 1].startswith("#"):
            layout.n_lines_above -= 1  # It may be a row after all, which `is_comment` can now tell.
        if has_header is None:
            option = options.spell("header", True)
            layout.notes.append(f"the first row is read as data; if it holds the column names, add {option}")
    if is_titled:
        layout.notes.append(f"the table starts at line {start + 1}; {options.spell('skip')} changes that")
    if decimal == "," and options.decimal is None:
        layout.notes.append("commas are read as decimal marks")
    return layout


def _content(lines: list[str], comment: str | None) -> list[str]:
    """Return the first lines that are neither blank nor comments."""
    return list(islice((line for line in lines if line.strip()[:1] not in ("", comment)), HEAD_ROWS))


def _names_in_comment(line: str, layout: Layout, has_header: bool | None) -> list[str]:
    """Return the names in a comment just above a row of numbers, as `numpy.savetxt` writes them."""
    names = _split(re.sub(r"^ *#+(?![,;|\t]| of ) *", "", line), layout.separator)
    if has_header is False or not line.lstrip().startswith("#") or len(names) != len(layout.names):
        return []
    is_named = has_header or _FIRST_NAME.fullmatch(names[0]) or not _holds_numbers(names, layout.numeric)
    return names if is_named and _holds_numbers(layout.names, layout.numeric) else []


def _arff_layout(lines: list[str], options: Options) -> Layout:
    start = next((i + 1 for i, line in enumerate(lines) if line.strip().lower().startswith("@data")), 0)
    attributes = [match.groups("") for line in lines[:start] if (match := _ATTRIBUTE.match(line))]
    body = _content(lines[start:], "%")
    if not attributes or not body or body[0].lstrip().startswith("{"):
        raise ValueError("this ARFF file lacks attributes or rows, or has sparse rows, which are not read")
    kinds = ["nominal" if kind == "{" else kind.lower() for *_, kind in attributes]
    others = {i: kind for i, kind in enumerate(kinds) if kind not in ("numeric", "real", "integer")}
    separator = options.separator or ("," if "," in body[0] else WHITESPACE)
    quote = '"' if re.search(r'(?m)(^|,)\s*"', "".join(body)) else "'"
    return Layout(separator, ".", ["".join(name) for *name, _ in attributes], [0], start, quote, "%", others)


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in split_line(line, [], separator)[0]]
    except csv.Error:
        return [line]


def _pick(row: list[str], columns: Sequence[int]) -> list[str]:
    return [row[column] if column < len(row) else "" for column in columns]


def _holds_numbers(row: list[str], numeric: list[int]) -> bool:
    return 2 * sum(map(looks_like_number, _pick(row, numeric))) > len(numeric)


def _first_rows(lines: list[str], separator: str, comment: str | None) -> dict[int, list[str]]:
    """Return the first rows that hold anything, by the index of the line where each starts."""
    rows: dict[int, list[str]] = {}
    numbered = enumerate(lines)
    for number, line in numbered:
        if line.lstrip()[:1] == comment and not _SPREADSHEET_ERROR.match(line):
            continue
        try:
            cells, _ = split_line(line, (line for _, line in numbered), separator)
        except csv.Error:  # The reader will name the line.
            cells = line.split(separator)
        if "".join(cells).strip():
            rows[number] = [cell.strip(" \t") for cell in cells]
        if len(rows) == HEAD_ROWS:
            break
    return rows


def _choose_separator(lines: list[str], options: Options) -> str:
    """Take the separator that sets most numbers free. A comma loses a tie, as it may be a decimal mark."""
    sample = lines[len(lines) // 2 :][-20:]
    body = lines[1:] if len(lines) > 2 else lines  # A header may be a name short.

    def are_numbers(separator: str) -> list[bool]:
        return [looks_like_number(cell) for line in sample for cell in _split(line, separator) if cell]

    def is_even(separator: str) -> bool:
        return len({len(_split(line, separator)) for line in body}) == 1

    text = "".join(sample)
    present = [mark for mark in "\t;|," if mark in text and (mark != options.decimal or '"' in text)]
    best = max(present, key=lambda mark: sum(are_numbers(mark)), default=";")
    marked, spaced = are_numbers(best), are_numbers(WHITESPACE)
    if options.thousands == " " or sum(spaced) < sum(marked) or not any(spaced):
        return best
    if not present or not (any(marked) or is_even(best)):
        is_spaced = sum(spaced) > sum(marked)
        # One space for each cell, where a run of spaces gives rows of several widths: some cells are empty.
        return best if not is_spaced else " " if is_even(" ") and not is_even(WHITESPACE) else WHITESPACE
    alike = [line for line in lines if len(line.split()) == len(sample[0].split())]
    has_doubled_tabs = best == "\t" and len({line.count("\t") for line in alike}) > 1
    frees_the_rest = all(spaced) and not all(marked)
    return WHITESPACE if is_even(WHITESPACE) and (has_doubled_tabs or frees_the_rest) else best


def _choose_decimal(rows: list[list[str]], options: Options) -> str:
    if options.thousands in (".", ","):
        return "," if options.thousands == "." else "."
    cells = [cell for row in rows for cell in row if "," in cell or "." in cell]
    commas = any(map(_DECIMAL_COMMA.fullmatch, cells))
    points = any("." in cell and looks_like_number(cell) and not _GROUPED.fullmatch(cell) for cell in cells)
    return "," if commas and not points else "."


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Judge by the last rows of the head, which lie below any title."""
    sample = rows[len(rows) // 2 :][-20:]
    width = median_low(map(len, sample))
    sample, columns = [row for row in sample if len(row) <= width], range(width)
    counts = [sum(looks_like_number(row[c]) for row in sample if c < len(row)) for c in columns]
    return [c for c in columns if 2 * counts[c] >= len(sample)]


def _table_start(
    rows: dict[int, list[str]], numeric: list[int], lines: list[str], separator: str
) -> tuple[int, list[str]]:
    """Return the first row that spans the columns of numbers, with its line. Those above it are titles."""
    needed = numeric[1:] if numeric[:1] == [0] and len(numeric) > 1 else numeric  # An index may have no name.
    listed = list(rows.values())
    for i, (number, row) in enumerate(rows.items()):
        below = listed[i + 1] if i + 1 < len(listed) else ["0"]
        is_above_names = len(set(below)) == len(below) and not any(map(looks_like_number, below))
        if separator == WHITESPACE and numeric and is_above_names and not _holds_numbers(row, numeric):
            continue  # The words of a title span columns too.
        if _lacks_name_of_index(row, listed[i + 1 :], lines[max(rows)].startswith('"'), separator):
            return number, ["", *row]
        if all(_pick(row, needed)) or _holds_numbers(row, numeric):
            return number, row
    return min(rows), listed[0]


def _lacks_name_of_index(top: list[str], below: list[list[str]], is_quoted: bool, separator: str) -> bool:
    """Recognise R's `write.table`, which starts each row with a label and the header without one."""
    is_one_short = bool(below) and all(len(row) == len(top) + 1 for row in below)
    if not is_one_short or not any(row[-1] for row in below) or any(map(looks_like_number, top)):
        return False
    labels = [row[0] for row in below]
    if is_quoted and (separator != "," or len(top) > 1 or not any(map(looks_like_number, labels))):
        return len(set(labels)) == len(labels)
    # Without quotes, a cell too many may be a decimal comma, or the header may be a title.
    are_counted = labels in ([str(i + first) for i in range(len(labels))] for first in (0, 1))
    return separator != "," and len(top) > 1 and (are_counted or not any(map(looks_like_number, labels)))


def _is_header(
    top: list[str], below: list[list[str]], numeric: list[int], start: int, titled: bool, options: Options
) -> bool:
    cells = [cell for cell in _pick(top, numeric) if cell]
    n_numbers, line = sum(map(looks_like_number, cells)), (options.skip or 0) + start + 1
    if n_numbers == 0:
        return True
    if titled:
        raise ValueError(
            f"line {line} holds numbers, and the text above it does not name every column. Give the count "
            f"of lines above the table with {options.spell('skip')}, and add {options.spell('header', True)} "
            "if the table starts with names. "
            f"For one column with decimal commas, add {options.spell('decimal', ',')}"
        )
    starts_with_name = _FIRST_NAME.fullmatch(top[0]) and all(row[0] != top[0] for row in below)
    if n_numbers < len(cells) or starts_with_name or _are_like_names(top, below, numeric):
        raise ValueError(
            f"line {line} ({', '.join(top[:6])}) could be column names or data. "
            f"Say which with {options.spell('header', True)} or {options.spell('header', False)}"
        )
    return False


def _are_like_names(top: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Recognise numbers that head columns: 0, 1, 2 from pandas, years, and scales such as wavelengths."""
    cells = [[cell.replace(",", ".") for cell in _pick(row, numeric)] for row in [top, *below]]
    first, *rest = np.array([[_plain_number(cell) for cell in row] for row in cells])
    steps, is_whole = np.diff(first), (first % 1 == 0).all()
    if not len(steps) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    if is_whole and (first.tolist() == list(range(len(first))) or 1800 <= min(first) <= max(first) <= 2100):
        return True
    if not rest or len(top) < 3:
        return False
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    is_far = len(rest) > 2 and (np.maximum(first - high, low - first) > 3 * (high - low)).all()
    alone_is_even = len(first) > 3 and np.ptp(steps) == 0 and np.ptp(np.diff(rest)[0]) != 0
    alone_is_whole = is_whole and len(first) > 2 and np.mean(np.mod(rest, 1) != 0) > 0.8
    return bool(is_far or alone_is_even or alone_is_whole)


def _plain_number(cell: str) -> float:
    return float(cell) if re.fullmatch(r"[-+]?\d{1,99}(\.\d*)?([eE][-+]?\d{1,2})?", cell) else np.nan
