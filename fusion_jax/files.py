"""Where caches go, and writing files so that a reader, or a kill, never meets half of one."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import platformdirs

from fusion_jax.errors import UserError

CACHE_VARIABLE = "FUSION_JAX_CACHE"
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")
# Signed numbers, and ids such as YouTube's -3g5yACwYnA_1, which must still join with their rows.
# With no parenthesis, pipe, quote or space, they can call nothing.
_HARMLESS = re.compile(r"[-+][-+\w.;$\[\]]*")


def cache_folder() -> Path:
    return Path(
        os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("fusion_jax")
    ).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system frees the lock when its process dies, so killed work can resume."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(
            f"Another process is working in {folder}: wait for it, or use another --workdir."
        ) from None
    with lock:
        yield


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """What `write_csv` wrote, without the apostrophes that it added."""
    with path.open(newline="", encoding="utf-8") as file:
        return [{name: _as_given(x) for name, x in row.items()} for row in csv.DictReader(file)]


def _as_given(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_START) else cell


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_START)
    return f"'{cell}" if is_formula and not _HARMLESS.fullmatch(cell) else cell
