"""Turns bounds checking on before any kernel loads, for pytest and for `python -m tests.stress` alike."""

import os
from pathlib import Path

ROOT = Path(__file__).parent.parent

os.environ["NUMBA_BOUNDSCHECK"] = "1"
