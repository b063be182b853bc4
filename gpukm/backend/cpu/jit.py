"""Declares kernels and their parts, and tells which instructions they may use.

Declaring imports nothing of Numba, which takes ten times as long to start as stored kernels take to load.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator
from functools import wraps
from importlib import import_module
from typing import Any

import numpy as np

from gpukm.backend.cpu import cache, loader
from gpukm.backend.cpu.target import FEATURES, IDENTITY
from gpukm.utils.interrupts import shielded

REGISTER_BITS = 512 if "+avx512bw" in FEATURES else 256 if "+avx" in FEATURES else 128
# The width of the instructions that multiply bytes and add them in fours, or 0 if there are none.
BYTE_DOT_BITS = REGISTER_BITS if "+avx2" in FEATURES else 0
# VNNI does that in one step. The older instructions take three, and saturate at 16 bits on the way.
HAS_VNNI = ("+avx512vnni" if REGISTER_BITS == 512 else "+avxvnni") in FEATURES


class LazyModule:
    """Stands for a module, and imports it when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # tools such as doctest probe every global for these
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


# For primitives, whose code only runs during a compilation.
types = LazyModule("numba.core.types")
cgutils = LazyModule("numba.core.cgutils")

_compiler = LazyModule("gpukm.backend.cpu.compiler")
_new_parts: list[Callable[..., Any]] = []  # that Numba has not been told of yet


def _kind_of(value: Any) -> Any:
    """All that machine code depends on in an argument, in a form that is the same in every process."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.ndim, value.flags.c_contiguous
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), [_kind_of(item) for item in value]
    return np.dtype(type(value)).str


def guards_of(values: tuple[Any, ...]) -> Iterator[Any]:
    """The classes and dtypes of arguments, in the order in which an entry point checks them."""
    for value in values:
        yield type(value)
        if isinstance(value, np.ndarray):
            yield value.dtype
        elif isinstance(value, tuple):
            yield from guards_of(value)


def _machine_code(
    function: Callable[..., Any], options: dict[str, Any], args: tuple[Any, ...]
) -> loader.MachineCode:
    """From the cache, or else from the compiler."""
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    origin = function.__module__, function.__qualname__, captured
    name = cache.file_name(function.__name__, IDENTITY, origin, _kind_of(args))
    # The cache only notices edits to the backend's own files.
    is_kept = function.__module__.startswith("gpukm.backend.")
    if is_kept and (stored := cache.read(name)):
        return loader.MachineCode(*marshal.loads(stored))
    while _new_parts:
        _compiler.register_part(_new_parts.pop())
    code = _compiler.compile_kernel(function, options, args)
    if is_kept:
        cache.write(name, marshal.dumps(tuple(code)))
    return code


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A kernel that Python calls, and that runs without the GIL. `options` are Numba's.

    It takes arrays, scalars and tuples of them, named or not, and returns nothing, a scalar or a tuple of
    scalars. It is compiled for each combination of dtypes, dimensions and contiguity that it meets. A
    read-only array counts as any other.
    """
    variants: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []

    def add_variant(args: tuple[Any, ...], n_tried: int) -> None:
        if len(variants) == n_tried:  # or else another thread has just added one, perhaps the right one
            entry = loader.load(_machine_code(function, options, args))
            variants.append((entry, tuple(guards_of(args))))

    @wraps(function)
    def call(*args: Any) -> Any:
        n_tried = 0
        for entry, guards in variants:
            result = entry(args, guards)
            if result is not guards:
                return result
            n_tried += 1
        shielded(add_variant, args, n_tried)
        return call(*args)

    return call


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel. The function itself is unchanged, so array code may share it."""
    _new_parts.append(function)
    return function


class Primitive:
    """An operation that is written in LLVM's terms. Only kernels can call it."""

    def __init__(self, typer: Callable[..., Any]) -> None:
        self.typer = typer

    @property
    def _numba_type_(self) -> Any:
        """Numba reads this when it meets the object in a kernel."""
        return _compiler.type_of_primitive(self.typer)


def primitive(typer: Callable[..., Any]) -> Any:
    """Declare an operation by a function of argument types that returns (result type, code generator)."""
    return Primitive(typer)
