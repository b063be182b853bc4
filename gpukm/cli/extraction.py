"""Take the numbers out of a table, and account for every row and column that is not among them."""

import re

import numpy as np

from gpukm.cli.columns import Part, Request, find_columns, listing, name_columns, requested_columns
from gpukm.cli.layout import HEAD_ROWS, looks_like_number
from gpukm.cli.tables import Table

MINUS = "\N{MINUS SIGN}"
_NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")
_VECTOR_TYPE = re.compile(rf"({_NUMERIC_TYPE.pattern})\[\d*\]")


def read_numbers(table: Table, request: Request) -> Part:
    names = name_columns(table.names)
    wanted = requested_columns(request, names, table.named)
    excluded = find_columns(request.exclude, names)
    if wanted is None:
        candidates = [i for i in range(len(names)) if i not in excluded and _can_be_numbers(table.types[i])]
    else:
        candidates = [i for i in wanted if i not in excluded]
    for i in candidates:
        if not _can_be_numbers(table.types[i]) and table.types[i] != "BOOLEAN":
            raise ValueError(f"column {names[i]!r} holds values of type {table.types[i]}, not numbers")

    columns, n_rows = _fetch(table, candidates, names)
    reasons = dict.fromkeys(excluded, "excluded")
    if wanted is None:
        reasons |= _reasons_to_leave_out(table, columns)
    used = {i: values for i, values in columns.items() if i not in reasons}
    if not used:
        raise ValueError(
            f"no column holds numbers to use. The columns are: {listing(names)}. "
            "If that is not right, set --separator or --skip"
        )

    features = [name for i, values in used.items() for name in _feature_names(names[i], values)]
    part = Part(_side_by_side(list(used.values())), features, notes=table.notes)
    for i, name in enumerate(names):
        if i not in used:
            part.left_out[name] = reasons.get(
                i, table.types[i].lower() if wanted is None else "not asked for"
            )
    if not np.isfinite(part.values).all():
        _handle_bad_rows(table, part, used, names, request.skip_bad_rows)
    if request.keep:
        _keep(table, find_columns(request.keep, names), n_rows)
    return part


def _can_be_numbers(sql_type: str) -> bool:
    return sql_type == "VARCHAR" or bool(
        _NUMERIC_TYPE.fullmatch(sql_type) or _VECTOR_TYPE.fullmatch(sql_type)
    )


def _as_number(table: Table, cell: str, sql_type: str) -> str:
    """Return SQL that gives the cell as a float, with NaN for what is not a number."""
    if sql_type != "VARCHAR":
        return f"coalesce({cell}::{'FLOAT' if sql_type == 'FLOAT' else 'DOUBLE'}, 'NaN')"
    text = cell
    if table.thousands:
        mark = {",": ",", ".": r"\.", "'": "''", " ": r" \x{a0}\x{202f}"}[table.thousands]
        grouped = rf"regexp_full_match({cell}, '\s*[-+]?\d{{1,3}}([{mark}]\d{{3}})+([^0-9{mark}]\d*)?\s*')"
        text = f"if({grouped}, regexp_replace({cell}, '[{mark}]', '', 'g'), {cell})"
    if table.decimal == ",":
        text = f"replace(replace({text}, '.', '?'), ',', '.')"
    # A cast that fails is slow. Every number sorts before ':', and words do not.
    return f"""coalesce(CASE
        WHEN {cell} < ':' THEN try_cast({text} AS DOUBLE)
        WHEN starts_with({cell}, '{MINUS}') THEN try_cast(replace({text}, '{MINUS}', '-') AS DOUBLE)
        END, 'NaN')"""


def _fetch(table: Table, positions: list[int], names: list[str]) -> tuple[dict[int, np.ndarray], int]:
    """Return each column as floats, and the number of rows. Blank rows at the end do not count."""
    flat = [i for i in positions if not _VECTOR_TYPE.fullmatch(table.types[i])]
    selected = [f"{_as_number(table, f'c{i}', table.types[i])} AS n{i}" for i in flat]
    *fetched, blank = map(np.asarray, table.select(", ".join([*selected, f"{table.is_blank()} AS blank"])))
    if blank.all():
        raise ValueError("the file holds no rows")
    n_rows = len(blank) - int(blank[::-1].argmin())
    columns = {i: values[:n_rows] for i, values in zip(flat, fetched, strict=True)}
    return {i: columns[i] if i in columns else _fetch_vectors(table, i, names[i]) for i in positions}, n_rows


def _fetch_vectors(table: Table, position: int, name: str) -> np.ndarray:
    cell = f"c{position}"
    lengths = np.asarray(table.select(f"coalesce(len({cell}), 0) AS n")[0])
    width = lengths.max()
    if odd := np.flatnonzero((lengths > 0) & (lengths < width))[:1].tolist():
        raise ValueError(
            f"column {name!r}, row {odd[0] + 1:,}: a list of {lengths[odd[0]]} numbers, where another has "
            f"{width}. Leave the column out with --exclude"
        )
    element = table.types[position].partition("[")[0]
    query = f"unnest({cell})::{'FLOAT' if element == 'FLOAT' else 'DOUBLE'} AS n"
    numbers = np.ma.filled(table.select(query)[0], np.nan)
    if lengths.all():
        return numbers.reshape(-1, width)
    vectors = np.full((len(lengths), max(width, 1)), np.nan, numbers.dtype)
    vectors[lengths > 0] = numbers.reshape(-1, vectors.shape[1])
    return vectors


def _reasons_to_leave_out(table: Table, columns: dict[int, np.ndarray]) -> dict[int, str]:
    reasons = {}
    doubtful = [i for i, values in columns.items() if 2 * np.isfinite(values).sum() < values.size]
    if doubtful:
        head = table.select(
            ", ".join(f"trim(c{i}::VARCHAR)" for i in doubtful),
            f"WHERE NOT ({table.is_blank()}) LIMIT {HEAD_ROWS}",
        )
        for i, cells in zip(doubtful, (column.tolist() for column in head), strict=True):
            # Numbers in a form that cannot be read stay in, so that they are reported.
            unread = (
                sum(looks_like_number(cell or "") for cell in cells)
                - np.isfinite(columns[i][: len(cells)]).sum()
            )
            if 4 * unread < len(cells):
                some_numbers = np.isfinite(columns[i]).any()
                reasons[i] = "under half is numbers" if some_numbers else "text" if any(cells) else "empty"
    for i in columns:
        is_index = table.names[i].startswith("__index_level_") or (
            i == 0 and table.named and not table.names[0]
        )
        if is_index and i not in reasons:
            reasons[i] = "row index"
    return reasons


def _feature_names(name: str, values: np.ndarray) -> list[str]:
    return [name] if values.ndim == 1 else [f"{name}[{j}]" for j in range(values.shape[1])]


def _side_by_side(columns: list[np.ndarray]) -> np.ndarray:
    if len(columns) == 1:
        return columns[0].reshape(len(columns[0]), -1)
    # A few rows at a time, so that the strided writes stay in the cache.
    width = sum(column[0].size for column in columns)
    values = np.empty((len(columns[0]), width), np.result_type(*{column.dtype for column in columns}))
    for start in range(0, len(values), 4096):
        values[start : start + 4096] = np.column_stack([column[start : start + 4096] for column in columns])
    return values


def _handle_bad_rows(
    table: Table, part: Part, used: dict[int, np.ndarray], names: list[str], skip: bool
) -> None:
    usable = np.isfinite(part.values).all(axis=1)
    row = int(usable.argmin())
    position = next(i for i, values in used.items() if not np.isfinite(values[row]).all())
    (cell,) = table.select(f"trim(c{position}::VARCHAR)", f"LIMIT 1 OFFSET {row}")[0].tolist()
    problem = f"{cell[:40]!r} cannot be read as a finite number" if cell else "the cell is empty"
    first = f"column {names[position]!r}, row {row + 1:,}: {problem}"
    spelling = _spelling_advice(cell or "", table)
    if not skip:
        raise ValueError(
            f"{first}. Rows with such a cell: {len(usable) - usable.sum():,} of {len(usable):,}."
            + (spelling or " Leave them out with --skip-bad-rows, or leave the column out with --exclude.")
        )
    part.keep_rows(usable, f"{first}.{spelling}")


def _spelling_advice(cell: str, table: Table) -> str:
    """Name the options under which a cell such as 1.234,5 would be read."""
    spellings = []
    for decimal, thousands in [
        (",", ""),
        (".", ""),
        (".", ","),
        (",", "."),
        (",", " "),
        (".", " "),
        (".", "'"),
    ]:
        group = r"\s" if thousands == " " else re.escape(thousands)
        whole = rf"[1-9]\d{{0,2}}({group}\d{{3}})+" if thousands else r"\d+"
        if re.fullmatch(rf"[-+]?{whole}({re.escape(decimal)}\d+)?", cell, re.ASCII if not thousands else 0):
            flags = [f'--decimal "{decimal}"'] * (decimal in cell or decimal != table.decimal)
            spellings.append(" ".join(flags + [f'--thousands "{thousands}"'] * bool(thousands)))
    if spellings:
        return f" To read numbers written like that, add {' or '.join(spellings[:2])}."
    return (
        " Save them as plain numbers, such as -1234.5, or use --exclude." if looks_like_number(cell) else ""
    )


def _keep(table: Table, positions: list[int], n_rows: int) -> None:
    """Add the columns that go out again beside the labels to the database's table `kept`."""
    started = table.database.execute("FROM duckdb_tables() WHERE table_name = 'kept'").fetchall()
    columns = ", ".join(f"c{position} AS k{i}" for i, position in enumerate(positions))
    table.select(columns, f"LIMIT {n_rows}", into="INSERT INTO kept" if started else "CREATE TABLE kept AS")
