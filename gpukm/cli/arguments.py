"""The commands and their options."""

import codecs
import csv
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Sequence
from pathlib import Path

from gpukm import __version__
from gpukm.cli import commands
from gpukm.files.options import CHOICES, WHITESPACE


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="gpukm", description="Exact k-means on tables and arrays in files.")
    parser.add_argument("--version", action="version", version=f"gpukm {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def command(run: Callable[..., object]) -> ArgumentParser:
        subparser = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run, labels=None, model=None, checkpoint=None, plot=None, keep=[])
        subparser.set_defaults(init="k-means++", distances=False, json=False)
        return subparser

    fit = command(commands.fit)
    fit.add_argument("-k", type=_at_least(1), required=True, help="number of clusters")
    fit.add_argument("--model", type=Path, metavar="OUT", help="save the model as .npz")
    fit.add_argument("--checkpoint", type=Path, metavar="FILE", help="save progress here, and resume from it")
    fit.add_argument(
        "--init",
        type=_start,
        metavar="START",
        help="k-means++ (default), random, or a saved model or table with k centres",
    )
    add = fit.add_argument_group("limits on the clusters' sizes").add_argument
    add("--size-min", type=_at_least(0), metavar="N", help="fewest rows in a cluster")
    add("--size-max", type=_at_least(1), metavar="N", help="most rows in a cluster")
    add("--balanced", action="store_true", help="make the sizes equal to within one")
    _add_labelling(fit)
    _add_fitting(fit)
    _add_reading(fit)

    predict = command(commands.predict)
    predict.add_argument("saved", type=Path, metavar="MODEL", help="a model from `gpukm fit --model`")
    _add_labelling(predict)
    _add_device(predict)
    _add_reading(predict)

    sweep = command(commands.sweep)
    sweep.add_argument(
        "-k",
        type=_cluster_counts,
        default="2:12",
        help="FIRST:LAST[:STEP], or a list such as 4,8,16 (default 2:12)",
    )
    sweep.add_argument("--plot", type=Path, metavar="OUT", help="draw the scores as .png, .svg or .pdf")
    _add_fitting(sweep)
    _add_reading(sweep)

    demo = command(commands.demo)
    demo.add_argument("--rows", type=_at_least(1000), default=2_000_000, help="default 2,000,000")
    _add_device(demo)

    command(commands.info)
    return parser


def _add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", type=_devices, default="auto", help="auto (default), cpu, cuda, cuda:N or cuda:0,cuda:1"
    )


def _add_labelling(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--labels",
        type=Path,
        metavar="OUT",
        help="each row's cluster, as .npy, .csv or .parquet; - is standard output",
    )
    add("--distances", action="store_true", help="add each row's distance to its centre")
    add("--keep", type=_names, action="extend", metavar="A,B", help="copy these columns beside the labels")
    add("--plot", type=Path, metavar="OUT", help="draw the clusters as .png, .svg or .pdf")


def _add_fitting(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--standardize", action="store_true", help="give every column the same spread first")
    add("--metric", choices=["euclidean", "cosine"], default="euclidean")
    add("--seed", type=_at_least(0), default=0, help="for the random start (default 0)")
    add("--n-init", type=_at_least(1), default=1, metavar="N", help="keep the best of N starts (default 1)")
    add("--max-iter", type=_at_least(1), default=300, metavar="N", help="most iterations (default 300)")
    add("--refine", type=_effort, default="auto", metavar="N", help="effort spent on the start; 0 is none")
    add("--progress", action=BooleanOptionalAction, default=sys.stderr.isatty(), help="on in a terminal")
    _add_device(parser)


def _add_reading(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", type=Path, nargs="+", metavar="FILE", help="a file, folder or glob; - is standard input"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("rows and columns").add_argument
    add(
        "--columns",
        type=_names,
        action="extend",
        metavar="A,B",
        help="use these (default: all that hold numbers, but for ids and codes)",
    )
    add("--exclude", type=_names, action="extend", default=[], metavar="A,B", help="leave these out")
    add("--use-ids", action="store_true", help="use ids and codes like any other numbers")
    add("--totals", choices=CHOICES["totals"], help="which row holds totals (default: find out)")
    add("--skip-bad-rows", action="store_true", help="give the label -1 to a row that lacks a number")
    add = parser.add_argument_group("layout of text, where it is not found correctly").add_argument
    add("--separator", type=_separator, metavar="CHAR", help="one character, 'tab' or 'whitespace'")
    add("--decimal", choices=CHOICES["decimal"], metavar="MARK", help="'.' or ','")
    add("--thousands", choices=CHOICES["thousands"], metavar="MARK", help="comma, point, space or apostrophe")
    add("--skip", type=_at_least(0), metavar="N", help="lines above the table")
    add("--header", action=BooleanOptionalAction, help="whether the table starts with column names")
    add("--encoding", type=_encoding, default="utf-8", help="default utf-8")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"expected a whole number of at least {least}, got {text!r}")
        return int(text)

    return parse


def _effort(text: str) -> int | str:
    return text if text == "auto" else _at_least(0)(text)


def _start(text: str) -> str | Path:
    if text in ("k-means++", "random"):
        return text
    if not Path(text).is_file():
        raise ArgumentTypeError(f"expected k-means++, random or a file, got {text!r}")
    return Path(text)


def _cluster_counts(text: str) -> Sequence[int]:
    if ":" not in text:
        return [_at_least(1)(part.strip()) for part in text.split(",")]
    first, last, *step = map(_at_least(1), text.split(":"))
    if first > last or len(step) > 1:
        raise ArgumentTypeError(f"expected a rising range such as 2:12 or 10:100:10, got {text!r}")
    return range(first, last + 1, *step)


def _names(text: str) -> list[str]:
    """A name that holds a comma goes in double quotes, as in a CSV file."""
    names = [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
    if not any(names):
        raise ArgumentTypeError("expected column names, separated by commas")
    return [name for name in names if name]


def _devices(text: str) -> str | list[str]:
    return text.split(",") if "," in text else text


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if text != WHITESPACE and (len(text) != 1 or text in '"\r\n'):
        raise ArgumentTypeError(f"expected one character, 'tab' or 'whitespace', got {text!r}")
    return text


def _encoding(text: str) -> str:
    try:
        "".encode(text)  # also refuses codecs that are not for text
        return codecs.lookup(text).name
    except LookupError:
        raise ArgumentTypeError(f"unknown encoding {text!r}") from None
