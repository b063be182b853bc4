"""What each command does. The docstrings are the help texts, and what one returns is for `--json`."""

import pickle
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm.api.progress import Line, progress_bar
from gpukm.cli import report
from gpukm.cli.labels import label_writer
from gpukm.cli.models import SavedModel, starting_centers
from gpukm.cli.outputs import Outputs, write_picture
from gpukm.cli.scaling import fit_scaler, scaled, scaled_on_disk
from gpukm.files.blocks import Block, Report
from gpukm.files.columns import listing
from gpukm.files.options import Options
from gpukm.files.paths import find_files
from gpukm.files.reader import FileRows
from gpukm.files.scan import scan
from gpukm.files.scratch import append, scratch_file


def fit(args: Namespace) -> dict[str, Any]:
    """Cluster the rows of one or more files."""
    estimator = _estimator(args)
    with _outputs(args) as outputs, scratch_file() as aside:
        reports: list[Report] = []
        with _scanning(args, reports) as blocks:
            X = FileRows(_setting_aside(blocks, aside) if args.labels else blocks, reports)
        scaler, Z = _prepare_to_fit(args, X, args.k)
        init = args.init
        if isinstance(init, Path):
            init = scaled(scaler, starting_centers(init, X.columns, args.k))
        model = estimator(args.k, init=init, **_fit_parameters(args))
        start = time.perf_counter()
        model.fit(Z.parts)
        seconds = time.perf_counter() - start

        result = SavedModel(scaler, model, X.columns if X.has_names else [])
        outputs.write("model", result.save)
        outputs.write("plot", lambda path: _draw_clusters(path, X, Z, model.labels_, result))
        with label_writer(args, outputs, model) as write:
            for rows, usable, kept in _taken_back(aside):
                write(Block(Z[rows], usable, kept), model.labels_[rows])
    print(f"\nFitted on {model.device_} in {seconds:.2f} s. {_outcome(model)}")
    outcome = {
        "device": model.device_,
        "seconds": seconds,
        "inertia": model.inertia_,
        "n_iter": model.n_iter_,
    }
    return _report_clusters(np.bincount(model.labels_, minlength=args.k), result, reports) | outcome


def predict(args: Namespace) -> dict[str, Any]:
    """Label the rows of files with a saved model."""
    with _outputs(args, args.saved) as outputs:
        saved = SavedModel.load(args.saved)
        model, options = saved.model.set_params(device=args.device), _options(args)
        if not args.columns or set(args.columns) == set(saved.names):
            options = replace(options, columns=saved.names or None, by_position=True)
        reports: list[Report] = []
        sizes = np.zeros(len(model.cluster_centers_), np.int64)
        blocks = _of_width(scan(args.files, options, reports), model.n_features_in_, reports)

        def labelled() -> Iterator[Block]:
            for block in blocks:
                values = scaled(saved.scaler, block.values)
                labels = model.predict(values) if len(values) else np.empty(0, np.int32)
                sizes[:] += np.bincount(labels, minlength=len(sizes))
                write(block._replace(values=values), labels)
                yield block

        with label_writer(args, outputs, model) as write:
            if args.plot:  # Only a picture needs the rows again.
                X = FileRows(labelled(), reports)
                Z = scaled_on_disk(saved.scaler, X)
                outputs.write("plot", lambda path: _draw_clusters(path, X, Z, model.predict(Z.parts), saved))
            else:
                for _ in labelled():
                    pass
    report.print_files(reports)
    print()
    summary = _report_clusters(sizes, saved, reports)
    if args.labels is None:
        print("Add --labels OUT to write each row's cluster.")
    return summary


def sweep(args: Namespace) -> dict[str, Any]:
    """Score several numbers of clusters, and suggest one."""
    with _outputs(args) as outputs:
        reports: list[Report] = []
        with _scanning(args, reports) as blocks:
            X = FileRows(blocks, reports)
        _, Z = _prepare_to_fit(args, X, args.k[-1])
        result = gpukm.sweep(Z.parts, args.k, **_fit_parameters(args))
        outputs.write("plot", lambda path: write_picture(path, lambda ax: gpukm.plot.sweep(result, ax=ax), 2))
    print(f"\n{result!r}")
    if not (result.silhouette >= 0.25).any():
        print("No silhouette reaches 0.25, so the rows form no distinct groups at these k.")
    summary = report.summarize(reports) | {"k": result.ks.tolist(), "best_k": result.best_k}
    for score in ("inertia", "silhouette", "calinski_harabasz", "davies_bouldin"):
        summary[score] = [value if np.isfinite(value) else None for value in getattr(result, score).tolist()]
    return summary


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
    sizes = np.bincount(model.labels_, minlength=k)
    report.print_clusters(sizes, model.cluster_centers_.round(2) + 0.0, [f"x{j}" for j in range(d)])
    labels, distances = model.nearest(sources)
    print(
        f"\nFound {len(np.unique(labels))} of the {k} hidden centres, each to within {distances.max():.3f}."
    )


def info(args: Namespace) -> None:
    """Show the devices and libraries that gpukm can use."""
    from gpukm.api.info import describe

    print("\n".join(describe()))


def _outputs(args: Namespace, *more_inputs: Path) -> Outputs:
    args.files = find_files(args.files)
    starts = [args.init] if isinstance(args.init, Path) else []
    return Outputs(args, [*args.files, *more_inputs, *starts])


def _options(args: Namespace) -> Options:
    given = {field.name: getattr(args, field.name) for field in fields(Options) if field.name in args}
    return Options(**given, in_terminal=True)


@contextmanager
def _scanning(args: Namespace, reports: list[Report]) -> Iterator[Iterator[Block]]:
    """The files' blocks, counted on a progress bar."""
    with progress_bar(Line("reading"), args.progress, leave=False) as show:

        def counted() -> Iterator[Block]:
            n_rows = 0
            for block in scan(args.files, _options(args), reports):
                n_rows += len(block.usable)
                show(Line("reading", len(reports) - 1, len(args.files), f"{n_rows:,} rows", "files"))
                yield block

        yield counted()


def _setting_aside(blocks: Iterator[Block], file: IO[bytes]) -> Iterator[Block]:
    """Keep on disk, until the fit has ended, what will be written beside each block's labels."""
    n_rows = 0
    for block in blocks:
        rows = slice(n_rows, n_rows := n_rows + len(block.values))
        append(file, pickle.dumps((rows, block.usable, block.kept)))
        yield block


def _taken_back(file: IO[bytes]) -> Iterator[tuple[slice, np.ndarray, list[Any]]]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def _of_width(blocks: Iterator[Block], width: int, reports: list[Report]) -> Iterator[Block]:
    for block in blocks:
        if len(names := reports[0].columns) != width:
            raise ValueError(
                f"The model takes {width} columns, but {reports[0].path} gives {len(names)}: "
                f"{listing(names)}. Choose them with --columns, --exclude or --use-ids."
            )
        yield block


def _estimator(args: Namespace) -> Callable[..., Any]:
    has_limit = args.size_min is not None or args.size_max is not None
    if args.balanced and has_limit:
        raise ValueError("--balanced makes the sizes equal. Leave it out to use --size-min or --size-max.")
    if not (args.balanced or has_limit):
        return partial(gpukm.KMeans, checkpoint=args.checkpoint)
    if args.checkpoint:
        raise ValueError("A fit with size limits cannot be resumed. Leave out --checkpoint.")
    return partial(gpukm.BalancedKMeans, size_min=args.size_min, size_max=args.size_max)


def _fit_parameters(args: Namespace) -> dict[str, Any]:
    shared = {name: getattr(args, name) for name in ("n_init", "max_iter", "refine", "device", "metric")}
    return shared | {"random_state": args.seed, "verbose": args.progress}


def _prepare_to_fit(args: Namespace, X: FileRows, k: int) -> tuple[StandardScaler | None, FileRows]:
    """Return the scaler, if one is asked for, and the rows as the model will see them."""
    report.print_files(X.reports)
    if len(X) < k:
        raise ValueError(f"{k:,} clusters need at least as many rows, and there are {len(X):,}. Lower -k.")
    report.warn_of_ruling_columns(X, bool(args.columns or args.use_ids), args.standardize)
    if not args.standardize:
        return None, X
    with progress_bar(Line("standardizing"), args.progress, leave=False):
        scaler = fit_scaler(X)
        return scaler, scaled_on_disk(scaler, X)


def _outcome(model: gpukm.KMeans) -> str:
    return f"Inertia {model.inertia_:.7g} after {model.n_iter_} iteration{'s' * (model.n_iter_ != 1)}."


def _report_clusters(sizes: np.ndarray, saved: SavedModel, reports: list[Report]) -> dict[str, Any]:
    centers = saved.centers_in_file_units()
    if saved.model.metric == "cosine":
        print(f"Centres are directions of length 1{', among standardised rows' if saved.scaler else ''}.")
        centers = saved.model.cluster_centers_
    report.print_clusters(sizes, centers, reports[0].columns)
    return report.summarize(reports) | {"sizes": sizes.tolist(), "centers": centers.tolist()}


def _draw_clusters(path: Path, X: FileRows, Z: FileRows, labels: np.ndarray, saved: SavedModel) -> None:
    rows, centers = Z.parts, saved.model.cluster_centers_
    if X.shape[1] <= 2:  # No projection, so the axes can be in the file's units.
        rows, centers = X.parts, saved.centers_in_file_units()
    if saved.model.metric == "cosine":
        centers = None
    write_picture(path, lambda ax: gpukm.plot.clusters(rows, labels, centers, names=X.columns, ax=ax))
