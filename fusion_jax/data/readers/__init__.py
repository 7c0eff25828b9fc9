"""Every source of data, behind one call."""

import os
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import Any

from fusion_jax.config import DataConfig
from fusion_jax.data import corpora
from fusion_jax.data.arrays import from_arrays
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.readers.npz import read_npz
from fusion_jax.data.readers.sarcasm import generate_sarcasm
from fusion_jax.errors import UserError, suggest

Source = str | os.PathLike | Mapping[str, Any] | Dataset


def read(source: Source, config: DataConfig, only: Set[str] | None = None) -> Dataset:
    """The data set in a file, or in a dict of arrays. `only` names the arrays that matter."""
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return from_arrays(source, kinds=config.kinds, only=only)
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file {path}: check the path.")
    return from_arrays(read_npz(path), str(path), config.kinds, only)


def read_configured(config: DataConfig) -> Dataset:
    """The data set that a config names."""
    if config.reader not in READERS:
        raise UserError(f"data.reader is {config.reader!r}: {suggest(config.reader, READERS)}")
    return READERS[config.reader](config)


def _read_file(config: DataConfig) -> Dataset:
    if not config.path:
        raise UserError("data.path is not set: add --config.data.path=FILE.npz.")
    return read(config.path, config)


READERS: dict[str, Callable[[DataConfig], Dataset]] = {
    "file": _read_file,
    "sarcasm": generate_sarcasm,
    "multi30k": corpora.read_multi30k,
}
