"""What machine code depends on besides its source: the processor, the interpreter and Numba's settings."""

from __future__ import annotations

import os
import sysconfig

import llvmlite.binding as llvm
import numpy as np

_SETTING_NAMES = "BOUNDSCHECK CPU_NAME CPU_FEATURES ENABLE_AVX OPT LOOP_VECTORIZE SLP_VECTORIZE DEBUGINFO"


def _numba_settings() -> dict[str, str | None]:
    """The settings that change machine code. Importing Numba to ask takes longer than most small fits."""
    names = _SETTING_NAMES.split()
    if not os.path.exists(".numba_config.yaml"):
        return {name: os.environ.get(f"NUMBA_{name}") for name in names}
    from numba import config

    values = {name: getattr(config, name, None) for name in names}
    return {name: None if value is None else str(value) for name, value in values.items()}


def _features(settings: dict[str, str | None]) -> list[str]:
    """The instruction sets that Numba will use, as in "+avx2"."""
    if settings["CPU_FEATURES"] is not None:
        return settings["CPU_FEATURES"].split(",")
    if settings["CPU_NAME"] == "generic":
        return []
    try:
        features = llvm.get_host_cpu_features().flatten().split(",")
    except RuntimeError:  # LLVM cannot tell on every system
        return []
    has_avx = settings["ENABLE_AVX"] not in ("0", "False")
    return [feature for feature in features if has_avx or not feature.startswith("+avx")]


_SETTINGS = _numba_settings()
FEATURES = _features(_SETTINGS)

# Numba's version is not a part: the code that it made runs without it.
IDENTITY = (
    llvm.get_process_triple(),
    llvm.get_host_cpu_name(),
    FEATURES,
    _SETTINGS,
    sysconfig.get_config_var("EXT_SUFFIX"),
    np.__version__.partition(".")[0],
)
