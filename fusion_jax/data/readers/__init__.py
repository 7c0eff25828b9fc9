"""Every source of data, behind one call."""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Protocol

from fusion_jax.config import DataConfig
from fusion_jax.data import corpora, media
from fusion_jax.data.arrays import from_fields
from fusion_jax.data.dataset import Dataset, FittedModality
from fusion_jax.data.readers import files, folders, iemocap, meld, pickles, ravdess, records, tfds
from fusion_jax.data.readers.padding import with_padding_last
from fusion_jax.data.readers.recordings import read_recordings
from fusion_jax.data.readers.request import Request
from fusion_jax.data.readers.sarcasm import generate_sarcasm
from fusion_jax.data.suffixes import SUFFIXES
from fusion_jax.data.tables.fields import Fields
from fusion_jax.data.tables.schema import is_translation
from fusion_jax.errors import UserError, suggest

_CORPORA = ("multi30k", "how2", "parallel")


class Frame(Protocol):
    """A pandas or Polars data frame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


Source = str | os.PathLike | Mapping[str, Any] | Frame | Dataset


def read(
    source: Source,
    config: DataConfig,
    like: Mapping[str, FittedModality] | None = None,
    labelled: bool = True,
    raw: Collection[str] = (),
) -> Dataset:
    """The data set in a file, a folder, a dict of arrays or a data frame. See docs/datasets.md.

    Args:
        source: A path, or the data itself.
        config: Which columns to use, and as what.
        like: A trained run's featurisers. Only their modalities are read, each as in training.
        labelled: If false, labels and splits are passed over, and empty rows keep their places.
        raw: Names or globs of the modalities whose recordings, pictures or videos stay undecoded.
            The others get the built-in features. With `like`, each is as the run took it.

    Returns:
        One row for each example, in the order of the source.
    """
    dataset = _read_source(source, Request(config, like, labelled))
    return media.with_features(dataset, config, like, raw)


def read_configured(config: DataConfig, raw: Collection[str] = ()) -> Dataset:
    """The data set that a config names. `raw` is as for `read`."""
    if config.reader not in READERS:
        raise UserError(f"data.reader is {config.reader!r}: {suggest(config.reader, READERS)}")
    return media.with_features(READERS[config.reader](config), config, raw=raw)


def is_sentence_file(source: Source) -> bool:
    """Whether a translation run should take this for one sentence a line, and not for a table."""
    if not isinstance(source, str | os.PathLike):
        return False
    path = Path(source).expanduser()
    is_data = files.is_data_file(path) and files.named_suffix(path) != ".txt"
    return path.is_file() and not is_data and path.suffix.lower() not in SUFFIXES


def _read_source(source: Source, request: Request) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if not isinstance(source, str | os.PathLike):
        return _dataset(_memory_fields(source), request)
    path = Path(source).expanduser()
    if not path.exists():
        raise UserError(f"There is no file {path}: check the path.")
    return _read_folder(path, request) if path.is_dir() else _read_file(path, request)


def _dataset(fields: Fields, request: Request) -> Dataset:
    config, like, labelled = request
    fields.values = with_padding_last(fields.values)
    config = pickles.with_default_label(config, fields)
    return from_fields(fields, config, like, labelled)


def _memory_fields(source: Any) -> Fields:
    if isinstance(source, Mapping):
        return Fields("the data", source)
    if hasattr(source, "columns"):
        return records.frame_fields(source)
    raise UserError(
        f"The data is a {type(source).__name__}: give a path, a dict of arrays or a data frame."
    )


def _read_file(path: Path, request: Request) -> Dataset:
    if path.suffix.lower() in SUFFIXES and not files.is_data_file(path):
        return _read_media(path, request)
    if dataset := _read_meld(path, request):
        return dataset
    fields = files.file_fields(path, request)
    if request.like is None and "split" not in fields.values:
        fields.remarks += folders.remarks_on_other_splits(path)
    return _dataset(fields, request)


def _read_folder(folder: Path, request: Request) -> Dataset:
    config, like, labelled = request
    config = dataclasses.replace(config, path=str(folder))
    translates = config.reader in _CORPORA or is_translation(config)
    if config.reader == "multi30k" and corpora.is_multi30k(folder):
        return corpora.read_multi30k(config)
    if config.reader == "how2" and corpora.is_how2(folder):
        return corpora.read_how2(config)
    if translates and corpora.is_parallel(folder, config.corpus):
        return corpora.read_parallel(config, like)
    if ravdess.is_ravdess(folder) and ravdess.offers(folder, like or ()):
        wanted = config.modalities if like is None else tuple(like)
        return ravdess.read_ravdess(folder, dataclasses.replace(config, modalities=wanted), like)
    if iemocap.is_iemocap(folder):
        return _dataset(iemocap.iemocap_fields(folder, config), request)
    if not translates and (dataset := _read_meld(folder, request)):
        return dataset
    if prepared := tfds.find_prepared(folder):
        return _dataset(tfds.tfds_fields(prepared, config), request)
    if not labelled:
        fields = folders.unlabelled_fields(folder, request, translates)
        return _dataset(fields, request) if fields else _read_media(folder, request)
    if fields := folders.split_file_fields(folder, request, translates):
        return _dataset(fields, request)
    if translates:
        # This says which files the folder lacks.
        return corpora.read_parallel(config, like)
    return _read_classes(folder, request)


def _read_meld(path: Path, request: Request) -> Dataset | None:
    if not (tables := meld.find_tables(path, request)):
        return None
    request = request._replace(config=meld.with_default_label(request.config))
    fields = meld.meld_fields(path, tables, request)
    return _dataset(fields, request) if fields else None


def _read_classes(folder: Path, request: Request) -> Dataset:
    fields, medium = folders.class_fields(folder)
    if request.like is None and len(set(fields.values["label"])) < 2:
        raise folders.no_labels(folder)
    if request.like is None or medium == folders.TEXT or {*request.like} == {medium}:
        return _dataset(fields, request)
    # A run that was trained on a table has its own names for its modalities.
    return folders.with_classes(read_recordings(folder, request.config, request.like), fields)


def _read_media(path: Path, request: Request) -> Dataset:
    if request.like is None or request.labelled:
        raise folders.no_labels(path)
    return read_recordings(path, request.config, request.like)


def _read_path(config: DataConfig) -> Dataset:
    if not config.path:
        raise UserError("data.path is not set: add --config.data.path=PATH.")
    return _read_source(config.path, Request(config))


READERS: dict[str, Callable[[DataConfig], Dataset]] = {
    "file": _read_path,
    "sarcasm": generate_sarcasm,
    "multi30k": corpora.read_multi30k,
    "how2": corpora.read_how2,
    # The user's own parallel text may be a table as well as a folder.
    "parallel": _read_path,
}
