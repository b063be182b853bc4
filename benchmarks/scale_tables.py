"""`gpukm fit` and `predict` on Parquet and CSV files larger than the memory that they may allocate (Linux).

The cap is RLIMIT_DATA. It counts all that a process allocates, but not the system's file cache.
"""

import argparse
import io
import os
import resource
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import gpukm  # isort: skip  It chooses Arrow's allocator under a cap, so it comes first.
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.measure import Timed, Worker, median_seconds, timed
from benchmarks.options import positive_int
from benchmarks.report import figure, mebibytes, print_header, print_row
from gpukm.cli import main

N_BLOBS = 64
EMBEDDING_WIDTH, SHARD_ROWS, FILES_TO_CAP = 256, 1 << 17, 4
CSV_WIDTH, CSV_BLOCK_ROWS = 16, 1 << 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("-k", type=positive_int, default=N_BLOBS)
    parser.add_argument("--max-iter", type=positive_int, default=300)
    parser.add_argument("--cap", type=positive_int, default=768, help="in MiB")
    parser.add_argument("--csv", type=positive_int, default=1024, help="the CSV file's size in MiB")
    parser.add_argument("--folder", help="where to write the files; the default is the temporary folder")


def _blobs(n_rows: int, width: int, seed: int) -> np.ndarray:
    centers = np.random.default_rng(0).random((N_BLOBS, width), np.float32)
    rng = np.random.default_rng(seed + 1)
    return rng.random((n_rows, width), np.float32) + centers[rng.integers(N_BLOBS, size=n_rows)]


def _write_shards(folder: Path, n_shards: int) -> None:
    """Write the same rows as Parquet shards of one row group each, and as raw floats."""
    (folder / "shards").mkdir()
    with (folder / "rows.float32").open("wb") as raw:
        for number in range(n_shards):
            rows = _blobs(SHARD_ROWS, EMBEDDING_WIDTH, number)
            raw.write(rows)
            offsets = np.arange(0, rows.size + 1, EMBEDDING_WIDTH, np.int32)
            ids = np.arange(SHARD_ROWS) + number * SHARD_ROWS
            table = pa.table({"id": ids, "embedding": pa.ListArray.from_arrays(offsets, rows.ravel())})
            pq.write_table(table, folder / f"shards/part-{number}.parquet", use_dictionary=False)


def _write_csv(path: Path, size: int) -> int:
    n_rows = 0
    with path.open("wb") as file:
        while file.tell() < size:
            rows = _blobs(CSV_BLOCK_ROWS, CSV_WIDTH, n_rows)
            columns = {"id": np.arange(len(rows)) + n_rows} | {f"x{j}": x for j, x in enumerate(rows.T)}
            pyarrow.csv.write_csv(
                pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not n_rows)
            )
            n_rows += len(rows)
    return n_rows


def _decode(folder: Path) -> None:
    for path in folder.glob("shards/*"):
        shard = pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
        for batch in shard.iter_batches(2048, columns=["embedding"], use_threads=False):
            batch["embedding"].flatten().to_numpy()


def _fit_map(folder: Path, k: int, max_iter: int) -> np.ndarray:
    X = np.memmap(folder / "rows.float32", np.float32, "r").reshape(-1, EMBEDDING_WIDTH)
    return gpukm.KMeans(k, max_iter=max_iter, n_init=1, random_state=0).fit(X).labels_


def _write_temporary(size: int) -> None:
    block = b"x" * (1 << 21)
    with TemporaryFile() as file:
        for _ in range(size // len(block)):
            file.write(block)


def _effort(args: argparse.Namespace) -> str:
    return f"-k {args.k} --max-iter {args.max_iter}"


def _command(folder: Path, command: str) -> None:
    with redirect_stdout(io.StringIO()):
        if main([word.format(folder) for word in command.split()]):
            raise RuntimeError(f"gpukm {command} failed")


def _time_under_cap(cap: int, job: Callable[..., object], *arguments: object) -> Timed:
    try:
        np.empty(cap, np.uint8)
    except MemoryError:
        return timed(lambda: job(*arguments))
    raise RuntimeError("this system does not enforce RLIMIT_DATA")


def _measure(args: argparse.Namespace, jobs: dict[str, tuple]) -> list[list[Timed]]:
    """Run each job in a process of its own under the cap: once, and then `repeats` times more."""
    cap, results = args.cap << 20, []
    os.sync()  # Writing the input back to disk would slow the first job.
    print_header("Job", "First run, s", "Later runs, s")
    for name, job in jobs.items():
        with Worker() as worker:
            worker.call(resource.setrlimit, resource.RLIMIT_DATA, (cap, cap))  # Before any import.
            runs = [worker.call(_time_under_cap, cap, *job) for _ in range(1 + args.repeats)]
        print_row(name, figure(runs[0].seconds), figure(median_seconds(runs[1:])))
        results.append(runs)
    return results


def _parquet(args: argparse.Namespace, folder: Path) -> None:
    n_shards = -(-FILES_TO_CAP * (args.cap << 20) // (4 * EMBEDDING_WIDTH * SHARD_ROWS))
    _write_shards(folder, n_shards)
    size = sum(path.stat().st_size for path in folder.glob("shards/*"))
    print(
        f"{n_shards * SHARD_ROWS:,} x {EMBEDDING_WIDTH} float32 in {n_shards} files, {mebibytes(size)} MiB:\n"
    )
    fit = f"fit {{0}}/shards {_effort(args)} --model {{0}}/m.npz --labels {{0}}/fitted.npy"
    predict = "predict {0}/m.npz {0}/shards --keep id --labels {0}/predicted.parquet"
    jobs = {
        "One decoding by PyArrow": (_decode, folder),
        "The fit on a memory map": (_fit_map, folder, args.k, args.max_iter),
        "`gpukm fit`": (_command, folder, fit),
        "`gpukm predict --keep id`": (_command, folder, predict),
        "Writing as many bytes to a temporary file": (_write_temporary, size),
    }
    decoding, mapped, fitting, *_ = _measure(args, jobs)
    ratios = [
        median_seconds(fitting[runs]) / (median_seconds(decoding[runs]) + median_seconds(mapped[runs]))
        for runs in (slice(1), slice(1, None))
    ]
    print_row("`gpukm fit`, over the first two", *(f"{figure(ratio)}x" for ratio in ratios))
    labels = np.load(folder / "fitted.npy"), pq.read_table(folder / "predicted.parquet")["cluster"]
    same = all(np.array_equal(own, mapped[0].result) for own in labels)
    print(f"\nSame labels: {'yes' if same else 'NO'}.")


def _csv(args: argparse.Namespace, folder: Path) -> None:
    n_rows = _write_csv(folder / "t.csv", args.csv << 20)
    size = (folder / "t.csv").stat().st_size
    print(f"{n_rows:,} rows with an id and {CSV_WIDTH} numbers, {mebibytes(size)} MiB of CSV:\n")
    fit = f"fit {{0}}/t.csv {_effort(args)} --standardize --model {{0}}/m.npz --labels {{0}}/fitted.npy"
    predict = "predict {0}/m.npz {0}/t.csv --keep id --labels {0}/predicted.csv"
    jobs = {"`gpukm fit --standardize`": fit, "`gpukm predict --keep id`": predict}
    _measure(args, {name: (_command, folder, command) for name, command in jobs.items()})
    predicted = pyarrow.csv.read_csv(folder / "predicted.csv")["cluster"]
    print(f"\nSame labels: {'yes' if np.array_equal(np.load(folder / 'fitted.npy'), predicted) else 'NO'}.")


PARTS = {"parquet": _parquet, "csv": _csv}


def run(args: argparse.Namespace) -> None:
    print(f"`{_effort(args)}` on {N_BLOBS} blobs, under a cap of {args.cap} MiB.")
    print(f"A first run loads the kernels; imports are not timed. Later runs are a median of {args.repeats}.")
    gpukm.KMeans(N_BLOBS).fit(_blobs(SHARD_ROWS, EMBEDDING_WIDTH, 0))  # Fills the kernel cache.
    for part in args.parts:
        print()
        with TemporaryDirectory(dir=args.folder) as folder:
            PARTS[part](args, Path(folder))
