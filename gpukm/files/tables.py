"""Open Parquet and text files as tables that deliver their columns a batch of rows at a time."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpukm.files.blocks import NoRowsError
from gpukm.files.options import Options
from gpukm.files.paths import STANDARD_INPUT
from gpukm.files.text import TextReader

BATCH_BYTES = 1 << 21  # Small enough to stay in the processor's cache until it is written.
MIN_BATCH_ROWS = 256
MAX_BATCH_ROWS = 1 << 16  # In case the first rows are much shorter than the rest.
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

Batch = dict[int, pa.Array]  # Columns by their position in the file.


@dataclass
class Table:
    names: list[str]  # Empty where the file gives none.
    types: list[pa.DataType]
    # Yields at least these columns. A caller may take the first batch alone, and then start again.
    batches: Callable[[list[int]], Iterator[Batch]]
    not_features: dict[int, str]  # Columns that the file itself declares to be something else.
    decimal: str
    separator: str = ","
    notes: list[str] = field(default_factory=list)


def is_parquet(path: Path) -> bool:
    if path == STANDARD_INPUT or not path.is_file():  # A look into a pipe would use its bytes up.
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(4) == b"PAR1"


@contextmanager
def open_table(path: Path, options: Options) -> Iterator[Table]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
        try:
            if is_parquet(path):
                yield _parquet_table(stack.enter_context(pa.OSFile(bytes(path))), options)
            else:
                with _decoded(file, path.suffix.lower(), options) as text:
                    yield _text_table(TextReader(text, options))
        except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowInvalid) as error:
            raise ValueError(f"the file is damaged or cut short ({str(error).strip()})") from error


def _parquet_table(file: Any, options: Options) -> Table:
    # Without a buffer size, Arrow would hold a whole row group, which may be the whole file.
    parquet = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
    schema = parquet.schema_arrow
    if not parquet.metadata.num_rows:
        raise NoRowsError
    if len(set(schema.names)) < len(schema):
        raise ValueError("two of its columns have the same name")

    def batches(positions: list[int]) -> Iterator[Batch]:
        names = [schema.field(i).name for i in positions]
        probe = next(parquet.iter_batches(64, columns=names), None)
        if probe is None:
            raise EOFError("its rows are missing")
        n_rows = min(max(BATCH_BYTES * len(probe) // (probe.nbytes + 1), MIN_BATCH_ROWS), MAX_BATCH_ROWS)
        for batch in parquet.iter_batches(n_rows, columns=names, use_threads=len(names) > 1):
            yield {i: batch[name].cast(types[i]) for i, name in zip(positions, names, strict=True)}

    types = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in schema.types]
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    indices = {i: "row index" for i, name in enumerate(schema.names) if name in index}
    decimal = options.decimal or ("," if options.thousands == "." else ".")
    return Table(schema.names, types, batches, indices, decimal)


@contextmanager
def _decoded(file: Any, suffix: str, options: Options) -> Iterator[io.TextIOWrapper]:
    stream = _DECOMPRESSORS[suffix](file) if suffix in _DECOMPRESSORS else file
    if re.match(b"PK\x03\x04|\xd0\xcf\x11\xe0", stream.peek(4)):
        raise ValueError("this is a workbook or an archive. Save the table as CSV, Parquet or .npy")
    if re.match(b"PAR1|\x93NUMPY|\x1f\x8b", stream.peek(6)):
        raise ValueError("this is not text. Give it as a file whose name ends in .parquet, .npy or .gz")
    text = io.TextIOWrapper(stream, "utf-8-sig" if options.encoding == "utf-8" else options.encoding)
    try:
        yield text
    except ValueError as error:
        # Damage garbles the rows long before the checksum at the end names the real cause.
        while stream is not file and stream.read(1 << 20):
            pass
        if not isinstance(error, UnicodeError):
            raise
        raise ValueError(
            f"this is not {options.encoding} text. Save it as UTF-8, or name its encoding with "
            f"{options.spell('encoding')}, such as cp1252 or utf-16"
        ) from error
    finally:
        text.detach()  # Standard input stays open.


def _text_table(reader: TextReader) -> Table:
    layout, rest = reader.layout, (dict(enumerate(columns)) for columns in reader)
    if (first := next(rest, None)) is None:
        raise NoRowsError
    return Table(
        layout.names,
        [pa.string()] * len(layout.names),
        lambda positions: chain([first], rest),
        layout.not_features,
        layout.decimal,
        layout.separator,
        layout.notes,
    )
