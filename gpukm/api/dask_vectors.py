"""Spreads a Dask DataFrame's columns of vectors, such as embeddings, over one column for each place."""

from typing import Any

import numpy as np
import pandas as pd


def spread_vectors(X: Any) -> Any:
    """The features are named `name[0]`, `name[1]`, ..., as by `gpukm.read`. Other tables pass through."""
    table = X.to_frame() if X.ndim == 1 else X
    if not any(dtype == "object" or "list<" in str(dtype) for dtype in table.dtypes):
        return X
    # Only a row shows whether objects are vectors, and how long.
    heads = (partition.head(1) for partition in table.partitions)
    head = next((head for head in heads if len(head)), None)
    if head is None:
        return X
    examples = {name: np.asarray(cell) for name, cell in head.iloc[0].items() if np.ndim(cell) == 1}
    if not examples:
        return X
    kinds = {name: (len(cell), _dtype(head[name], cell)) for name, cell in examples.items()}
    return table.map_partitions(_spread, kinds, meta=_spread(head[:0], kinds))


def _dtype(column: pd.Series, cell: np.ndarray) -> np.dtype:
    if isinstance(column.dtype, pd.ArrowDtype):  # Its cells come as lists of Python floats.
        return np.dtype(column.dtype.pyarrow_dtype.value_type.to_pandas_dtype())
    return cell.dtype if cell.dtype.kind == "f" else np.dtype(np.float64)


def _spread(table: pd.DataFrame, kinds: dict[Any, tuple[int, np.dtype]]) -> pd.DataFrame:
    parts = []
    for name, column in table.items():
        if name not in kinds:
            parts.append(column)
            continue
        width, dtype = kinds[name]
        try:
            values = np.array(column.tolist(), dtype).reshape(len(column), width)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} of X must hold {width} numbers in every row.") from error
        parts.append(pd.DataFrame(values, table.index, [f"{name}[{j}]" for j in range(width)], copy=False))
    return pd.concat(parts, axis=1)
