"""Decide which columns of a table are features, and give a reason for each of the others."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpukm.files.columns import find_columns, listing, name_columns, requested_columns
from gpukm.files.numbers import is_number, is_text, is_vector, looks_like_number, to_numbers
from gpukm.files.options import Options
from gpukm.files.tables import Table

FEW_NUMBERS = ("text", "empty", "under half is numbers")
COUNTER = "counts the rows"
MIN_COUNTER_ROWS = 5

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
# These match a name's words, in lower case with single spaces.
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid)( \d+)?|id .*|(user|customer|cust|item|product|order|patient|sample|row|obj)id"
    r"|index|idx|row ?(names?|number|no)|(serial|account|customer|invoice|order|phone) (number|no|nr)"
)
_CODE_NAME = re.compile(r"(.* )?(code|zip|zipcode|postcode|fips|sku|isbn)")


def choose_features(table: Table, options: Options) -> tuple[list[int], dict[int, str]]:
    """Return the positions of the features, and why each other column is left out."""
    names, types = name_columns(table.names), table.types
    wanted = requested_columns(names, any(table.names), options)
    reasons = dict.fromkeys(find_columns(options.exclude, names), "excluded")
    unreadable = [
        i for i, kind in enumerate(types) if not (is_text(kind) or is_number(kind) or is_vector(kind))
    ]
    if wanted is not None:
        for i in set(wanted).intersection(unreadable).difference(reasons):
            if types[i] != pa.bool_():
                raise ValueError(f"column {names[i]!r} holds values of type {types[i]}, not numbers")
        reasons = dict.fromkeys(set(range(len(names))).difference(wanted), "not asked for") | reasons
    else:
        kinds = {i: re.split(r"[^a-z_]", str(types[i]))[0].replace("bool", "boolean") for i in unreadable}
        reasons = kinds | table.not_features | reasons
        reasons |= _judge_columns(table, [i for i in range(len(names)) if i not in reasons], options)
    used = [i for i in wanted or range(len(names)) if i not in reasons]
    if not used:
        found = listing([f"{names[i]} ({reasons[i]})" for i in sorted(reasons)])
        raise ValueError(
            f"no column holds numbers to use. The columns are: {found}. If that is not right, "
            f"set {options.spell('columns')}, {options.spell('separator')} or {options.spell('skip')}"
        )
    return used, reasons


def _judge_columns(table: Table, candidates: list[int], options: Options) -> dict[int, str]:
    """Go by the first batch of rows."""
    flat = [i for i in candidates if not is_vector(table.types[i])]
    head = next(table.batches(flat)) if flat else {}
    reasons, ids = {}, {}
    for i in flat:
        values = to_numbers(head[i], table.decimal, options.thousands)
        if reason := _lack_of_numbers(head[i], values):
            reasons[i] = reason
        elif i == 0 and any(table.names) and not table.names[0]:
            reasons[i] = "row index"
        elif reason := _kind_of_id(table.names[i], head[i], values[np.isfinite(values)]):
            ids[i] = reason
    n_numeric = len(candidates) - len(reasons)
    is_all_expected = options.columns is not None and len(options.columns) == n_numeric
    only_counts = list(ids.values()) == [COUNTER] * n_numeric
    return reasons if options.use_ids or is_all_expected or only_counts else reasons | ids


def _lack_of_numbers(column: pa.Array, values: np.ndarray) -> str | None:
    is_read = np.isfinite(values)
    if 2 * is_read.sum() >= len(values):
        return None
    cells = [(cell or "").strip() for cell in column[:200].cast(pa.string()).to_pylist()]
    # Numbers in a form that cannot be read stay in, so that they are reported.
    if 4 * (sum(map(looks_like_number, cells)) - is_read[:200].sum()) >= len(cells):
        return None
    return "under half is numbers" if is_read.any() else "text" if any(cells) else "empty"


def _kind_of_id(name: str, column: pa.Array, values: np.ndarray) -> str | None:
    if _INDEX_NAME.fullmatch(name):
        return "row index"
    if (values != np.floor(values)).any():  # An "ID" of 2.5 is an inner diameter.
        return None
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()
    if _ID_NAME.fullmatch(words) or name == "#":
        return "id"
    if _CODE_NAME.fullmatch(words) and not words.endswith(" of code"):
        return "code"
    if (
        is_text(column.type)
        and pc.any(pc.match_substring_regex(column.cast(pa.string()), r"^\s*0\d+\s*$")).as_py()
    ):
        return "code with leading zeros"
    counts = values[2 * values != values.sum()]  # Without a row of totals.
    return COUNTER if len(counts) >= MIN_COUNTER_ROWS and (np.diff(counts) == 1).all() else None
