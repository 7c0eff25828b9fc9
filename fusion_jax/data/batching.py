"""Batches, and the columns from which they are taken."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from fusion_jax.data.dataset import Rows
from fusion_jax.machine import is_one_cpu

NO_ROW = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Padded:
    """One column of a batch. `length` counts a row's steps: 1 for a vector, 0 where absent."""

    values: ArrayLike
    length: ArrayLike
    # The most real steps that a batch has in all, if an empty row counts as one. A model may then
    # leave the padding out.
    room: int | None = dataclasses.field(default=None, metadata={"static": True})


class Batch(NamedTuple):
    """`mask` is false for the rows that only fill the batch's shape."""

    inputs: dict[str, Padded]
    target: Padded | None
    mask: ArrayLike


@dataclasses.dataclass(frozen=True)
class Prepared:
    """A column that gives the model's numbers for any rows, padded to a number of steps."""

    lengths: np.ndarray
    take: Callable[[np.ndarray, int], np.ndarray]
    is_sequence: bool = True


@dataclasses.dataclass(frozen=True)
class Examples:
    inputs: Mapping[str, Prepared]
    target: Prepared | None = None

    @property
    def columns(self) -> list[Prepared]:
        return [*self.inputs.values(), *([self.target] if self.target else [])]

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """The real steps of each column, along a last axis. A row that only fills has none."""
        lengths = np.stack([column.lengths[rows] for column in self.columns], axis=-1)
        return lengths * (rows != NO_ROW)[..., None]

    def batch(self, rows: np.ndarray, steps: tuple[int, ...], room: tuple[int, ...] = ()) -> Batch:
        """The batch whose leading axes are those of `rows`, with each column padded to `steps`."""
        mask = rows != NO_ROW
        filled = np.where(mask, rows, max(rows.max(), 0)).ravel()
        padded, lengths = [], self.lengths(rows)
        for at, (column, length) in enumerate(zip(self.columns, steps, strict=True)):
            values = column.take(filled, length)
            values = values.reshape(rows.shape + values.shape[1:])
            saves = room and is_one_cpu() and room[at] < rows.shape[-1] * length
            padded.append(Padded(values, lengths[..., at], room[at] if saves else None))
        inputs = dict(zip(self.inputs, padded, strict=False))
        return Batch(inputs, padded[-1] if self.target else None, mask)


def pad_sequences(sequences: Rows, rows: np.ndarray, steps: int, fill: np.generic) -> np.ndarray:
    padded = np.full((len(rows), steps, *sequences[rows[0]].shape[1:]), fill)
    for at, row in enumerate(rows):
        sequence = sequences[row][:steps]
        padded[at, : len(sequence)] = sequence
    return padded


def prepare_sentences(sentences: list[np.ndarray], padding: int) -> Prepared:
    lengths = np.array([len(sentence) for sentence in sentences], np.int32)
    return Prepared(lengths, functools.partial(pad_sequences, sentences, fill=np.int32(padding)))
