"""Turns stored machine code into a function that Python can call, without Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import llvmlite.binding as llvm

ENTRY_NAME = "gpukm_entry"

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_EntryPoint = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)


class MachineCode(NamedTuple):
    object_files: list[bytes]  # the kernel and its entry point
    imports: list[str]  # the symbols that they take from the process


def target_machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)


def load(code: MachineCode) -> Callable[[tuple[Any, ...], tuple[Any, ...]], Any]:
    """The entry point; see `compiler`. Each kernel gets an engine of its own, so names cannot clash."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    if not all(map(llvm.address_of_symbol, code.imports)):
        # A few functions, such as `math.gamma`, call into Numba. LLVM would end the process without them.
        import_module("gpukm.backend.cpu.compiler").provide_symbols()
    for object_file in code.object_files:
        engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    entry = _EntryPoint(engine.get_function_address(ENTRY_NAME))
    engine.detach()  # never freed, as a daemon thread may still be inside the code when Python exits
    return entry
