"""Read what a picture is given: a model, a Pipeline, a step, a consensus or labels."""

from typing import Any

import numpy as np

from gpukm.api.frames import Frame, host_array
from gpukm.api.pipelines import input_names, model_input, split_pipeline
from gpukm.plot.view import Names


def labelled_rows(X: Any, result: Any, names: Names) -> tuple[Frame, np.ndarray]:
    """The rows that `result` clustered, which for a Pipeline are its last step's input, and their labels."""
    if not hasattr(result, "predict"):
        frame = Frame(X, names)
        return frame, check_labels(getattr(result, "labels", result), frame.n_rows)
    rows = model_input(X, result)
    labels = split_pipeline(result)[1].predict(rows)
    frame = Frame(rows, input_names(X, result, names))
    return frame, check_labels(labels, frame.n_rows)


def check_labels(labels: Any, n_rows: int) -> np.ndarray:
    labels = host_array(labels)
    if labels.shape != (n_rows,) or labels.dtype.kind not in "iu" or labels.min() < -1:
        raise ValueError(f"Expected a whole number from -1 up as the label of each of X's {n_rows:,} rows.")
    return labels
