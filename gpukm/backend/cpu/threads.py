"""Runs kernels on all allowed cores.

Numba's own threading layers either abort under concurrent callers or break forked children. Kernels
release the GIL instead, and run on a plain pool.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from gpukm.utils.pools import ThreadPool
from gpukm.utils.spans import spans

Task = TypeVar("Task")
Result = TypeVar("Result")

# In rough processor cycles: less is not worth waking a thread for, and more would delay Ctrl-C.
SMALLEST_TASK = 400_000
LARGEST_TASK = 200_000_000

_granted_cores = ContextVar("granted_cores", default=0)


@cache
def _machine_cores() -> int:
    return joblib.cpu_count()  # respects affinity and the cgroup quota


@cache
def _openmp_runtimes() -> list[Any]:
    return ThreadpoolController().select(user_api="openmp").lib_controllers


@cache
def _pool() -> ThreadPool:
    return ThreadPool(_machine_cores(), "gpukm")


def _forget_parent() -> None:
    _pool.cache_clear()
    _machine_cores.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


@contextmanager
def granted(cores: int) -> Iterator[None]:
    """Let this thread's kernels use the cores that a scheduler gave it, whatever OpenMP is limited to."""
    token = _granted_cores.set(cores)
    try:
        yield
    finally:
        _granted_cores.reset(token)


def allowed_cores() -> int:
    """The cores this process may use, capped by OMP_NUM_THREADS and by `threadpool_limits`."""
    if cores := _granted_cores.get():
        return min(_machine_cores(), cores)
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = [int(setting)] if setting.isdigit() and int(setting) else []
    if _openmp_runtimes():
        limits.append(max(runtime.num_threads for runtime in _openmp_runtimes()))
    return min([_machine_cores(), *limits])


def split(length: int, cycles_each: float, tasks_per_core: int = 4, longest: int = 1 << 31) -> list[slice]:
    """Cut `length` items into tasks of a useful size."""
    cycles = length * cycles_each
    if cycles < 2 * SMALLEST_TASK and length <= longest:
        return [slice(0, length)]
    cores = allowed_cores()
    n_tasks = max(min(cycles // SMALLEST_TASK, tasks_per_core * cores), cycles // LARGEST_TASK, 1)
    n_tasks = max(int(n_tasks), -(-length // longest))
    if n_tasks > cores:
        n_tasks += -n_tasks % cores
    step = -(-length // n_tasks)
    return list(spans(length, min(step + -step % 64 if step > 64 else step, longest)))


def run(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`function` of each task, in no particular order. The calling thread works too."""
    if len(tasks) == 1:
        return [function(tasks[0])]
    waiting, results = deque(tasks), []

    def work() -> None:
        while True:
            try:
                task = waiting.popleft()
            except IndexError:
                return
            results.append(function(task))

    helpers = []
    try:
        for _ in range(min(allowed_cores(), len(tasks)) - 1):
            helpers.append(_pool().submit(work))
        work()
    finally:
        waiting.clear()
        # Kernels hold raw addresses, so even after Ctrl-C they must end before their arrays can go.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return results
