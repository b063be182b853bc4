"""Measurements that the suites share: time, inertia and memory, taken in separate processes."""

import ctypes
import gc
import math
import multiprocessing
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

# Intel's OpenMP threads spin for 0.2 s after their last job, which would slow whatever runs next.
PAUSE_SECONDS = 0.3


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(call: Callable[[], object], clock: str = "perf_counter") -> Timed:
    now = getattr(time, clock)
    start = now()
    result = call()
    return Timed(now() - start, result)


def best_seconds(call: Callable[[], object], fill: float = 0.3) -> float:
    """Repeat a call until `fill` seconds have gone, and return its best time."""
    times = [timed(call).seconds]
    while sum(times) < fill:
        times.append(timed(call).seconds)
    return min(times)


def alternate(runs: Mapping[str, Callable[[int], T]], rounds: int) -> dict[str, list[T]]:
    """Call each `run(round_number)` in turn, so that a drift in the machine's speed falls on all alike."""
    results: dict[str, list[T]] = {name: [] for name in runs}
    for number in range(rounds):
        for name, run in runs.items():
            time.sleep(PAUSE_SECONDS)
            results[name].append(run(number))
    return results


def median_seconds(runs: Iterable[Timed]) -> float:
    return statistics.median(run.seconds for run in runs)


class Worker(ProcessPoolExecutor):
    """A fresh, long-lived process. Each library gets its own, as their OpenMP runtimes can clash."""

    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))

    def call(self, function: Callable[..., T], *args: object, **kwargs: object) -> T:
        return self.submit(function, *args, **kwargs).result()


@contextmanager
def workers(names: Iterable[str]) -> Iterator[dict[str, Worker]]:
    with ExitStack() as stack:
        yield {name: stack.enter_context(Worker()) for name in names}


def inertia(X: np.ndarray, centers: np.ndarray) -> float:
    """Sum the squared distances to the nearest centre in float64, trusting no library's own figure."""
    from sklearn.metrics import pairwise_distances_argmin

    # The search expands the square, which cancels badly far from the origin.
    origin = X.mean(axis=0, dtype=np.float64)
    centers = centers - origin
    total = 0.0
    for block in np.array_split(X, min(len(X), X.size // 2**22 + 1)):
        rows = block - origin
        total += np.square(rows - centers[pairwise_distances_argmin(rows, centers)]).sum()
    return float(total)


def peak_memory(call: Callable[[], object]) -> float:
    """Return the most resident bytes that `call` adds to this process: NaN except on Linux with glibc."""
    if platform.libc_ver()[0] != "glibc":
        return math.nan
    # Freed memory that the allocator kept would be reused without being counted.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = _high_water_mark()
    call()
    return _high_water_mark() - before


def _high_water_mark() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
