"""What named arrays mean: the convention of docs/own_data.md, turned into a `Dataset`."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from fusion_jax.data.dataset import Column, Dataset
from fusion_jax.errors import UserError, listing, suggest

_MARKS = ("label", "id", "split", "fold", "group")
_LENGTH = "_length"
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "dev", "validation"),
    "test": ("test", "testing"),
}


def from_arrays(
    arrays: Mapping[str, Any],
    source: str = "the data",
    kinds: Mapping[str, str] | None = None,
    only: Set[str] | None = None,
) -> Dataset:
    """A data set from arrays with one row an example.

    `kinds` overrides what an array is taken for. Given `only`, all other arrays are passed over.
    """
    named = _by_plain_name(arrays, source)
    kinds = {plain_name(name): kind for name, kind in (kinds or {}).items()}
    if only is None:
        for name in kinds.keys() - named.keys():
            if kinds[name] != "ignore":
                raise UserError(f"data.kinds: {source} has no {name}: {suggest(name, named)}")
    elif missing := only - named.keys() - {*_MARKS}:
        raise UserError(
            f"{source} has {listing(named)} but no {listing(sorted(missing))}: add that. "
            "Where a modality is absent, fill it with NaN, or with empty text."
        )
    named = {
        name: _as_rows(values, f"{source}: {name}")
        for name, values in named.items()
        if kinds.get(name) != "ignore"
        and (only is None or {name, name.removesuffix(_LENGTH)} & only)
    }
    size = _common_length(named, source)
    marks = {name: named.pop(name) for name in _MARKS if name in named}
    lengths = {name: named.pop(name + _LENGTH) for name in list(named) if name + _LENGTH in named}
    modalities = {
        name: _column(array, lengths.get(name), kinds.get(name), f"{source}: {name}")
        for name, array in named.items()
    }
    if not modalities:
        raise UserError(f"{source} holds no modality: add an array of vectors, sequences or text.")
    words = {
        name: _words(array, f"{source}: {name}") for name, array in marks.items() if name != "label"
    }
    return Dataset(
        source=source,
        ids=words.get("id", np.arange(size).astype(str)),
        modalities=modalities,
        labels=_labels(marks["label"], source) if "label" in marks else None,
        splits=_splits(words["split"], source) if "split" in words else None,
        folds=words.get("fold"),
        groups=words.get("group"),
    )


def plain_name(name: str) -> str:
    """Names match whatever their letter case and the spaces around them."""
    return str(name).strip().lower()


def _by_plain_name(arrays: Mapping[str, Any], source: str) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, values in arrays.items():
        if plain_name(name) in named:
            raise UserError(f"{source} has two arrays named {plain_name(name)}: rename one.")
        named[plain_name(name)] = values
    return named


def _as_rows(values: Any, place: str) -> Any:
    """An array, or a list of (steps, width) arrays where the sequences differ in length."""
    if not hasattr(values, "dtype") or values.dtype == object or not hasattr(values, "astype"):
        if not np.iterable(values) or isinstance(values, str):
            values = np.asarray(values)
        else:
            values = list(values)
            if values and all(np.ndim(row) == 2 for row in values):
                return [np.asarray(row) for row in values]
            if any(isinstance(row, str) for row in values):
                # None and NaN are how Python and pandas write an empty cell.
                values = ["" if row is None or row != row else row for row in values]
            elif len({np.shape(row) for row in values}) > 1:
                raise UserError(f"{place} has rows of different shapes: give each the same width.")
    array = np.asanyarray(values)
    if array.dtype == object and array.ndim and all(isinstance(x, str) for x in array.flat):
        array = array.astype(str)
    if array.ndim == 0:
        raise UserError(
            f"{place} is a single value, not one for each row: remove it, "
            "or set its entry in data.kinds to ignore."
        )
    return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array


def _common_length(named: Mapping[str, Any], source: str) -> int:
    sizes = {name: len(rows) for name, rows in named.items()}
    if len(set(sizes.values())) > 1:
        counts = listing((f"{name} has {size}" for name, size in sizes.items()), most=30)
        raise UserError(f"{source}: the arrays differ in rows ({counts}). Give one row an example.")
    size = next(iter(sizes.values()), 0)
    if size == 0:
        raise UserError(f"{source} holds no rows: save the arrays with one row an example.")
    return size


def _column(rows: Any, lengths: np.ndarray | None, kind: str | None, place: str) -> Column:
    if isinstance(rows, list):
        widths = {row.shape[1] for row in rows}
        if len(widths) > 1:
            raise UserError(f"{place} has sequences of widths {listing(widths)}: make them equal.")
        rows = [_numbers(row, place) for row in rows]
        return _sequences(rows, widths.pop(), lengths, place)
    if kind == "text" or (kind is None and rows.dtype.kind in "UT"):
        return Column("text", _words(rows, place))
    rows = _numbers(rows, place)
    if rows.ndim > 3 or 0 in rows.shape[1:]:
        raise UserError(
            f"{place} has shape {rows.shape}: reshape it to (N, width) vectors "
            "or (N, steps, width) sequences."
        )
    if kind == "vector" or (kind is None and rows.ndim < 3 and lengths is None):
        rows = rows.reshape(len(rows), -1)
        return Column("vector", rows, rows.shape[1])
    rows = rows.reshape(len(rows), *(*rows.shape[1:], 1, 1)[:2])
    return _sequences(rows, rows.shape[2], lengths, place)


def _numbers(array: np.ndarray, place: str) -> np.ndarray:
    if array.dtype.kind == "c":
        raise UserError(f"{place} holds complex numbers: save their magnitudes, or both parts.")
    try:
        with np.errstate(over="ignore"):
            return array.astype(np.float32, copy=False)
    except (ValueError, TypeError) as error:
        raise UserError(f"{place} must hold numbers ({error}): mend that entry.") from None


def _sequences(rows: Any, width: int, lengths: np.ndarray | None, place: str) -> Column:
    if lengths is None:
        return Column("sequence", [_without_padding(row) for row in rows], width)
    lengths = _numbers(np.asarray(lengths), place + _LENGTH).reshape(len(rows), -1)[:, 0]
    steps = np.array([len(row) for row in rows])
    bad = np.flatnonzero(~((lengths >= 0) & (lengths <= steps) & (lengths == lengths.round())))
    if bad.size:
        raise UserError(
            f"{place}{_LENGTH} is {lengths[bad[0]]:g} in row {bad[0]}: "
            f"give a whole number of steps from 0 to {steps[bad[0]]}."
        )
    return Column("sequence", [row[: int(n)] for row, n in zip(rows, lengths, strict=True)], width)


def _without_padding(sequence: np.ndarray) -> np.ndarray:
    """With no lengths given, steps at either end that are all zero or missing are padding."""
    used = np.flatnonzero((np.isfinite(sequence) & (sequence != 0)).any(axis=1))
    return sequence[used[0] : used[-1] + 1] if used.size else sequence[:0]


def _words(array: Any, place: str) -> np.ndarray:
    """One trimmed string a row. A whole number reads the same as an integer or a float."""
    if isinstance(array, list) or array.size != len(array):
        raise UserError(f"{place} must hold one value a row: reshape it to (N,).")
    array = array.reshape(-1)
    if array.dtype.kind == "f":
        return np.array(["" if x != x else str(x).removesuffix(".0") for x in array])
    return np.array([str(word).strip() for word in array.tolist()], dtype=object)


def _labels(labels: Any, source: str) -> np.ndarray:
    if isinstance(labels, list) or labels.dtype.kind not in "UTbiuf":
        raise UserError(f"{source}: label must hold names, numbers or a 0/1 matrix, in every row.")
    labels = labels.reshape(len(labels), -1)
    if labels.dtype.kind in "UT":
        return _words(labels, f"{source}: label")
    return labels[:, 0] if labels.shape[1] == 1 else labels


def _splits(words: np.ndarray, source: str) -> np.ndarray:
    meaning = {word: name for name, spellings in _SPLIT_NAMES.items() for word in spellings}
    for row, word in enumerate(words):
        if word.lower() not in meaning:
            mend = suggest(word.lower(), _SPLIT_NAMES)
            raise UserError(f"{source}: split is {word!r} in row {row}: {mend}")
    return np.array([meaning[word.lower()] for word in words])
