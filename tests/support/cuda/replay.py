"""Speeds Triton's interpreter up by checking types once for each kind of call.

Most of its time goes to the front end, whose output depends only on types and constants. The first call of
a kind runs the front end and records the steps that it asks the builder for. Later calls repeat the steps.
"""

import triton
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.interpreter import interpreter_semantic as semantic

_recordings = {}


class _Slot(int):
    """Stands for the handle of an argument, or of an earlier step's result."""


class _Recorder:
    def __init__(self, builder, handles):
        self.builder, self.handles, self.steps = builder, handles, []

    def slot(self, value):
        if not isinstance(value, TensorHandle):
            return value
        return _Slot(next(place for place, handle in enumerate(self.handles) if handle is value))

    def __getattr__(self, name):
        member = getattr(self.builder, name)
        if not callable(getattr(InterpreterBuilder, name, None)):
            return member

        def step(*args):
            result = member(*args)
            if name.startswith("create_") or isinstance(result, TensorHandle):
                self.steps.append((name, [self.slot(arg) for arg in args]))
                self.handles.append(result)
            return result

        return step


def replayed(name, builtin):
    """Wrap a function of `triton.language` that returns one tensor."""

    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 9):
        return builtin  # each function then has a front end of its own

    def call(*args, **kwargs):
        if isinstance(semantic.builder, _Recorder):
            return builtin(*args, **kwargs)
        given = (*args, *kwargs.values())
        tensors = [arg for arg in given if isinstance(arg, tl.tensor)]
        handles = [tensor.handle for tensor in tensors]
        kinds = (str(arg.type) if isinstance(arg, tl.tensor) else repr(arg) for arg in given)
        identities = list(map(id, handles))  # a tensor that is given twice is recorded as one slot
        key = name, *map(identities.index, identities), *kwargs, *kinds
        if key not in _recordings:
            builder = semantic.builder
            semantic.builder = recorder = _Recorder(builder, handles)
            try:
                result = builtin(*args, **kwargs)
            finally:
                semantic.builder = builder
            _recordings[key] = recorder.steps, recorder.slot(result.handle), {**vars(result), "handle": None}
            return result
        steps, result_slot, attributes = _recordings[key]
        for method, inputs in steps:
            operands = [handles[value] if type(value) is _Slot else value for value in inputs]
            handles.append(getattr(semantic.builder, method)(*operands))
        result = object.__new__(tl.tensor)
        vars(result).update(attributes, handle=None if result_slot is None else handles[result_slot])
        return result

    return call
