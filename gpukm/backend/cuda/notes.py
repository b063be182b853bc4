"""What one process learns about this machine's GPUs, kept beside the CPU's kernels for later ones.

A note only chooses among ways to the same bits, so one that is lost or stale costs time alone.
"""

from __future__ import annotations

from gpukm.backend.cpu import cache
from gpukm.backend.cuda.tiles import width_class


def read(*subject: object) -> str | None:
    content = cache.read(cache.file_name("gpu", *subject))
    return None if content is None else content.decode()


def write(text: str, *subject: object) -> None:
    cache.write(cache.file_name("gpu", *subject), text.encode())


def has_compiled(n_features: int) -> bool:
    """Whether Triton's cache is likely to hold the kernels for rows of this width."""
    return read("compiled", width_class(n_features)) is not None


def record_compiled(n_features: int) -> None:
    if not has_compiled(n_features):
        write("yes", "compiled", width_class(n_features))
