"""Compiles a kernel with Numba, and gives it an entry point that needs no Numba to run.

The entry point is `entry(arguments, guards)`, where `guards` is what `jit.guards_of` gave for the
arguments of an earlier call. If the new arguments are of the same kinds, it releases the GIL, runs the
kernel and returns the result. If not, it returns `guards` itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable

import gpukm.backend.cpu.vector_type  # noqa: F401 (it registers the operators)
from gpukm.backend.cpu.loader import ENTRY_NAME, MachineCode, target_machine

POINTER, INT, INTP, DOUBLE = cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t, ir.DoubleType()
# Every Python object starts with this header, whose last word is its class.
HEADER = ir.ArrayType(POINTER, object.__basicsize__ // (INTP.width // 8))
# NumPy's PyArrayObject: the header, data, ndim, shape, strides, base, dtype and flags.
ARRAY_OBJECT = ir.LiteralStructType([HEADER, POINTER, INT, *[POINTER] * 4, INT])
C_CONTIGUOUS = 1
PY_EQ = 2

# Kernels allocate nothing, so they need no reference counts, and they never raise.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
}


def provide_symbols() -> None:
    """Make Numba's helper functions known to LLVM."""
    cpu_target.target_context.refresh()


def register_part(function: Callable[..., Any]) -> None:
    register_jitable(forceinline=True, **_OPTIONS)(function)


@cache
def type_of_primitive(typer: Callable[..., Any]) -> types.Type:
    operation = intrinsic(prefer_literal=True)(typer)
    cpu_target.typing_context.refresh()
    return cpu_target.typing_context.resolve_value_type(operation)


def _type_of(value: Any) -> types.Type:
    if isinstance(value, np.ndarray):
        return types.Array(
            numba.from_dtype(value.dtype), value.ndim, "C" if value.flags.c_contiguous else "A"
        )
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(item) for item in value], type(value))
    return types.int64 if type(value) is int else numba.typeof(value)


class _EntryWriter:
    """Writes the entry point as LLVM IR."""

    def __init__(self, context: Any) -> None:
        self.context, self.module = context, context.create_module(ENTRY_NAME)
        entry = ir.Function(self.module, ir.FunctionType(POINTER, [POINTER, POINTER]), ENTRY_NAME)
        self.arguments, self.guards = entry.args
        self.builder = ir.IRBuilder(entry.append_basic_block())
        self.python = context.get_python_api(self.builder)
        self._guard_numbers = itertools.count()

    def _next_guard(self) -> Any:
        return self.python.tuple_getitem(self.guards, next(self._guard_numbers))

    def _require_equal(self, found: Any, expected: Any) -> None:
        with cgutils.if_unlikely(self.builder, self.builder.icmp_unsigned("!=", found, expected)):
            self.python.incref(self.guards)
            self.builder.ret(self.guards)

    def _fail_if(self, condition: Any, message: str | None = None) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            if message:
                self.python.err_set_string("PyExc_IndexError", message)
            self.builder.ret(POINTER(None))

    def _read(self, kind: types.Type, source: Any) -> Any:
        """Check a Python object against the next guards, and convert it to Numba's form."""
        header = self.builder.load(self.builder.bitcast(source, HEADER.as_pointer()))
        self._require_equal(self.builder.extract_value(header, HEADER.count - 1), self._next_guard())
        if isinstance(kind, types.Array):
            return self._read_array(kind, source)
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(self.builder, kind, self._read_items(kind, source))
        scalar = self.python.to_native_value(kind, source)
        self._fail_if(scalar.is_error)
        return scalar.value

    def _read_items(self, kinds: Any, source: Any) -> list[Any]:
        self._require_equal(self.python.tuple_size(source), INTP(len(kinds)))
        return [
            self._read(kind, self.python.tuple_getitem(source, place)) for place, kind in enumerate(kinds)
        ]

    def _read_array(self, kind: types.Array, source: Any) -> Any:
        builder = self.builder
        fields = builder.load(builder.bitcast(source, ARRAY_OBJECT.as_pointer()))
        _, data, ndim, shape, strides, _, dtype, flags = cgutils.unpack_tuple(builder, fields)
        compare = cgutils.get_or_insert_function(
            self.module, ir.FunctionType(INT, [POINTER, POINTER, INT]), "PyObject_RichCompareBool"
        )
        self._require_equal(builder.call(compare, [dtype, self._next_guard(), INT(PY_EQ)]), INT(1))
        self._require_equal(ndim, INT(kind.ndim))
        self._require_equal(builder.and_(flags, INT(C_CONTIGUOUS)), INT(int(kind.layout == "C")))

        array = self.context.make_array(kind)(self.context, builder)
        per_axis = ir.ArrayType(INTP, kind.ndim).as_pointer()
        self.context.populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=builder.load(builder.bitcast(shape, per_axis)),
            strides=builder.load(builder.bitcast(strides, per_axis)),
            itemsize=self.context.get_abi_sizeof(array.data.type.pointee),
            meminfo=None,
        )
        return array._getvalue()

    def forward_to_c(self, name: str, *parameters: ir.Type) -> None:
        """Define one of Numba's helpers as the C library's function, so that loading needs no Numba."""
        signature = ir.FunctionType(DOUBLE, parameters)
        helper = ir.Function(self.module, signature, f"numba_{name}")
        builder = ir.IRBuilder(helper.append_basic_block())
        builder.ret(builder.call(ir.Function(self.module, signature, name), helper.args))

    def write(self, kernel: Any) -> None:
        """`kernel` is Numba's description of the compiled function."""
        values = self._read_items(kernel.argtypes, self.arguments)
        function = self.context.declare_function(self.module, kernel)
        thread = self.python.save_thread()
        status, result = self.context.call_conv.call_function(
            self.builder, function, kernel.restype, kernel.argtypes, values
        )
        self.python.restore_thread(thread)
        # Kernels raise nothing themselves, so only a bounds check can fail.
        self._fail_if(status.is_error, f"index is out of bounds in the kernel {kernel.qualname}")
        self.builder.ret(self.python.from_native_return(kernel.restype, result, None))


def _imports(*modules: llvm.ModuleRef) -> list[str]:
    symbols = [symbol for module in modules for symbol in (*module.functions, *module.global_variables)]
    defined = {symbol.name for symbol in symbols if not symbol.is_declaration}
    return [name for name in {symbol.name for symbol in symbols} - defined if not name.startswith("llvm.")]


def compile_kernel(
    function: Callable[..., Any], options: dict[str, Any], args: tuple[Any, ...]
) -> MachineCode:
    """Machine code for calls with arguments of the same kinds as these."""
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    kinds = tuple(map(_type_of, args))
    dispatcher.compile(kinds)
    kernel = dispatcher.overloads[kinds]
    if kernel.library.has_dynamic_globals:
        raise TypeError(f"{function.__qualname__} uses an address of this process; pass that as an argument.")
    _, _, (object_file, _) = kernel.library.serialize_using_object_code()

    writer = _EntryWriter(kernel.target_context)
    writer.write(kernel.fndesc)
    writer.forward_to_c("frexp", DOUBLE, INT.as_pointer())
    writer.forward_to_c("ldexp", DOUBLE, INT)
    entry = llvm.parse_assembly(str(writer.module))
    imports = _imports(entry, llvm.parse_assembly(kernel.library.get_llvm_str()))
    return MachineCode([object_file, target_machine().emit_object(entry)], imports)
