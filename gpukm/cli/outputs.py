"""Check where results will go before the work starts, and write them all or none."""

import importlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gpukm.api.atomic import check_writable, replacing
from gpukm.files.paths import STANDARD_INPUT
from gpukm.files.scan import require_arrow

STANDARD_OUTPUT = Path("-")
SUFFIXES = {"labels": (".npy", ".csv", ".parquet"), "plot": (".png", ".svg", ".pdf", ".jpg", ".jpeg")}


def added_columns(args: Namespace) -> list[str]:
    return ["cluster", "distance"] if args.distances else ["cluster"]


class Outputs(ExitStack):
    """Hands out drafts, and puts them in place if its `with` block ends well."""

    def __init__(self, args: Namespace, inputs: Sequence[Path]) -> None:
        super().__init__()
        given = {"labels": None if args.labels == STANDARD_OUTPUT else args.labels}
        given |= {"model": args.model, "plot": args.plot, "checkpoint": args.checkpoint}
        self.paths = {option: path for option, path in given.items() if path is not None}
        claimed: dict[Path, str] = {}
        for option, path in self.paths.items():
            # Descriptor 0 is the file that a shell has put on standard input.
            sources = (os.stat(0 if source == STANDARD_INPUT else source) for source in inputs)
            if path.exists() and any(os.path.samestat(path.stat(), source) for source in sources):
                raise ValueError(f"--{option} {path} would overwrite an input. Give it another name.")
            if option in SUFFIXES and path.suffix.lower() not in SUFFIXES[option]:
                raise ValueError(f"--{option} {path} must end in one of {', '.join(SUFFIXES[option])}.")
            if (other := claimed.setdefault(check_writable(path), option)) != option:
                raise ValueError(f"--{other} and --{option} both name {path}.")
        _check_label_options(args)
        if "plot" in self.paths:
            importlib.import_module("gpukm.plot")  # A missing library shows now, not after a long fit.

    def draft(self, option: str) -> Path:
        return self.enter_context(replacing(self.paths[option]))

    @contextmanager
    def blaming(self, option: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if option not in self.paths:
                raise
            raise OSError(f"Cannot write {self.paths[option]}: {error.strerror or error}") from error

    def write(self, option: str, writer: Callable[[Path], object]) -> None:
        """Have `writer` fill a draft, if the option was given."""
        if option in self.paths:
            with self.blaming(option):
                writer(self.draft(option))


def _check_label_options(args: Namespace) -> None:
    if args.labels and args.labels.suffix.lower() != ".npy":
        require_arrow()  # A missing library shows now, not after a long fit.
    elif args.keep or args.distances:
        option = "--keep" if args.keep else "--distances"
        raise ValueError(f"{option} needs --labels with a .csv or .parquet file, or with -.")
    names = [name.lower() for name in [*args.keep, *added_columns(args)]]
    if len(set(names)) < len(names):
        taken = " or ".join(map(repr, added_columns(args)))
        raise ValueError(f"--keep names a column twice, or names {taken}, which the output has already.")
    if args.json and args.labels == STANDARD_OUTPUT:
        raise ValueError("--json and --labels - both need standard output. Write the labels to a file.")


def write_picture(path: Path, draw: Callable[[Any], object], grid: int = 1) -> None:
    """Call `draw` with a square grid of Axes. A bare Figure needs no display."""
    from matplotlib.figure import Figure

    figure = Figure((9, 6.5), layout="constrained")
    draw(figure.subplots(grid, grid))
    figure.savefig(path, dpi=130)
