"""Turn a column into numbers, in the spelling of its file."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.files.options import Options

# A number as anyone might write it, readable or not: 1e-3, $1,200, (4.5), 1 234,5, 12%.
_ANY_NUMBER = re.compile(
    r"(?=.*\d)[-+(\N{MINUS SIGN}]?[$€£¥]?\s?-?"
    r"(\d{1,3}([,.'\s]\d{3})+|\d*)([.,]\d*)?([eE][-+]?\d+)?\s?[-)%$€£¥]?"
)
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_GROUP_MARKS = {",": ",", ".": r"\.", "'": "'", " ": "[ \xa0\u202f]"}


def looks_like_number(cell: str) -> bool:
    return len(cell) < 400 and _ANY_NUMBER.fullmatch(cell.strip()) is not None


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and is_number(
        kind.value_type
    )


def to_numbers(column: pa.Array, decimal: str = ".", thousands: str | None = None) -> np.ndarray:
    """Return the column as floats, with NaN for each cell that is not a number."""
    if pa.types.is_decimal(column.type):  # Arrow's own cast can miss the nearest float.
        return to_numbers(column.cast(pa.string()))
    if not is_text(column.type):
        is_narrow = column.type in (pa.float16(), pa.float32())
        return column.cast(pa.float32() if is_narrow else pa.float64(), safe=False).to_numpy(False)
    if decimal == "." and not thousands:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.float64()).to_numpy(False)
    cells = pc.replace_substring(pc.utf8_trim_whitespace(column.cast(pa.string())), "\N{MINUS SIGN}", "-")
    if thousands:
        mark = _GROUP_MARKS[thousands]
        is_grouped = pc.match_substring_regex(cells, rf"^[-+]?\d{{1,3}}({mark}\d{{3}})+([{decimal}]\d*)?$")
        cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    is_plain = pc.match_substring_regex(cells, _PLAIN_NUMBER)
    return pc.if_else(is_plain, cells, None).cast(pa.float64()).to_numpy(False)


def spelling_advice(cell: str, file_decimal: str, options: Options) -> str:
    """Name the options under which a cell such as 1.234,5 would be read."""
    if not looks_like_number(cell) or re.fullmatch(r"[-+]?\d*(\.\d*)?[eE].*|\d+", cell):
        return ""
    readings: dict[float, str] = {}
    for thousands in (None, *_GROUP_MARKS):
        for decimal in {".": ".,", ",": ","}[file_decimal].replace(thousands or "", ""):
            if np.isfinite(value := to_numbers(pa.array([cell]), decimal, thousands)[0]):
                marks = [options.spell("decimal", decimal)] * (decimal in cell)
                marks += [options.spell("thousands", thousands)] * bool(thousands)
                readings.setdefault(value, " and ".join(marks))
    if readings:
        return f"To read numbers written like that, add {', or '.join(readings.values())}."
    return f"Save them as plain numbers, such as -1234.5, or use {options.spell('exclude')}."


def points_in_doubt(columns: list[pa.Array], is_usual: bool) -> str | bool:
    """Return a cell such as 1.234 whose point may group thousands, or else whether one may yet come.

    If decimal points are usual in such a file, only a column that also has whole numbers raises a doubt.
    """
    doubt: str | bool = True
    for column in columns:
        dotted = pc.utf8_trim_whitespace(column.filter(pc.match_substring(column, ".")))
        if not len(dotted):
            continue
        is_grouped = pc.match_substring_regex(dotted, r"^[-+]?[1-9]\d{0,2}(\.\d{3})+$")
        if pc.any(pc.and_not(pc.match_substring_regex(dotted, _PLAIN_NUMBER), is_grouped)).as_py():
            return False
        has_whole = pc.any(pc.match_substring_regex(column, r"^\s*[-+]?\d{1,3}\s*$")).as_py()
        if pc.any(is_grouped).as_py() and (has_whole or not is_usual):
            doubt = dotted.filter(is_grouped)[0].as_py()
    return doubt
