"""Keep blocks of rows on disk, and give them back as memory maps."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import IO

import numpy as np

from gpukm.utils.pools import ThreadPool


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A file with no name. The system frees it with its last map, however the process ends."""
    with tempfile.TemporaryFile(prefix="gpukm-", buffering=0) as file:
        yield file


def append(file: IO[bytes], data: bytes | memoryview) -> None:
    """Write, because a full disk would kill a process that filled a map."""
    rest = memoryview(data).cast("B")
    try:
        while rest:
            rest = rest[file.write(rest) :]
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write a scratch file in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room for the files' numbers.",
        ) from error


def on_disk(blocks: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Join each run of blocks of one type into a read-only map. Memory maps stay as they are."""
    parts: list[np.ndarray] = []
    filled = (block for block in blocks if len(block))
    for (is_mapped, dtype), run in groupby(filled, lambda block: (isinstance(block, np.memmap), block.dtype)):
        if is_mapped:
            parts += run
            continue
        with scratch_file() as file, ThreadPool(1, "gpukm-write") as writer:
            # Each block is written while the next is decoded.
            written = writer.submit(append, file, b"")
            for block in run:
                written.result()
                written = writer.submit(append, file, np.ascontiguousarray(block).view(np.uint8).data)
            written.result()
            parts.append(np.memmap(file, dtype, "r").reshape(-1, block.shape[1]))
    return parts
