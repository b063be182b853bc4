"""Takes GPU arrays from other libraries without a copy, and hands results back in the same library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from gpukm.backend.cuda.discovery import import_cupy
from gpukm.backend.types import Array


def _converter(X: Any) -> Callable[[Array], Any]:
    """What turns a CuPy array into one of X's library. One that cannot take DLPack gets CuPy's."""
    if hasattr(X, "__array_namespace__"):
        library = X.__array_namespace__()
    else:
        # A subclass may be defined anywhere, so ask its bases too.
        packages = (sys.modules.get(base.__module__.partition(".")[0]) for base in type(X).__mro__)
        library = next((package for package in packages if hasattr(package, "from_dlpack")), None)
    return getattr(library, "from_dlpack", lambda result: result)


def borrow(X: Any) -> tuple[Array, Callable[[Array], Any]]:
    """X as a CuPy array that shares its memory, and a function that returns results as X came."""
    cupy = import_cupy()
    if isinstance(X, cupy.ndarray):
        array, convert = X, cupy.asarray
    else:
        # Both protocols make CuPy's stream wait for the work that the caller has queued.
        shared = X.detach() if hasattr(X, "detach") else X
        array = cupy.from_dlpack(shared) if hasattr(shared, "__dlpack__") else cupy.asarray(shared)
        convert = _converter(X)
    device = array.device
    with device:
        # The threads that serve several GPUs work on the default stream.
        stream = cupy.cuda.get_current_stream()
        if stream.ptr:
            cupy.cuda.Stream.null.wait_event(stream.record())

    def give_back(result: Array) -> Any:
        if isinstance(result, cupy.ndarray) and result.device.id != device.id:
            with result.device:
                result = result.get()
        with device:
            return convert(cupy.asarray(result))

    return array, give_back
