"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` leads to, or raise the OSError that says why it cannot be replaced."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise OSError(
            f"Cannot write {path}: it is {'a folder' if target.is_dir() else 'not an ordinary file'}"
        )
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: permission denied")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write. It takes the place of `path` if the block ends well, and is removed if not."""
    target = check_writable(path)
    # Not `tempfile`, whose files only their owner may read.
    draft = target.with_name(f".gpukm-{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
