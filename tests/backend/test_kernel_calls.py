"""What a function decorated with `compiled` takes and returns."""

import math
import pickle
import sys
from typing import NamedTuple

import numpy as np
import pytest

from gpukm.backend.cpu.jit import compiled


class Pair(NamedTuple):
    values: np.ndarray
    scale: float


@compiled
def last(values):
    return values[-1]


@compiled
def mixed(pair, numbers, flag):
    pair.values[1, 2] = numbers[0]
    return pair.values.shape, math.frexp(pair.scale)[0], numbers[1], not flag


def test_each_kind_of_array_is_read_as_what_it_is():
    values = np.arange(10.0) + 0.5
    read_only = np.frombuffer(values.tobytes())
    arrays = [values, values.astype(np.int32), values[::2], read_only, pickle.loads(pickle.dumps(values))]
    assert [last(array) for array in arrays * 2] == [9.5, 9, 8.5, 9.5, 9.5] * 2


def test_tuples_and_scalars():
    values, largest = np.zeros((2, 3), np.float32), np.uint64(2**64 - 1)
    for number in (-7, np.int64(8)):
        assert mixed(Pair(values, 3.0), (number, largest), True) == ((2, 3), 0.75, largest, False)
        assert values[1, 2] == number
    with pytest.raises(OverflowError):
        mixed(Pair(values, 3.0), (2**70, largest), True)


def test_calls_leak_no_references():
    values = np.ones(3)
    last(values)
    before = sys.getrefcount(values), sys.getrefcount(values.dtype)
    for _ in range(100):
        last(values)
    after = sys.getrefcount(values), sys.getrefcount(values.dtype)
    assert after == before


def test_bounds_are_checked_in_tests():
    with pytest.raises(IndexError, match="last"):
        last(np.empty(0))
