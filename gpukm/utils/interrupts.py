"""Keeps Ctrl-C and forks out of work that they would leave broken."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gpukm.utils.pools import ThreadPool

Result = TypeVar("Result")

# A child forked during an import or a compilation would wait for ever on its locks, so a fork waits instead.
_busy = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release)


def shielded(function: Callable[..., Result], *args: Any) -> Result:
    """Call `function` on another thread. Ctrl-C ends the wait at once, and lets the call finish.

    An import or a compilation that is cut short cannot be started again in the same process.
    Calls take turns, so the threads of several GPUs compile a kernel only once.
    """

    def call() -> Result:
        with _busy:
            return function(*args)

    executor = ThreadPool(1, "gpukm-load")
    try:
        return executor.submit(call).result()
    finally:
        executor.shutdown(wait=False)
