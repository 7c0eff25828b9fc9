"""Gathering one array a file into a column."""

import collections
import tempfile
from collections.abc import Iterable

import numpy as np

from fusion_jax.data.dataset import Column

# Sequences beyond this many bytes go to a temporary file, which is mapped into memory.
MEMORY_BYTES = 2**28

# The number of axes, and the width.
Form = tuple[int, int]


def describe_form(form: Form) -> str:
    return f"{'vectors' if form[0] == 1 else 'sequences'} of width {form[1]}"


def gather(size: int, rows: Iterable[tuple[int, np.ndarray]]) -> tuple[Column, dict[int, str]]:
    """A column from numbered arrays, and what is wrong with those that differ from most.

    Rows that get no array are absent. If none gets one, the column is one missing entry wide.
    """
    arrays = _hold(rows)
    forms = {row: (array.ndim, array.shape[-1]) for row, array in arrays.items()}
    usual = collections.Counter(forms.values()).most_common(1)[0][0] if forms else (1, 1)
    misfits = {
        row: f"holding {describe_form(form)} (make them {describe_form(usual)}, like the rest)"
        for row, form in forms.items()
        if form != usual
    }
    axes, width = usual
    if axes == 2:
        absent = np.zeros((0, width), np.float32)
        return Column("sequence", [arrays.get(row, absent) for row in range(size)], width), misfits
    vectors = np.empty((size, width), np.float32)
    for row in range(size):
        # Each array is let go once it is copied, so the column is not held twice.
        vectors[row] = arrays.pop(row) if forms.get(row) == usual else np.nan
    return Column("vector", vectors, width), misfits


def _hold(rows: Iterable[tuple[int, np.ndarray]]) -> dict[int, np.ndarray]:
    """The arrays by row. The temporary file has no name, so even a kill leaves nothing behind."""
    arrays: dict[int, np.ndarray] = {}
    spilled: dict[int, tuple[int, tuple[int, ...]]] = {}
    room = MEMORY_BYTES
    with tempfile.SpooledTemporaryFile(max_size=1) as file:
        for row, array in rows:
            room -= array.nbytes
            if room >= 0 or array.ndim == 1 or array.size == 0:
                arrays[row] = array
            else:
                spilled[row] = file.tell(), array.shape
                file.write(array.tobytes())
        if spilled:
            file.flush()
            mapped = np.memmap(file, np.uint8, mode="r")
            for row, (offset, shape) in spilled.items():
                arrays[row] = np.ndarray(shape, np.float32, mapped, offset)
    return arrays
