"""Turn files, folders and globs into a list of files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

STANDARD_INPUT = Path("-")
# What lies beside the data in a folder: hidden files, Spark's and Dask's markers, and descriptions.
_NOT_DATA = re.compile(r"[._].*|(readme|licen[cs]e)\b.*|.*\.(md|json)", re.IGNORECASE)


def find_files(given: Iterable[str | os.PathLike[str]]) -> list[Path]:
    files = []
    for path in map(Path, given):
        matches = [] if path.exists() else glob.glob(str(path), recursive=True)
        if "**" in path.parts:  # It matches folders as well as the files in them.
            matches = list(filter(os.path.isfile, matches))
        for match in sorted(map(Path, matches), key=_natural_order) or [path]:
            files += _files_in(match) if match.is_dir() else [match]
    if not files:
        raise ValueError("There are no files to read.")
    return files


def _files_in(folder: Path) -> list[Path]:
    files = []
    for path in sorted(folder.iterdir(), key=_natural_order):
        if not _NOT_DATA.fullmatch(path.name):
            files += _files_in(path) if path.is_dir() else [path]
    if len(suffixes := sorted({path.suffix.lower() for path in files})) > 1:
        raise ValueError(
            f"The folder {folder} holds several kinds of file ({', '.join(suffixes)}). "
            f"Choose with a pattern, such as '{folder}/**/*{files[0].suffix}'."
        )
    return files


def _natural_order(path: Path) -> tuple[str, Path]:
    """Put part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path
