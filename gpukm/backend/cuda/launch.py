"""Compiles kernels with Triton, and launches them with CuPy.

Triton's own launcher needs a C compiler, and takes its device and stream from torch. Loading the cubin
with CuPy needs neither, and puts kernels on the same stream as the array code.
"""

from __future__ import annotations

import ast
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction

from gpukm.utils.interrupts import shielded
from gpukm.utils.pools import ThreadPool

# A pointer, scalar, tile or tuple of them inside a kernel.
Value: TypeAlias = Any

# A `Launcher`, or something that takes the same arguments.
Launch: TypeAlias = Callable[..., None]

WARP_SIZE = 32
VECTOR = 8
LONGEST_SILENCE_SECONDS = 2.0
OUT_OF_MEMORY = 2  # a status of the CUDA driver
# Triton appends two scratch pointers to every kernel's parameters. These kernels use neither.
SCRATCH_POINTERS = (None, None)


class WholeVectors(int):
    """A width that is a multiple of VECTOR, so that the compiler may read rows in whole vectors."""


def width(n_features: int) -> int:
    return WholeVectors(n_features) if n_features % VECTOR == 0 else n_features


def is_aligned(array: Any) -> bool:
    """Vectors are sliced at any row, so only tables are promised to be aligned."""
    return array.ndim > 1 and array.shape[-1] % VECTOR == 0 and array.data.ptr % 16 == 0


SCALAR_TYPES: dict[type, tuple[str, type]] = {
    int: ("i32", np.int32),
    WholeVectors: ("i32", np.int32),
    np.int64: ("i64", np.int64),
    float: ("fp64", np.float64),
    np.float32: ("fp32", np.float32),
}


class _AnnotatedFunction(JITFunction):
    def parse(self) -> ast.AST:
        """Triton evaluates annotations, and refuses all that are not its own."""
        tree = super().parse()
        for node in ast.walk(tree):
            for field in ("annotation", "returns"):
                hint = getattr(node, field, None)
                if hint and ast.unparse(hint) != "tl.constexpr":
                    setattr(node, field, ast.copy_location(ast.Constant(None), hint))
        return tree


def jit(function: Callable[..., Any]) -> Any:
    """`triton.jit` for a function with type annotations."""
    return _AnnotatedFunction(function)


class KernelFault(RuntimeError):
    """A kernel did not compile, did not load or launch, or gave a wrong result on a sample."""


@contextmanager
def _as_fault(what: str) -> Iterator[None]:
    """Lack of memory may pass, so it is no fault of the kernels'."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # from the compiler, the assembler, the cache folder or the driver
        if getattr(error, "status", None) == OUT_OF_MEMORY:
            raise MemoryError(f"{what}, as the GPU is out of memory.") from error
        raise KernelFault(f"{what} ({error!r})") from error


def _kind(arg: Any) -> Any:
    if arg is None:
        return None
    return type(arg) if type(arg) in SCALAR_TYPES else (arg.dtype, is_aligned(arg))


def _passed(arg: Any) -> Any:
    return SCALAR_TYPES[type(arg)][1](arg) if type(arg) in SCALAR_TYPES else arg.data


class Variant(NamedTuple):
    """All that decides a kernel's machine code.

    Counts of rows, centres and most features are no part of it.
    """

    kernel: Any
    # For each leading argument: None, a scalar's type, or an array's dtype and whether it is aligned.
    kinds: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int

    @classmethod
    def of(cls, kernel: Any, *args: Any, warps: int = 4, stages: int = 1, **constants: Any) -> Variant:
        """`args` are C-ordered arrays, scalars or None, and `constants` the parameters after them."""
        return cls(kernel, tuple(map(_kind, args)), tuple(constants.items()), warps, stages)

    @property
    def key(self) -> tuple[Any, ...]:
        return self.kernel.fn, *self[1:]  # hashing the kernel itself would hash its source

    @property
    def signature(self) -> dict[str, str]:
        types = dict.fromkeys(self.kernel.arg_names, "constexpr")
        for name, kind in zip(self.kernel.arg_names, self.kinds, strict=False):
            if isinstance(kind, tuple):
                letters = "bf" if kind[0].name == "bfloat16" else kind[0].kind.replace("f", "fp")
                types[name] = f"*{letters}{8 * kind[0].itemsize}"
            elif kind is not None:
                types[name] = SCALAR_TYPES[kind][0]
        return types

    def compile(self, capability: int) -> Any:
        absent = {self.kernel.arg_names[at]: None for at, kind in enumerate(self.kinds) if kind is None}
        hints = {
            (at,): [["tt.divisibility", VECTOR if kind is WholeVectors else 16]]
            for at, kind in enumerate(self.kinds)
            if kind is WholeVectors or (isinstance(kind, tuple) and kind[1])
        }
        source = ASTSource(self.kernel, self.signature, absent | dict(self.constants), hints)
        # Fusion would change the exact arithmetic. The screens ask for `tl.fma` where they want it.
        options = {"num_warps": self.warps, "num_stages": self.stages, "enable_fp_fusion": False}
        return triton.compile(source, GPUTarget("cuda", capability, WARP_SIZE), options)


def _suit_assembler(driver_version: int) -> None:
    """Triton 3.9 assembles with CUDA 13 from Hopper on, and a CUDA 12 driver cannot load the result.

    It also brings CUDA 12's assembler. The choice is for the whole process, as Triton caches its version.
    """
    tools = triton.knobs.nvidia
    if (
        hasattr(tools, "ptxas_blackwell")
        and int(float(tools.ptxas_blackwell.version)) > driver_version // 1000
    ):
        tools.ptxas_blackwell = tools.ptxas.path


@cache
def _announce_wait() -> None:
    logging.getLogger("gpukm").warning("gpukm is compiling GPU kernels for this kind of data. It keeps them.")


class Launcher:
    """Runs kernels on the current stream of one GPU, which the caller has made current."""

    def __init__(self, xp: ModuleType, capability: int) -> None:
        self.xp, self.capability = xp, capability
        self._loaded: dict[tuple[Any, ...], Callable[[int, list[Any]], None]] = {}

    def __call__(self, kernel: Any, programs: int, *args: Any, **options: Any) -> None:
        """See `Variant.of` for the arguments."""
        variant = Variant.of(kernel, *args, **options)
        key = variant.key
        if key not in self._loaded:
            with _as_fault(f"{kernel.__name__} did not build"):
                self._loaded[key] = self.load(variant)
        if programs:
            with _as_fault(f"{kernel.__name__} did not launch"):
                self._loaded[key](programs, [_passed(arg) for arg in args if arg is not None])

    def compile_ahead(self, variants: Iterable[Variant]) -> None:
        """Compile side by side into Triton's cache, and say so if that takes long."""
        missing = {variant.key: variant for variant in variants if variant.key not in self._loaded}
        if not missing:
            return

        def compile_one(variant: Variant) -> None:
            with suppress(Exception):  # the first launch meets it again, and reports it
                self._compile(variant)

        def compile_all() -> None:
            with ThreadPool(os.cpu_count(), "gpukm-compile") as pool:
                jobs = [pool.submit(compile_one, variant) for variant in missing.values()]
                if wait(jobs, LONGEST_SILENCE_SECONDS).not_done:
                    _announce_wait()

        shielded(compile_all)

    def _compile(self, variant: Variant) -> Any:
        _suit_assembler(self.xp.cuda.runtime.driverGetVersion())
        return variant.compile(self.capability)

    def load(self, variant: Variant) -> Callable[[int, list[Any]], None]:
        compiled = shielded(self._compile, variant)
        (cubin,) = (str(path) for name, path in compiled.metadata_group.items() if name.endswith(".cubin"))
        function = self.xp.RawModule(path=cubin).get_function(compiled.metadata.name)
        threads, shared = compiled.metadata.num_warps * WARP_SIZE, compiled.metadata.shared
        function.max_dynamic_shared_size_bytes = shared
        return lambda programs, args: function(
            (programs,), (threads,), (*args, *SCRATCH_POINTERS), shared_mem=shared
        )
