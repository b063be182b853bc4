"""Cut text into columns of cells, a block of lines at a time."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

import pyarrow as pa
import pyarrow.csv

from gpukm.files.layout import find_layout, split_line
from gpukm.files.options import WHITESPACE, Options

BLOCK_CHARACTERS = 1 << 22
MAX_CELL_CHARACTERS = 1 << 24


class TextReader:
    """Arrow splits a block whose lines are all whole rows. Any other block goes line by line."""

    def __init__(self, text: TextIO, options: Options) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
        self.text, self.options, self.n_comments = text, options, 0
        self.n_lines = sum(1 for _ in islice(text, options.skip or 0))
        lines = text.readlines(BLOCK_CHARACTERS)
        self.layout = find_layout(lines, options)
        self.n_lines += self.layout.n_lines_above
        self._first_block = "".join(lines[self.layout.n_lines_above :])

    def __iter__(self) -> Iterator[list[pa.Array]]:
        block = self._first_block or self._read_block()
        while block := self._without_blank_end(block):
            columns = self._split_at_once(block) or self._split_by_line(block)
            if len(columns[0]):
                yield columns
            block = self._read_block()
        if self.n_comments:
            self.layout.notes.append(f"lines left out as comments: {self.n_comments:,}")

    def _read_block(self) -> str:
        return self.text.read(BLOCK_CHARACTERS) + self.text.readline()

    def _without_blank_end(self, block: str) -> str:
        """Spreadsheets end a file with rows of separators alone. Anywhere else, such a row counts."""
        separator = " " if self.layout.separator == WHITESPACE else self.layout.separator
        is_blank = re.compile(rf'(\s|{re.escape(separator)}|"")*+').fullmatch
        while block and is_blank(block[block.rfind("\n", 0, -1) + 1 :]):
            if not (more := self.text.readline()):
                lines = block.split("\n")
                while lines and is_blank(lines[-1]):
                    lines.pop()
                return "\n".join(lines)
            block += more
        return block

    def _split_at_once(self, block: str) -> list[pa.Array] | None:
        layout, separator, block = self.layout, self.layout.separator, block.removesuffix("\n")
        has_comments = layout.comment in block and re.search(rf"(?m)^[ \t]*{layout.comment}", block)
        if layout.quote in block:
            is_open = block.count(layout.quote, block.rfind("\n") + 1) % 2
            if is_open or separator == WHITESPACE or f" {layout.quote}" in block:
                return None
        if has_comments or not separator.isascii():
            return None
        if separator == WHITESPACE:
            separator, block = " ", "\n".join(" ".join(line.split()) for line in block.split("\n"))
        names, data = list(map(str, range(len(layout.names)))), f"{block}\n".encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=separator, quote_char=layout.quote),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != data.count(b"\n"):  # A blank line, or a quote that spans lines.
            return None
        self.n_lines += len(table)
        return table.combine_chunks().to_batches()[0].columns

    def _split_by_line(self, block: str) -> list[pa.Array]:
        layout, width = self.layout, len(self.layout.names)
        lines, rows = io.StringIO(block), []
        for line in lines:
            is_comment = layout.is_comment(line)
            if is_comment or (width > 1 and line.isspace() and layout.separator not in line):
                self.n_comments += is_comment
                self.n_lines += 1
                continue
            try:
                cells, n_lines = split_line(line, chain(lines, self.text), layout.separator, layout.quote)
            except csv.Error as error:
                raise ValueError(
                    f"line {self.n_lines + 1} has a quote that does not end its cell. "
                    f"Write a quote inside a cell as {layout.quote * 2}"
                ) from error
            rows.append(cells if len(cells) == width else self._fit_width(cells, width))
            self.n_lines += n_lines
        return [pa.array([row[i] for row in rows], pa.string()) for i in range(width)]

    def _fit_width(self, cells: list[str], width: int) -> list[str]:
        separator, spell = self.layout.separator, self.options.spell
        filled = list(filter(str.strip, cells))
        if separator == "\t" and len(filled) == width:  # A doubled tab.
            return filled
        if separator == WHITESPACE and "".join(cells[width:]).startswith("#"):  # A comment after the row.
            return cells[:width]
        # Between runs of spaces, a missing cell leaves no trace of its place, so the rest may have shifted.
        if not "".join(cells[width:]).strip() and (separator != WHITESPACE or not filled):
            return (cells + [""] * width)[:width]
        raise ValueError(
            f"line {self.n_lines + 1} has {'more' if len(cells) > width else 'fewer'} cells than the table's "
            f"{width}. Put quotes around a cell that is empty or holds the separator, or say how the file is "
            f"laid out with {spell('separator')} and {spell('skip')}"
        )
