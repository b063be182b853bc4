"""Shows a result as a table: text in a terminal, HTML in a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

MAX_ROWS = 60
MAX_COLUMNS = 30


class Column(NamedTuple):
    title: str
    values: Sequence[Any] | np.ndarray
    style: str = ""  # a format specification; by default, that of `readable`


def readable(value: Any) -> str:
    """About four digits of a number, and all the digits before its point."""
    if isinstance(value, str):
        return value
    is_whole = isinstance(value, int | np.integer)
    return format(value, ",.0f" if is_whole or 1e3 <= abs(value) < 1e12 else ".4g")


def as_text(columns: list[Column], note: str = "", max_rows: int = MAX_ROWS) -> str:
    rows, note = _cells(columns, note, max_rows)
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, note]).rstrip()


def as_html(columns: list[Column], note: str = "") -> str:
    (titles, *rows), note = _cells(columns, note, MAX_ROWS)

    def line(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    # The classes keep a notebook from reading "$ in, $ out" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"<thead>{line(titles, 'th')}</thead>"
        f"<tbody>{''.join(line(row, 'td') for row in rows)}</tbody>"
        f"</table><p>{html.escape(note)}</p></div>"
    )


def _cells(columns: list[Column], note: str, max_rows: int) -> tuple[list[list[str]], str]:
    """The titles and the first rows as text, and the note, which also tells of anything left out."""
    n_rows = len(columns[0].values)
    if n_rows > max_rows or len(columns) > MAX_COLUMNS:
        note = f"{note} Only a part is shown; `.table` has all of it.".lstrip()
    shown = [
        [title, *(format(value, style) if style else readable(value) for value in values[:max_rows])]
        for title, values, style in columns[:MAX_COLUMNS]
    ]
    return list(map(list, zip(*shown, strict=True))), note
