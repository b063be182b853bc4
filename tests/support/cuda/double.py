"""A strict stand-in for CuPy on NumPy memory, so that the CUDA backend runs without a GPU.

It refuses what CuPy refuses or gets wrong: host arrays as operands, arrays on another device, arguments
that the real package lacks. It flushes float32 subnormals as CuPy does, delays copies on side streams
until they are waited for, fills new memory with rubbish, keeps freed memory in a pool, and counts
transfers and synchronisations.
"""

import inspect
import operator
import threading
import types
import weakref
from collections import Counter
from functools import cache, partial

import cupy as real
import numpy as np
from cupy.random import Generator

FUNCTIONS = (
    "arange argpartition argsort concatenate cumsum einsum flatnonzero full lexsort nonzero ones partition "
    "sort stack take_along_axis where zeros array_equal bincount searchsorted"
)
UFUNCS = "abs add ceil copysign maximum minimum rint sqrt"
METHODS = "all any argmin copy max min ravel reshape sum view"
OPERATORS = "add sub mul truediv floordiv mod and or xor lshift rshift matmul"
# How often each reads something back: the size of its result, or the range of its input.
SYNCHRONISING = {"flatnonzero": 1, "nonzero": 1, "bincount": 2}
# These move values without computing on them.
MOVING = {"concatenate", "copy", "ravel", "reshape", "stack", "take_along_axis", "view"}


class Machine:
    """The state behind one stand-in module."""

    def __init__(self, n_devices, memory, capability):
        self.n_devices, self.memory, self.capability = n_devices, memory, capability
        self.attributes = {"MultiProcessorCount": 2}
        self.counts, self.used, self.peak = Counter(), Counter(), Counter()
        self.cached = Counter()  # freed, but kept from other programs by the pool
        self.hidden_bytes = 0  # taken by another process after gpukm asked what is free
        self.local, self.lock = threading.local(), threading.RLock()

    @property
    def current(self):
        return self.local.__dict__.setdefault("devices", [0])[-1]

    def allocate(self, host):
        """Account for a new buffer for as long as any view of it lives."""
        device, owner = self.current, host
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        with self.lock:
            self.cached[device] = max(self.cached[device] - owner.nbytes, 0)
            if self.used[device] + owner.nbytes > self.memory - self.hidden_bytes:
                self.counts["out of memory"] += 1
                raise real.cuda.memory.OutOfMemoryError(owner.nbytes, self.used[device])
            self.used[device] += owner.nbytes
            self.peak[device] = max(self.peak[device], self.used[device])
        weakref.finalize(owner, self.free, device, owner.nbytes)
        return ndarray(host, Device(self, device))

    def free(self, device, size):
        with self.lock:
            self.used[device] -= size
            self.cached[device] += size

    def free_all_blocks(self):
        with self.lock:
            self.cached[self.current] = 0
            self.counts["releases"] += 1

    def held(self, device):
        """What the process has from the driver."""
        return self.used[device] + self.cached[device]

    def unwrap(self, value, flush=False):
        if isinstance(value, ndarray):
            if value.device.id != self.current:
                raise ValueError(f"An array on device {value.device.id} was used on device {self.current}.")
            return flushed(value.host) if flush else value.host
        if isinstance(value, np.ndarray):
            raise TypeError("A host array was used as an operand on the device.")
        if isinstance(value, list | tuple):
            return type(value)(self.unwrap(item, flush) for item in value)
        return value

    def call(self, function, args, kwargs, flush=True):
        arrays = [arg for arg in (*args, *kwargs.values()) if isinstance(arg, ndarray)]
        with np.errstate(all="ignore"):
            result = function(*self.unwrap(args, flush), **{k: self.unwrap(v) for k, v in kwargs.items()})
        if isinstance(result, bool):
            return result
        if isinstance(result, tuple):
            return tuple(self.allocate(part) for part in result)
        result = np.asarray(result)
        for array in arrays:
            if np.may_share_memory(result, array.host):
                return ndarray(result, array.device)
        self.counts["array operations"] += 1
        return self.allocate(flushed(result) if flush else result)


def flushed(host):
    if host.dtype.name not in ("float32", "bfloat16"):
        return host
    is_subnormal = (np.abs(host) < 2.0**-126) & (host != 0)
    return np.where(is_subnormal, host * host.dtype.type(0), host) if is_subnormal.any() else host


@cache
def _signature(function):
    try:
        return inspect.signature(function)
    except ValueError:  # a compiled function, whose first line of documentation lists its parameters
        return None


def check_call(function, args, kwargs):
    """Raise TypeError unless the real function takes these arguments."""
    if signature := _signature(function):
        signature.bind(*args, **kwargs)
    elif unknown := [name for name in kwargs if f"{name}=" not in function.__doc__.partition("\n")[0]]:
        raise TypeError(f"CuPy's {function.__name__} takes no {unknown}.")


class Device:
    def __init__(self, machine, index=None):
        self.machine, self.id = machine, machine.current if index is None else index
        self.attributes, self.compute_capability = machine.attributes, str(machine.capability)

    def __enter__(self):
        assert 0 <= self.id < self.machine.n_devices and self.machine.current is not None
        self.machine.local.devices.append(self.id)
        return self

    def __exit__(self, *_):
        self.machine.local.devices.pop()

    def synchronize(self):
        self.machine.counts["synchronisations"] += 1

    @property
    def mem_info(self):
        return self.machine.memory - self.machine.held(self.id), self.machine.memory


class Event:
    def __init__(self, disable_timing=False):
        self.stream = None

    def record(self, stream=None):
        self.stream = stream

    def synchronize(self):
        if self.stream:
            self.stream.synchronize()


class Stream:
    """Work on the current stream happens at once, and on any other as late as it may."""

    def __init__(self, non_blocking=False):
        self.ptr, self.queued, self.waits = id(self) if non_blocking else 0, [], 0

    def record(self):
        event = Event()
        event.record(self)
        return event

    def wait_event(self, event):
        self.waits += 1
        event.synchronize()

    def synchronize(self):
        while self.queued:
            np.copyto(*self.queued.pop(0))


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, device):
        self.host, self.device, self.machine = host, device, device.machine

    shape, dtype, ndim, size, nbytes, itemsize, flags = (
        property(operator.attrgetter(f"host.{name}"))
        for name in ("shape", "dtype", "ndim", "size", "nbytes", "itemsize", "flags")
    )

    @property
    def data(self):
        def copy_from_device_async(source, size):
            assert size == self.nbytes == source.array.nbytes
            self.machine.counts["bytes between cards"] += size
            np.copyto(self.machine.unwrap(self), source.array.host)

        return types.SimpleNamespace(
            ptr=self.host.ctypes.data, array=self, copy_from_device_async=copy_from_device_async
        )

    @property
    def T(self):
        return ndarray(self.host.T, self.device)

    def __len__(self):
        return len(self.host)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __iter__(self):
        raise TypeError("Iterating over a device array reads it back one element at a time.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **kwargs):
        return self

    def get(self):
        self.machine.counts.update({"synchronisations": 1, "bytes down": self.nbytes})
        return np.array(self.machine.unwrap(self), order="C")

    def set(self, host, stream):
        assert (host.shape, host.dtype) == (self.shape, self.dtype)
        self.machine.counts.update({"bytes up": host.nbytes, "overlapped bytes": host.nbytes})
        stream.queued.append((self.machine.unwrap(self), host))

    def astype(self, dtype, copy=True):
        if not copy and self.dtype == dtype:
            return self
        return self.machine.call(np.ndarray.astype, (self, dtype), {})

    def _index(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
            self.machine.counts["synchronisations"] += 1
        # CuPy uploads index arrays by itself.
        return tuple(part if isinstance(part, np.ndarray) else self.machine.unwrap(part) for part in parts)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, slice) for part in parts):  # a view needs no device
            return ndarray(self.host[index], self.device)
        return self.machine.call(lambda host: host[self._index(index)], (self,), {}, flush=False)

    def __setitem__(self, index, value):
        is_cast = isinstance(value, ndarray) and value.dtype != self.dtype
        value = self.machine.unwrap(value, is_cast)
        with np.errstate(all="ignore"):
            self.machine.unwrap(self)[self._index(index)] = (
                flushed(value.astype(self.dtype)) if is_cast else value
            )


def _method(name):
    def method(self, *args, **kwargs):
        check_call(getattr(real.ndarray, name), (self, *args), kwargs)
        return self.machine.call(getattr(np.ndarray, name), (self, *args), kwargs, name not in MOVING)

    return method


def _operator(function, reflected=False):
    return lambda *args: args[0].machine.call(function, args[::-1] if reflected else args, {})


def _in_place(function):
    def method(self, other):
        with np.errstate(all="ignore"):
            function(self.machine.unwrap(self), self.machine.unwrap(other, flush=True))
        return self

    return method


def _scalar(kind):
    return lambda self: kind(self.get())


for _name in METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(ndarray, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))
for _name in ("lt", "le", "eq", "ne", "gt", "ge", "neg", "invert"):
    setattr(ndarray, f"__{_name}__", _operator(getattr(operator, _name)))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", _scalar(_kind))


def _function(machine, name):
    def function(*args, **kwargs):
        check_call(getattr(real, name), args, kwargs)
        if name == "lexsort" and not isinstance(args[0], ndarray):
            raise TypeError("CuPy's lexsort takes one array.")
        machine.counts["synchronisations"] += SYNCHRONISING.get(name, 0)
        return machine.call(getattr(np, name), args, kwargs, name not in MOVING)

    return function


def _ufunc(machine, name):
    def ufunc(*args, out=None):
        result = machine.call(getattr(np, name), args, {} if out is None else {"out": out})
        if not any(loop[-1] == result.dtype.char for loop in getattr(real, name).types):
            raise TypeError(f"CuPy's {name} has no {result.dtype} result.")
        return result

    def at(array, places, values):
        assert name == "add" and array.dtype == getattr(values, "dtype", float) and array.itemsize == 8
        np.add.at(*machine.unwrap((array, places, values)))

    ufunc.at = at
    return ufunc


def _like(original, **members):
    """A namespace whose names all exist in the real one."""
    for name in members:
        getattr(original, name)
    return types.SimpleNamespace(**members)


def cupy_double(n_devices=2, memory=1 << 28, capability=90):
    """A new module that stands for CuPy. Its `machine` has the counts."""
    machine = Machine(n_devices, memory, capability)

    def empty(shape, dtype=float):
        host = np.empty(shape, dtype)
        host.reshape(-1).view(np.uint8)[:] = 0xFF  # NaN, or -1
        return machine.allocate(host)

    def asarray(array, order="K", blocking=False):
        if hasattr(array, "__cuda_array_interface__"):
            return array.__cuda_array_interface__["array"]
        if isinstance(array, ndarray):
            machine.unwrap(array)
            return array
        machine.counts["bytes up"] += np.asarray(array).nbytes
        return machine.allocate(np.array(array, order=order))

    def ascontiguousarray(array, dtype=None):
        host = machine.unwrap(array)
        contiguous = np.ascontiguousarray(host, dtype)
        return array if contiguous is host else machine.allocate(contiguous)

    def elementwise_kernel(inputs, output, code, name):
        assert "cvt." in code and "ftz" not in code, "the double knows only casts that keep subnormals"
        return lambda x: machine.call(np.ndarray.astype, (x, output.split()[0]), {}, flush=False)

    def from_dlpack(array):
        with Device(machine, array.__dlpack_device__()[1]):
            return array.__dlpack__(stream=current_stream().ptr or 1)

    def current_stream():
        return getattr(machine.local, "stream", streams.null)

    def generator(seed):
        rng = np.random.default_rng(seed)

        def draw(name, *args, **kwargs):
            check_call(getattr(Generator, name), (None, *args), kwargs)
            return machine.call(getattr(rng, name), args, kwargs)

        return types.SimpleNamespace(
            **{name: partial(draw, name) for name in ("integers", "standard_normal")}
        )

    streams = type("Stream", (Stream,), {"null": Stream()})
    pool = _like(
        real.cuda.MemoryPool,
        free_bytes=lambda: machine.cached[machine.current],
        used_bytes=lambda: machine.used[machine.current],
        get_limit=lambda: 0,
        free_all_blocks=machine.free_all_blocks,
    )
    cuda = _like(
        real.cuda,
        Device=lambda index=None: Device(machine, index),
        Event=Event,
        Stream=streams,
        get_current_stream=current_stream,
        alloc_pinned_memory=bytearray,
        nvrtc=_like(real.cuda.nvrtc, getVersion=lambda: (12, 9)),
        runtime=_like(
            real.cuda.runtime,
            CUDARuntimeError=real.cuda.runtime.CUDARuntimeError,
            getDeviceCount=lambda: n_devices,
            getDeviceProperties=lambda index: {"name": b"Test double", "totalGlobalMem": memory},
            driverGetVersion=lambda: 12090,
        ),
    )
    members = _like(
        real,
        __version__=real.__version__,
        cuda=cuda,
        ndarray=ndarray,
        ElementwiseKernel=elementwise_kernel,
        empty=empty,
        asarray=asarray,
        ascontiguousarray=ascontiguousarray,
        from_dlpack=from_dlpack,
        get_default_memory_pool=lambda: pool,
        random=_like(real.random, default_rng=generator),
        **{name: getattr(real, name) for name in ("float32", "float64", "int32", "int64", "uint64")},
        **{name: _function(machine, name) for name in FUNCTIONS.split()},
        **{name: _ufunc(machine, name) for name in UFUNCS.split()},
    )
    module = types.ModuleType("cupy")
    vars(module).update(vars(members), machine=machine)
    return module
