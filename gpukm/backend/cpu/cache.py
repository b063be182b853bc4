"""Keeps machine code on disk. Whatever the disk holds or refuses, the worst outcome is a compilation.

A file starts with a checksum of its name, its content and the backend's sources. So a damaged file and one
from other sources both count as missing, and the next compilation replaces them.
"""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

BACKEND = Path(__file__).parent.parent
PRECOMPILED = BACKEND / "cpu" / "precompiled"  # filled when the package is built
CHECKSUM_BYTES = hashlib.sha256().digest_size

_IMPORTED_AT = time.time()

names_used: set[str] = set()  # of all that this process has read or written


def _sources() -> list[Path]:
    """Every file that a CPU kernel could take code or constants from."""
    return sorted(set(BACKEND.rglob("[!.]*.py")) - set(BACKEND.glob("cuda/**/*.py")))


@cache
def _sources_digest() -> bytes:
    digest = hashlib.sha256()
    for path in _sources():
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.digest()


def _is_as_imported() -> bool:
    """After an edit or an upgrade, the files no longer tell what this process runs."""
    changes = [path.stat().st_ctime for path in _sources()]  # none if the package is run from an archive
    return bool(changes) and not any(_IMPORTED_AT < change <= time.time() for change in changes)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + name.encode() + content).digest()


def file_name(title: str, *identity: object) -> str:
    """A name of its own for each `identity`, whose `repr` must be the same in every process."""
    return f"{title}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:32]}.bin"


def folders() -> list[Path]:
    """Where compiled kernels may be written, best first."""
    # Installations that share a folder must not keep replacing each other's files.
    own = Path("gpukm", hashlib.sha256(os.fsencode(BACKEND)).hexdigest()[:16])
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [chosen / own]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return [BACKEND / "cpu" / "__pycache__", home / own]


def read(name: str) -> bytes | None:
    """What was written under this name from the present sources, if it is intact."""
    for folder in [PRECOMPILED, *folders()]:
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
            if checksum == _checksum(name, content):
                names_used.add(name)
                return content
    return None


def write(name: str, content: bytes) -> None:
    """Write to the first folder that allows it, if any does. Other processes never see a part of a file."""
    names_used.add(name)
    for folder in folders():
        draft = folder / f"{name}.{os.urandom(8).hex()}"
        try:
            if _is_as_imported():
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(_checksum(name, content) + content)
                draft.replace(folder / name)
            return
        except OSError:
            with suppress(OSError):
                draft.unlink()
