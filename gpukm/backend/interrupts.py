"""Keeps Ctrl-C out of work that it would leave broken."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def shielded(function: Callable[..., Result], *args: Any) -> Result:
    """Call `function` on another thread. Ctrl-C ends the wait at once, and lets the call finish.

    An import or a compilation that is cut short cannot be started again in the same process.
    """
    executor = ThreadPoolExecutor(1, "gpukm-load")
    try:
        return executor.submit(function, *args).result()
    finally:
        executor.shutdown(wait=False)
