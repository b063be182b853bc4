"""What each command does. The docstrings are the help texts."""

import copy
import time
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm.cli import report
from gpukm.cli.columns import Request, listing
from gpukm.cli.inputs import Inputs
from gpukm.cli.layout import CsvOptions
from gpukm.cli.outputs import Outputs, write_labels, write_picture
from gpukm.cli.scaling import fit_scaler, scaled


def fit(args: Namespace) -> None:
    """Cluster the rows of one or more files."""
    outputs = _outputs(args)
    inputs = _read(args, args.columns)
    model = gpukm.KMeans(args.k, **_fit_parameters(args))
    with inputs.naming_files():
        scaler, X = _prepare_to_fit(args, inputs, args.k)
        start = time.perf_counter()
        model.fit(X)
        seconds = time.perf_counter() - start
    outputs.write(
        labels=lambda path: write_labels(path, model.labels_, inputs),
        model=lambda path: _save(path, scaler, model, inputs),
        plot=lambda path: _draw_clusters(path, inputs, X, model.labels_, scaler, model),
    )
    print(f"\nFitted on {model.device_} in {seconds:.2f} s. {_outcome(model)}")
    _print_clusters(model.labels_, scaler, model, inputs)


def predict(args: Namespace) -> None:
    """Label the rows of files with a saved model."""
    outputs = _outputs(args, args.saved)
    loaded = gpukm.load(args.saved)
    scaler, model = (loaded[0], loaded[1]) if hasattr(loaded, "steps") else (None, loaded)
    # The reader matches the names, and the arrays that it gives have none.
    names = [str(name) for name in getattr(loaded, "feature_names_in_", [])]
    for step in filter(None, (scaler, model)):
        vars(step).pop("feature_names_in_", None)
    if args.columns and set(args.columns) != set(names):
        inputs = _read(args, args.columns)
    else:
        inputs = _read(args, names or None, by_position=True)
    if len(inputs.columns) != model.n_features_in_:
        raise ValueError(
            f"The model takes {model.n_features_in_} columns, but {args.files[0]} gives "
            f"{len(inputs.columns)}: {listing(inputs.columns)}. Choose them with --columns or --exclude."
        )
    with inputs.naming_files():
        X = scaled(scaler, inputs.arrays)
        labels = model.set_params(device=args.device).predict(X)
    outputs.write(
        labels=lambda path: write_labels(path, labels, inputs),
        plot=lambda path: _draw_clusters(path, inputs, X, labels, scaler, model),
    )
    print()
    _print_clusters(labels, scaler, model, inputs)
    if args.labels is None:
        print("Add --labels OUT to write each row's cluster.")


def sweep(args: Namespace) -> None:
    """Score several numbers of clusters, and suggest one."""
    outputs = _outputs(args)
    inputs = _read(args, args.columns)
    with inputs.naming_files():
        _, X = _prepare_to_fit(args, inputs, args.k[-1])
        result = gpukm.sweep(X, args.k, **_fit_parameters(args))
    outputs.write(plot=lambda path: write_picture(path, lambda ax: gpukm.plot.sweep(result, ax=ax), grid=2))
    print(f"\n{result!r}")
    if not (result.silhouette >= 0.25).any():
        print("No silhouette reaches 0.25, so the rows form no distinct groups at these k.")


def demo(args: Namespace) -> None:
    """Cluster two million generated points, and print the device, time and result."""
    k, d, rng = 12, 8, np.random.default_rng(0)
    sources = rng.uniform(-20, 20, (k, d)).astype(np.float32)
    X = rng.standard_normal((args.rows, d), np.float32)
    X += sources[rng.integers(k, size=args.rows)]
    print(f"Clustering {args.rows:,} points in {d} dimensions, drawn around {k} hidden centres.")
    for which in ("first fit (loads or compiles the kernels)", "second fit"):
        start = time.perf_counter()
        model = gpukm.KMeans(k, device=args.device, random_state=0).fit(X)
        print(f"{which}: {time.perf_counter() - start:.2f} s on {model.device_}")
    print(f"\n{_outcome(model)}")
    report.print_clusters(model.labels_, model.cluster_centers_.round(2) + 0.0, [f"x{j}" for j in range(d)])
    labels, distances = model.nearest(sources)
    print(
        f"\nFound {len(np.unique(labels))} of the {k} hidden centres, each to within {distances.max():.3f}."
    )


def info(args: Namespace) -> None:
    """Show the devices and libraries that gpukm can use."""
    from gpukm.backend.report import describe

    print("\n".join(describe()))


def _outputs(args: Namespace, *more_inputs: Path) -> Outputs:
    paths = {"labels": args.labels, "model": args.model, "plot": args.plot}
    return Outputs(paths, [*args.files, *more_inputs], args.keep)


def _read(args: Namespace, columns: list[str] | None, by_position: bool = False) -> Inputs:
    request = Request(columns, by_position, args.exclude, args.keep, args.skip_bad_rows)
    options = CsvOptions(**{field.name: getattr(args, field.name) for field in fields(CsvOptions)})
    inputs = Inputs(args.files, request, options)
    if args.labels and args.labels.suffix.lower() != ".npy":
        inputs.database  # noqa: B018  A missing library shows now, not after a long fit.
    report.describe_inputs(inputs)
    return inputs


def _fit_parameters(args: Namespace) -> dict[str, Any]:
    shared = {name: getattr(args, name) for name in ("n_init", "device", "metric")}
    return shared | {"random_state": args.seed, "verbose": args.progress}


def _prepare_to_fit(
    args: Namespace, inputs: Inputs, k: int
) -> tuple[StandardScaler | None, list[np.ndarray]]:
    if (n_rows := sum(map(len, inputs.arrays))) < k:
        raise ValueError(f"{k:,} clusters need at least as many rows, and there are {n_rows:,}. Lower -k.")
    report.warn_of_ruling_columns(inputs, args.standardize)
    scaler = fit_scaler(inputs.arrays) if args.standardize else None
    return scaler, scaled(scaler, inputs.arrays)


def _outcome(model: gpukm.KMeans) -> str:
    return f"Inertia {model.inertia_:.7g} after {model.n_iter_} iteration{'s' * (model.n_iter_ != 1)}."


def _save(path: Path, scaler: StandardScaler | None, model: gpukm.KMeans, inputs: Inputs) -> None:
    from sklearn.pipeline import make_pipeline

    model.set_params(verbose=0)
    first = copy.copy(scaler or model)
    if inputs.named:
        first.feature_names_in_ = np.array(inputs.columns, dtype=object)
    gpukm.save(make_pipeline(first, model) if scaler else first, path)


def _in_file_units(scaler: StandardScaler | None, model: Any) -> np.ndarray:
    centers = model.cluster_centers_.astype(np.float64)
    return scaler.inverse_transform(centers) if scaler else centers


def _print_clusters(labels: np.ndarray, scaler: StandardScaler | None, model: Any, inputs: Inputs) -> None:
    if model.metric == "cosine":
        print(f"Centres are directions of length 1{', among standardised rows' if scaler else ''}.")
        scaler = None
    report.print_clusters(labels, _in_file_units(scaler, model), inputs.columns)


def _draw_clusters(
    path: Path,
    inputs: Inputs,
    X: list[np.ndarray],
    labels: np.ndarray,
    scaler: StandardScaler | None,
    model: Any,
) -> None:
    centers = model.cluster_centers_
    if len(inputs.columns) <= 2:  # No projection, so the axes can be in the file's units.
        X, centers = inputs.arrays, _in_file_units(scaler, model)
    if model.metric == "cosine":
        centers = None
    write_picture(path, lambda ax: gpukm.plot.clusters(X, labels, centers, names=inputs.columns, ax=ax))
