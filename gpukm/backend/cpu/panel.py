"""Centres in the forms that the screens read."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic.screen import FLOAT32_UNIT, UNDERFLOW, Frame, relative_error
from gpukm.backend.costs import MIN_BYTE_FEATURES
from gpukm.backend.cpu.jit import BYTE_DOT_BITS, HAS_VNNI, REGISTER_BITS, compiled
from gpukm.backend.cpu.rows import WIDEST_READ, aligned_zeros
from gpukm.utils.spans import spans

# Rows that are scored together, one in each lane.
TILE = 64 if REGISTER_BITS == 512 else 16

# A centre too far out for float32 is scored as a placeholder that is nearer to every row in range. The
# placeholder can lose, but if it wins, the row is out of range and is settled exactly.
PLACEHOLDER = 2.0**44

# Columns of `Panel.facts`.
OFFSET, LENGTH, STEP, RESIDUAL = range(4)
N_FACTS = 4

LARGEST_CODE = 127 if HAS_VNNI else 64  # two products with an unsigned byte must then fit in 16 bits
MAX_BYTE_FEATURES = 1 << 15  # more could overflow an int32 dot product


class Panel(NamedTuple):
    """Centres in a frame. Row k is a placeholder, which pads lists of centres to whole groups."""

    origin: np.ndarray  # float64, padded with zeros
    scale: float
    origin32: np.ndarray  # the same in float32, or empty unless that holds the origin and scale exactly
    relative_error: float
    along_error: float  # for sums that are shared among 16 lanes, and so round less often
    coordinates: np.ndarray  # (k + 1, d) float32
    columns: np.ndarray  # (d, k padded to whole tiles) float32, or empty if no centres are skipped
    codes: np.ndarray  # (k + 1, d / 4) int32 of four int8 each, or empty if there is no int8 screen
    biases: np.ndarray  # int32: undoes the 128 that makes a row's bytes unsigned
    facts: np.ndarray  # (k + 1, 4) float32
    drifts: np.ndarray  # (k, 2) float32: how far the centre moved, and how far any other did


@compiled
def holds_float32(values: np.ndarray) -> bool:
    is_exact = True
    for value in values:
        is_exact &= np.float32(value) == value
    return is_exact


def new_panel(n_clusters: int, frame: Frame) -> Panel:
    n_features = len(frame.origin)
    origin = aligned_zeros(n_features + WIDEST_READ, np.float64)
    origin[:n_features] = frame.origin
    fits_float32 = 2.0**-100 < frame.scale < 2.0**100 and holds_float32(origin)
    origin32 = aligned_zeros(len(origin) * fits_float32, np.float32)
    origin32[:] = origin[: len(origin32)]
    has_codes = BYTE_DOT_BITS and MIN_BYTE_FEATURES <= n_features <= MAX_BYTE_FEATURES
    return Panel(
        origin,
        frame.scale,
        origin32,
        relative_error(n_features, FLOAT32_UNIT),
        relative_error(n_features // 16 + 5, FLOAT32_UNIT),
        aligned_zeros((n_clusters + 1, n_features), np.float32),
        np.empty((0, 0), np.float32),
        np.zeros((n_clusters + 1, -(-n_features // 4) if has_codes else 0), np.int32),
        np.empty(n_clusters + 1, np.int32),
        np.empty((n_clusters + 1, N_FACTS), np.float32),
        np.empty((n_clusters, 2), np.float32),
    )


def with_columns(panel: Panel) -> Panel:
    """A filled panel, with what it takes to skip centres."""
    n_clusters, n_features = len(panel.drifts), panel.coordinates.shape[1]
    columns = aligned_zeros((n_features, n_clusters + -n_clusters % TILE), np.float32)
    for span in spans(n_clusters, max((1 << 15) // n_features, 16)):  # in pieces that stay in the cache
        columns[:, span] = panel.coordinates[span].T
    return panel._replace(columns=columns)


# Only bounds are computed here, and they allow for sums in any order.
@partial(compiled, fastmath={"reassoc", "nsz"})
def _fill_facts(
    coordinates: np.ndarray, codes: np.ndarray, biases: np.ndarray, facts: np.ndarray, error: float
) -> None:
    for center in range(len(coordinates)):
        values, squared, largest = coordinates[center], 0.0, np.int32(0)
        for column in range(len(values)):
            squared += np.float64(values[column]) ** 2
        facts[center, OFFSET], facts[center, LENGTH] = squared * (1 - error), math.sqrt(squared)
        if codes.shape[1]:
            for column in range(len(values)):
                largest = max(largest, np.int32(np.float32(values[column]).view(np.int32) & 0x7FFFFFFF))
            step = np.float32(max(float(np.int32(largest).view(np.float32)), 2.0**-50) / LARGEST_CODE)
            per_step, own_codes, residual, code_sum = 1 / np.float64(step), codes[center], 0.0, 0.0
            for column in range(len(values)):
                code = np.rint(values[column] * per_step)
                own_codes[column] = np.int32(code)
                residual += (values[column] * per_step - code) ** 2
                code_sum += code
            facts[center, STEP], facts[center, RESIDUAL] = step, step * math.sqrt(residual)
            biases[center] = -128 * code_sum


@compiled
def _fill_coordinates(panel: Panel, centers: np.ndarray) -> None:
    n_clusters, n_features = centers.shape
    for center in range(n_clusters + 1):
        target, n_far = panel.coordinates[center], np.int64(center == n_clusters)
        values = centers[min(center, n_clusters - 1)]
        for column in range(n_features):
            target[column] = (values[column] - panel.origin[column]) * panel.scale
            n_far += abs(target[column]) > 2 * PLACEHOLDER
        if n_far:
            for column in range(n_features):
                target[column] = 0 if column else PLACEHOLDER


@partial(compiled, fastmath={"reassoc", "nsz"})
def fill_drifts(drifts: np.ndarray, centers: np.ndarray, previous: np.ndarray, scale: float) -> None:
    top = runner_up = 0.0
    for center in range(len(centers)):
        squared, new, old = 0.0, centers[center], previous[center]
        for column in range(len(new)):
            squared += (new[column] - old[column]) ** 2
        drifts[center, 0] = math.sqrt(squared) * scale * (1 + 2.0**-22) + UNDERFLOW**0.5
        drift = float(drifts[center, 0])
        top, runner_up = max(top, drift), max(runner_up, min(top, drift))
    for center in range(len(centers)):
        drifts[center, 1] = runner_up if drifts[center, 0] == top else top


def fill(panel: Panel, centers: np.ndarray) -> None:
    _fill_coordinates(panel, centers)
    codes = panel.codes.view(np.int8)
    _fill_facts(panel.coordinates, codes, panel.biases, panel.facts, panel.relative_error)
