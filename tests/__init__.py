"""Sets up Numba before anything imports it, for pytest and for `python -m tests.stress` alike."""

import getpass
import hashlib
import os
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def _kernel_cache():
    """A folder named after the backend's sources, as Numba's own cache misses edits to callees."""
    paths = sorted([*ROOT.glob("gpukm/backend/*.py"), *ROOT.glob("gpukm/backend/cpu/**/*.py")])
    sources = b"".join(path.read_bytes() for path in paths)
    name = f"gpukm-tests-{getpass.getuser()}-{hashlib.sha256(sources).hexdigest()[:16]}"
    return str(Path(tempfile.gettempdir(), name))


os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = _kernel_cache()
