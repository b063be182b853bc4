"""Choosing k on a million rows beside scikit-learn's loop, drawing ten million, and the command line."""

import argparse
import io
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.measure import Timed, alternate, median_seconds, timed, workers
from benchmarks.options import add_libraries, positive_int
from benchmarks.report import figure, print_header, print_row

KS = range(2, 13)
SILHOUETTE_ROWS = 2000
GROUPS = 8
COMMANDS = [
    "--version",
    "fit {0}/t.csv -k 8 --standardize --exclude id --model {0}/m.npz --labels {0}/out.csv",
    "fit {0}/t.parquet -k 8 --standardize --exclude id --labels {0}/out.parquet",
    "predict {0}/m.npz {0}/t.csv --labels {0}/out.csv",
    "sweep {0}/t.csv -k 2:12 --standardize --exclude id",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, list(SWEEPS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=positive_int, default=1_000_000, help="for the sweep")
    parser.add_argument("--points", type=positive_int, default=10_000_000, help="for the picture")
    parser.add_argument("--lines", type=positive_int, default=3_000_000, help="for the commands")


@cache
def _groups(rows: int, columns: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows around k centres, their labels and the centres."""
    rng = np.random.default_rng(0)
    centers, labels = rng.uniform(-4, 4, (k, columns)).astype(np.float32), rng.integers(k, size=rows)
    return centers[labels] + rng.standard_normal((rows, columns), np.float32), labels, centers


def _gpukm_sweep(X: np.ndarray, seed: int) -> np.ndarray:
    import gpukm

    return gpukm.sweep(X, KS, silhouette_rows=SILHOUETTE_ROWS, random_state=seed, device="cpu").silhouette


def _sklearn_sweep(X: np.ndarray, seed: int) -> np.ndarray:
    from sklearn import metrics
    from sklearn.cluster import KMeans

    silhouettes = []
    for k in KS:
        labels = KMeans(k, random_state=seed).fit(X).labels_
        metrics.calinski_harabasz_score(X, labels)
        metrics.davies_bouldin_score(X, labels)
        silhouettes.append(
            metrics.silhouette_score(X, labels, sample_size=SILHOUETTE_ROWS, random_state=seed)
        )
    return np.array(silhouettes)


SWEEPS = {"gpukm": _gpukm_sweep, "scikit-learn": _sklearn_sweep}


def _time_sweep(library: str, rows: int, seed: int) -> Timed:
    return timed(partial(SWEEPS[library], _groups(rows, 16, GROUPS)[0], seed))


def _compare_sweeps(args: argparse.Namespace) -> None:
    print(
        f"k from {KS[0]} to {KS[-1]} with all four scores, on {args.rows:,} x 16 float32 rows in {GROUPS} "
        f"groups, after a warm-up, median of {args.repeats}:\n"
    )
    with workers(args.libraries) as pool:
        for library, worker in pool.items():
            worker.call(_time_sweep, library, min(args.rows, 100_000), 0)
        runs = {name: partial(worker.call, _time_sweep, name, args.rows) for name, worker in pool.items()}
        results = alternate(runs, args.repeats)
    fastest = min(map(median_seconds, results.values()))
    print_header("Library", "Seconds", "Ratio to the fastest", "k with the best silhouette")
    for library, times in results.items():
        seconds = median_seconds(times)
        print_row(library, figure(seconds), figure(seconds / fastest), KS[times[0].result.argmax()])


def _draw(X: np.ndarray, labels: np.ndarray, centers: np.ndarray) -> None:
    from matplotlib.figure import Figure

    from gpukm import plot

    picture = Figure(layout="constrained")
    plot.clusters(X, labels, centers, ax=picture.subplots())
    picture.savefig(io.BytesIO(), format="png")


def _time_pictures(args: argparse.Namespace) -> None:
    print(f"`plot.clusters` of {args.points:,} points, saved as PNG, median of {args.repeats}:\n")
    print_header("Columns", "k", "Seconds")
    _draw(*_groups(100, 2, 2))
    for columns, k in [(2, 10), (2, 100), (8, 100)]:
        draw = partial(_draw, *_groups.__wrapped__(args.points, columns, k))
        print_row(columns, k, figure(median_seconds([timed(draw) for _ in range(args.repeats)])))


def _write_tables(folder: Path, lines: int) -> None:
    import pandas as pd

    table = pd.DataFrame(_groups(lines, 4, GROUPS)[0], columns=list("abcd")).reset_index(names="id")
    table["shop"] = "shop " + (table["id"] % 99).astype(str)
    table.to_csv(folder / "t.csv", index=False)
    table.to_parquet(folder / "t.parquet")


def _time_commands(args: argparse.Namespace) -> None:
    print(
        f"Whole processes on {args.lines:,} rows with an id, four numbers and a text, "
        f"with a filled kernel cache, median of {args.repeats}:\n"
    )
    print_header("Command", "Seconds")
    with TemporaryDirectory() as folder:
        _write_tables(Path(folder), args.lines)

        def call(command: str) -> None:
            words = [word.format(folder) for word in command.split()]
            subprocess.run([sys.executable, "-m", "gpukm", *words], check=True, stdout=subprocess.DEVNULL)

        call(COMMANDS[1])
        for command in COMMANDS:
            seconds = median_seconds([timed(partial(call, command)) for _ in range(args.repeats)])
            print_row(f"`gpukm {command.replace('{0}/', '')}`", figure(seconds))


PARTS = {"sweep": _compare_sweeps, "plot": _time_pictures, "commands": _time_commands}


def run(args: argparse.Namespace) -> None:
    for part in args.parts:
        PARTS[part](args)
        print()
