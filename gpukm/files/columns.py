"""Find a file's columns by name."""

import re
import unicodedata
from collections.abc import Sequence

from gpukm.files.options import Options


def name_columns(given: Sequence[str]) -> list[str]:
    """Name blank columns after their position, and number the repeats."""
    names: dict[str, None] = {}
    for position, name in enumerate(given, 1):
        name = name or f"column{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the position of each wanted name. Letter case counts only where it tells two columns apart."""
    exact = {name: position for position, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for name, position in exact.items():
        loose.setdefault(_fold(name), []).append(position)

    positions = []
    for name in wanted:
        matches = [exact[name]] if name in exact else loose.get(_fold(name), [])
        if len(matches) != 1:
            raise ValueError(f"there is no column {name!r}. The columns are: {listing(names)}")
        positions += matches
    return positions


def requested_columns(names: Sequence[str], is_named: bool, options: Options) -> list[int] | None:
    """Return the positions that the options ask for, or None for every column of numbers."""
    if options.columns is None:
        return None
    known = set(names)
    is_made_up = all(re.fullmatch(r"column\d+", name) for name in options.columns)
    if options.by_position and (is_made_up or not is_named) and not known.issuperset(options.columns):
        return None
    # A column of vectors gives the features name[0], name[1], ...
    sources = [name if name in known else re.sub(r"\[\d+\]$", "", name) for name in options.columns]
    return list(dict.fromkeys(find_columns(sources, names)))


def listing(items: Sequence[str], limit: int = 30) -> str:
    more = f", and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
