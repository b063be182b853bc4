"""Write one label for each row of the files, a block at a time."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

import numpy as np

from gpukm.api.summary import own_distances
from gpukm.cli.outputs import Outputs, added_columns
from gpukm.files.blocks import Block


@contextmanager
def label_writer(
    args: Namespace, outputs: Outputs, model: Any
) -> Iterator[Callable[[Block, np.ndarray], None]]:
    """Yield a function that takes a block, as the model sees it, and the labels of its usable rows."""
    if args.labels is None:
        yield lambda block, labels: None
        return

    def write(block: Block, labels: np.ndarray) -> None:
        columns = [*block.kept, _spread(labels, block.usable, -1)]
        if args.distances:
            distances = own_distances(model, block.values, labels) if len(labels) else np.empty(0)
            columns.append(_spread(distances, block.usable, np.nan))
        with outputs.blaming("labels"):
            writer.write(columns)

    with ExitStack() as stack:
        with outputs.blaming("labels"):
            is_file = "labels" in outputs.paths
            file = stack.enter_context(outputs.draft("labels").open("wb")) if is_file else args.stdout.buffer
        writer = stack.enter_context(closing(_open_writer(file, args)))
        try:
            yield write
        finally:
            with outputs.blaming("labels"):
                stack.close()


def _open_writer(file: IO[bytes], args: Namespace) -> Any:
    suffix, names = args.labels.suffix.lower(), [*args.keep, *added_columns(args)]
    if suffix == ".npy":
        return _NpyWriter(file)
    from gpukm.cli.table_writers import CsvWriter, ParquetWriter, kept_types

    if suffix == ".parquet":
        return ParquetWriter(file, names, kept_types(args.files, args.keep))
    return CsvWriter(file, names)


def _spread(values: np.ndarray, usable: np.ndarray, fill: float) -> np.ndarray:
    every = np.full(len(usable), fill, values.dtype)
    every[usable] = values
    return every


class _NpyWriter:
    """NumPy leaves room in a header for the shape to grow, so it can be written again at the end."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.n_rows = file, 0
        self.close()

    def write(self, columns: Sequence[Any]) -> None:
        self.file.write(columns[0].astype("<i4").tobytes())
        self.n_rows += len(columns[0])

    def close(self) -> None:
        self.file.seek(0)
        header = {"descr": "<i4", "fortran_order": False, "shape": (self.n_rows,)}
        np.lib.format.write_array_header_1_0(self.file, header)
