"""The `gpukm` command."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from gpukm.cli.arguments import build_parser
from gpukm.cli.report import warn

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Mistakes and failures end in one line, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: warn(str(message))
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ImportError, KeyboardInterrupt, MemoryError, OSError, RuntimeError, ValueError) as error:
        # DuckDB turns Ctrl-C into an error of its own.
        if isinstance(error, KeyboardInterrupt) or str(error) == "Query interrupted":
            print("gpukm: interrupted", file=sys.stderr)
            return 130
        print(f"gpukm: error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__
