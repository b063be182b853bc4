"""The `gpukm` command."""

import io
import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from gpukm.cli.arguments import build_parser
from gpukm.cli.outputs import STANDARD_OUTPUT
from gpukm.cli.report import warn

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Mistakes and failures end in one line, not a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    # When a program reads standard output, what is meant for people goes to standard error.
    args.stdout, is_for_program = sys.stdout, args.json or args.labels == STANDARD_OUTPUT
    try:
        with (
            _exiting_on_sigterm(),
            warnings.catch_warnings(),
            redirect_stdout(sys.stderr if is_for_program else sys.stdout),
        ):
            warnings.showwarning = lambda message, *_: warn(str(message))
            summary = args.run(args)
        if args.json:
            print(json.dumps(summary))
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        can_resume = args.checkpoint and args.checkpoint.is_file()
        advice = f". The same command resumes from {args.checkpoint}." if can_resume else ""
        print(f"gpukm: interrupted{advice}", file=sys.stderr)
        return 130
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"gpukm: error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unwind as after Ctrl-C, so that a checkpoint is saved and the draft of an output is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or type(error).__name__
