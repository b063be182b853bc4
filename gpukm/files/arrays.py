"""Map files that hold one array of numbers. These need only NumPy."""

from collections.abc import Generator
from pathlib import Path

import numpy as np

from gpukm.files.blocks import Block, Report
from gpukm.files.columns import find_columns, name_columns, requested_columns
from gpukm.files.options import Options
from gpukm.utils.spans import spans

BLOCK_VALUES = 1 << 21
# Formats of the nearest-neighbour benchmarks. In "vecs", each row starts with its length as an int32.
# In "bin", the file starts with the counts of rows and columns.
_VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
_BIN = {".fbin": "<f4", ".u8bin": "u1", ".i8bin": "i1"}
ARRAY_SUFFIXES = {".npy", *_VECS, *_BIN}


def array_blocks(report: Report, options: Options) -> Generator[Block]:
    if options.keep:
        raise ValueError("--keep copies columns from a table, not from an array")
    array = _map_array(report.path)
    names = name_columns([""] * array.shape[1])
    wanted = requested_columns(names, False, options) or range(len(names))
    excluded = find_columns(options.exclude, names)
    if not (used := [i for i in wanted if i not in excluded]):
        raise ValueError("every column is excluded")
    report.columns = [names[i] for i in used]
    for i in sorted(set(range(len(names))).difference(used)):
        report.left_out[names[i]] = "excluded" if i in excluded else "not asked for"
    whole = array if report.columns == names and not options.skip_bad_rows else None
    for span in spans(len(array), BLOCK_VALUES // len(names) + 1):
        rows = np.asarray(array[span])
        values = rows if report.columns == names else rows.take(used, axis=1)
        yield Block(values, np.ones(len(values), bool), whole=whole)


def _map_array(path: Path) -> np.ndarray:
    suffix, size = path.suffix.lower(), path.stat().st_size
    try:
        values = _map_vecs(path, _VECS[suffix]) if suffix in _VECS else _map_whole(path, suffix, size)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # A damaged header fails anywhere in Python's own parser.
        raise ValueError(f"this is damaged, or not a whole {suffix} file of numbers ({error})") from error
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf" or not values.size:
        raise ValueError(f"expected rows of real numbers, found {values.dtype} of shape {values.shape}")
    return values[:, None] if values.ndim == 1 else values


def _map_vecs(path: Path, dtype: str) -> np.ndarray:
    width = int(np.fromfile(path, "<i4", count=1)[0])
    rows = np.memmap(path, np.dtype([("width", "<i4"), ("values", dtype, (width,))]), "r")
    if rows["width"].min() != rows["width"].max():
        raise ValueError("its rows differ in length")
    return rows["values"]


def _map_whole(path: Path, suffix: str, size: int) -> np.ndarray:
    if suffix == ".npy":
        values = np.lib.format.open_memmap(path, "r")
    else:
        shape = tuple(np.fromfile(path, "<u4", count=2).tolist())
        values = np.memmap(path, _BIN[suffix], "r", offset=8, shape=shape)
    if values.offset + values.nbytes != size:
        raise ValueError("it is longer than its header says")
    return values
