"""Checks parameters, with messages that name the parameter and what it takes."""

from __future__ import annotations

import math
import re
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpukm.backend.arithmetic.metric import METRICS, Metric
from gpukm.backend.devices import device_names

MAX_CLUSTERS = 1 << 22


class ParameterError(ValueError, TypeError):
    """Callers of scikit-learn catch either type for a bad parameter."""


def reject(name: str, expected: str, value: object) -> ParameterError:
    return ParameterError(f"The {name!r} parameter must be {expected}. Got {value!r} instead.")


def whole_number(name: str, value: Any, least: int = 1, alternative: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise reject(name, f"{alternative}an int of at least {least}", value)
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise reject(name, "a finite number of at least 0", value)
    return float(value)


def one_of(name: str, value: Any, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise reject(name, " or ".join(map(repr, options)), value)
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise reject(name, "True or False", value)
    return bool(value)


def cluster_count(value: Any) -> int:
    if whole_number("n_clusters", value) > MAX_CLUSTERS:
        raise reject("n_clusters", f"at most {MAX_CLUSTERS:,}", value)
    return int(value)


def verbosity(value: Any) -> int:
    return int(value) if isinstance(value, bool | np.bool_) else whole_number("verbose", value, 0)


def metric(name: Any) -> Metric:
    return METRICS[one_of("metric", name, *METRICS)]


def devices(device: Any) -> list[str]:
    try:
        return device_names(device)
    except ValueError as error:
        raise ParameterError(str(error)) from None


def byte_count(limit: Any) -> int | None:
    """Read `memory_limit`: None, bytes, or text such as "4GB" or "512 MiB"."""
    if limit is None:
        return None
    size = limit
    if isinstance(limit, str) and (match := re.fullmatch(r"(\d+\.?\d*) *(?:([kmgt])(i?))?b?", limit.lower())):
        power = "_kmgt".index(match[2] or "_")
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, Real) or not 1 <= float(size) < math.inf:
        raise reject("memory_limit", "None, a number of bytes, or text such as '4GB'", limit)
    return int(float(size))


def seed(random_state: Any) -> int:
    """The one number that all of a fit's random streams derive from. A generator gives up one draw."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if random_state is None or random_state is np.random or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**62, dtype=np.int64))
    raise reject("random_state", "None, a RandomState, or an int from 0 to 2**32 - 1", random_state)
