"""Runs kernels in Triton's interpreter on the test double's memory, with every access checked.

TRITON_INTERPRET would turn the compiler off for the whole process, so this patches for one launch at a time.
"""

import threading
import types
from contextlib import ExitStack
from unittest import mock

import numpy as np
import triton.language as tl
from triton.language import core
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

_lock = threading.Lock()
builder = interpreter.interpreter_builder


def _guarded(access, mask_at, bounds):
    """`access`, after checking that each address lies in one of the launch's arrays."""

    def guarded(*args):
        pointers = next(arg for arg in args if isinstance(arg, interpreter.TensorHandle))
        addresses = pointers.data[np.broadcast_to(args[mask_at].data.astype(bool), pointers.data.shape)]
        if addresses.size:
            low, high = addresses.min(), addresses.max()
            assert any(start <= low and high < stop for start, stop in bounds), "access out of bounds"
        return access(*args)

    return guarded


def truncating_dot(a, b, accumulator, *_):
    """As coarse as any tensor core: every addition rounds towards zero."""
    total = accumulator.data
    for depth in range(0, a.data.shape[1], 4):
        exact = total + a.data[:, depth : depth + 4].astype(float) @ b.data[depth : depth + 4].astype(float)
        total = (exact.view(np.int64) & -(1 << 29)).view(float)
    return interpreter.TensorHandle(total.astype(np.float32), tl.float32)


def _splat(tile_type, scalar):
    """The interpreter's own gives a comparison of scalars the type of its operands."""
    return interpreter.TensorHandle(np.full(tile_type.shape, scalar.data), scalar.dtype.scalar)


def _argument(value, kind):
    dtype = tl.str_to_ty(kind, None)
    data = np.array([value.ptr], np.uint64) if kind[0] == "*" else np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def interpret(variant, machine):
    """What `Launcher.load` returns, without compiling."""
    parameters = {name: kind for name, kind in variant.signature.items() if kind != "constexpr"}
    fixed = dict.fromkeys(variant.kernel.arg_names) | dict(variant.constants)

    def run(programs, args):
        hosts = [machine.unwrap(arg.array) for arg in args if hasattr(arg, "array")]
        assert all(host.flags.c_contiguous for host in hosts), "kernels take C-ordered arrays"
        bounds = [np.lib.array_utils.byte_bounds(host) for host in hosts]
        machine.counts.update(["launches", variant.kernel.__name__])
        with _lock, ExitStack() as patches, np.errstate(all="ignore"):
            patches.callback(
                interpreter._patch_lang(types.SimpleNamespace(__globals__={0: tl, 1: core})).restore
            )
            for owner, name, replacement in [
                (JITFunction, "__call__", lambda self, *args, **kwargs: self.fn(*args, **kwargs)),
                (builder, "create_masked_load", _guarded(builder.create_masked_load, 1, bounds)),
                (builder, "create_masked_store", _guarded(builder.create_masked_store, 2, bounds)),
                (builder, "create_atomic_rmw", _guarded(builder.create_atomic_rmw, 3, bounds)),
                (builder, "create_dot", truncating_dot),
                (builder, "create_splat", _splat),
                # Overflow checks only feed assertions that are off, and take half of the time.
                (builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False)),
            ]:
                patches.enter_context(mock.patch.object(owner, name, replacement))
            passed = dict(zip(parameters, map(_argument, args, parameters.values()), strict=True))
            builder.set_grid_dim(programs, 1, 1)
            for program in reversed(range(programs)):  # no kernel may count on an order
                builder.set_grid_idx(program, 0, 0)
                variant.kernel.fn(**fixed | passed)

    return run
