"""Reads the user's choice of when tuned kernels are loaded."""

from __future__ import annotations

import os


def kernel_policy() -> str:
    """GPUKM_KERNELS: "auto" loads tuned kernels once they pay, "on" always, "off" never."""
    policy = os.environ.get("GPUKM_KERNELS", "auto")
    if policy not in ("auto", "on", "off"):
        raise ValueError(f"GPUKM_KERNELS must be 'auto', 'on' or 'off', got {policy!r}.")
    return policy
