"""Markdown output: tables printed as their rows arrive, and the line that says where they were measured."""

import platform
from collections.abc import Iterable
from importlib import metadata

import numpy as np


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def figure(value: float) -> str:
    """Write a time or a ratio to three significant digits."""
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def percent_change(value: float, baseline: float) -> str:
    return f"{value / baseline - 1:+.2%}"


def mebibytes(size: float) -> str:
    return f"{size / 2**20:,.0f}"


def environment(libraries: Iterable[str] = ()) -> str:
    """Name the processor, the cores this process may use, and the versions of those installed."""
    from joblib import cpu_count
    from llvmlite.binding import get_host_cpu_name

    wanted = [*libraries, "numpy", "numba"]
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    packages = dict.fromkeys("faiss-cpu" if name in ("faiss", "e-means") else name.lower() for name in wanted)
    versions = ", ".join(f"{name} {installed[name]}" for name in packages if name in installed)
    return (
        f"{cpu_count()} cores ({platform.machine()}, {get_host_cpu_name()}), {platform.system()}, "
        f"Python {platform.python_version()}, {versions}."
    )
