"""Whole-number arithmetic for the sizes of launches and tables."""

from __future__ import annotations


def n_steps(length: int, step: int) -> int:
    return -(-length // step)


def padded(length: int, step: int) -> int:
    return n_steps(length, step) * step


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
