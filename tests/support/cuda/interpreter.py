"""Runs kernels in Triton's interpreter on the test double's memory, with every access checked.

TRITON_INTERPRET would turn the compiler off for the whole process, so this patches Triton for a while.
"""

import threading
import types
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import pytest
import triton.language as tl
from triton.language import core
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from tests.support.cuda.replay import replayed

# What kernels call most.
OPERATORS = "add radd sub rsub mul rmul floordiv mod neg and or lshift rshift lt le gt ge eq ne getitem"
METHODS = ("to", *(f"__{name}__" for name in OPERATORS.split()))
FUNCTIONS = "arange clamp expand_dims fma full load maximum minimum reshape sqrt store where"

_lock = threading.Lock()
_bounds = []  # of the arrays of the running launch
builder = interpreter.interpreter_builder


def _guarded(access, mask_at):
    """`access`, after checking that each address lies in one of the launch's arrays."""

    def guarded(*args):
        pointers = next(arg for arg in args if isinstance(arg, interpreter.TensorHandle))
        addresses = pointers.data[np.broadcast_to(args[mask_at].data.astype(bool), pointers.data.shape)]
        if addresses.size:
            low, high = addresses.min(), addresses.max()
            assert any(start <= low and high < stop for start, stop in _bounds), "access out of bounds"
        return access(*args)

    return guarded


def truncating_dot(a, b, accumulator, *_):
    """Nearly the worst that docs/gpu.md allows a tensor core: each product costs 2**-22 of the sum."""
    exact = accumulator.data + a.data.astype(float) @ b.data.astype(float)
    truncated = exact * (1 - 0.95 * len(b.data) * 2.0**-22)
    return interpreter.TensorHandle(truncated.astype(np.float32), tl.float32)


def _splat(tile_type, scalar):
    """The interpreter's own gives a comparison of scalars the type of its operands."""
    return interpreter.TensorHandle(np.full(tile_type.shape, scalar.data), scalar.dtype.scalar)


def _argument(value, kind):
    dtype = tl.str_to_ty(kind, None)
    data = np.array([value.ptr], np.uint64) if kind[0] == "*" else np.array([value])
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


@contextmanager
def interpreting():
    """Make `triton.language` compute instead of compile."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        both_modules = types.SimpleNamespace(__globals__={"tl": tl, "core": core})
        stack.callback(interpreter._patch_lang(both_modules).restore)
        for owner, names in ((tl, FUNCTIONS.split()), (tl.tensor, METHODS)):
            for name in names:
                stack.enter_context(mock.patch.object(owner, name, replayed(name, getattr(owner, name))))
        # Triton 3.6 converts a loop bound in a way that NumPy 2.4 refuses.
        stack.enter_context(mock.patch.object(tl.tensor, "__index__", lambda self: self.handle.data.item()))
        patch.setattr(JITFunction, "__call__", lambda self, *args, **kwargs: self.fn(*args, **kwargs))
        for name, mask_at in (
            ("create_masked_load", 1),
            ("create_masked_store", 2),
            ("create_atomic_rmw", 3),
        ):
            patch.setattr(builder, name, _guarded(getattr(builder, name), mask_at))
        patch.setattr(builder, "create_dot", truncating_dot)
        patch.setattr(builder, "create_splat", _splat)
        # Overflow checks only feed assertions that are off.
        patch.setattr(builder, "options", interpreter.InterpreterOptions(sanitize_overflow=False))
        yield


def interpret(variant, machine):
    """What `Launcher.load` returns, without compiling. It runs inside `interpreting`."""
    parameters = {name: kind for name, kind in variant.signature.items() if kind != "constexpr"}
    fixed = dict.fromkeys(variant.kernel.arg_names) | dict(variant.constants)

    def run(programs, args):
        hosts = [machine.unwrap(arg.array) for arg in args if hasattr(arg, "array")]
        assert all(host.flags.c_contiguous for host in hosts), "kernels take C-ordered arrays"
        machine.counts.update(["launches", variant.kernel.__name__])
        with _lock, np.errstate(all="ignore"):
            _bounds[:] = map(np.lib.array_utils.byte_bounds, hosts)
            passed = dict(zip(parameters, map(_argument, args, parameters.values()), strict=True))
            builder.set_grid_dim(programs, 1, 1)
            for program in reversed(range(programs)):  # no kernel may count on an order
                builder.set_grid_idx(program, 0, 0)
                variant.kernel.fn(**fixed | passed)

    return run
