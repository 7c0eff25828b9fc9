"""One stage's Orbax checkpoints: `latest_<epoch>` to resume from, and `best_<epoch>` to use.

Orbax commits a checkpoint by renaming it, so each is whole or absent. The best is written before
the latest that refers to it, and old ones go last: a kill at any moment leaves a pair that agree.
With several processes, all of them call each function here, and Orbax has the first one write.
"""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fusion_jax.errors import UserError
from fusion_jax.training import hosts


def save(folder: Path, name: str, epoch: int, tree: Any, facts: dict[str, Any]) -> None:
    """Write arrays and JSON facts, unless they are there: a run repeats itself exactly."""
    if not (folder / f"{name}_{epoch}").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with _plain_path(folder) as plain:
            _orbax().save(plain / f"{name}_{epoch}", jax.device_get(tree), custom_metadata=facts)


def load(folder: Path, name: str, epoch: int) -> tuple[Any, dict[str, Any]]:
    path = folder / f"{name}_{epoch}"
    try:
        with _plain_path(folder) as plain:
            tree = _orbax().load(plain / path.name)
            facts = _orbax().metadata(plain / path.name).custom_metadata
    except Exception as error:
        raise UserError(
            f"Cannot read the checkpoint {path} ({type(error).__name__}): "
            "copy the run folder again, whole."
        ) from error
    return jax.tree.map(_as_array, tree), facts


def epochs(folder: Path, name: str) -> list[int]:
    """The epochs that have a whole checkpoint of this name, in order."""
    found = (re.fullmatch(rf"{name}_(\d+)", path.name) for path in folder.glob("*"))
    return sorted(int(match[1]) for match in found if match)


def keep_only(folder: Path, **kept: int) -> None:
    """Delete all other checkpoints, and any that a kill left half written."""
    hosts.by_leader(_delete_others, folder, {f"{name}_{epoch}" for name, epoch in kept.items()})


def _delete_others(folder: Path, names: set[str]) -> None:
    # Half-deleted ones first, and a latest before the best that it refers to.
    for path in sorted(folder.glob("*"), key=lambda path: path.name, reverse=True):
        if path.name not in names and path.is_dir():
            # Renamed first, so that a half-deleted checkpoint never looks whole.
            shutil.rmtree(path if path.suffix == ".old" else path.rename(f"{path}.old"))


@contextlib.contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """An absolute path with no bracket in it.

    Orbax looks for its own files by a glob. Under a name such as `lr[1]` it finds none, and
    commits a checkpoint that cannot be read.
    """
    folder = folder.resolve()
    if "[" not in str(folder):
        yield folder
        return
    if jax.process_count() > 1:
        raise UserError(f"Several processes cannot save under {folder}: use a path with no [.")
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch) / "checkpoints"
        link.symlink_to(folder, target_is_directory=True)
        yield link


def _as_array(leaf: Any) -> np.ndarray:
    """Orbax returns 0-d arrays as Python numbers."""
    return np.asarray(leaf, {float: np.float32, int: np.int32}.get(type(leaf)))


def _orbax() -> Any:
    # Imported late: it takes half a second.
    from orbax.checkpoint import v1

    return v1
