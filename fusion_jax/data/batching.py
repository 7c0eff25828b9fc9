"""Batches in a few fixed shapes, in an order that follows from the seed, epoch and process."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike

from fusion_jax.data.dataset import Rows

NO_ROW = -1
# The most that one dispatch may hold of its batches' numbers.
_DISPATCH_BYTES = 64 * 2**20
# Each shape costs a compilation, so it must save this share of the padded steps, or this many.
_WORTHWHILE_SHARE, _WORTHWHILE_STEPS = 0.15, 10_000


class Padded(NamedTuple):
    """One column of a batch. `length` counts a row's steps: 1 for a vector, 0 where absent."""

    values: ArrayLike
    length: ArrayLike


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

    def batch(self, rows: np.ndarray, steps: tuple[int, ...]) -> Batch:
        """The batch whose leading axes are those of `rows`, with each column padded to `steps`."""
        mask = rows != NO_ROW
        filled = np.where(mask, rows, max(rows.max(), 0)).ravel()
        padded = []
        for column, length in zip(self.columns, steps, strict=True):
            values = column.take(filled, length)
            lengths = column.lengths[filled].reshape(rows.shape) * mask
            padded.append(Padded(values.reshape(rows.shape + values.shape[1:]), lengths))
        inputs = dict(zip(self.inputs, padded, strict=False))
        return Batch(inputs, padded[-1] if self.target else None, mask)


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Rows of like length, and the steps to which each of their columns is padded."""

    rows: np.ndarray
    steps: tuple[int, ...]


class Dispatch(NamedTuple):
    """Batches of one shape, as (batches, rows) row numbers. Only the first `real` count."""

    rows: np.ndarray
    steps: tuple[int, ...]
    real: int


def pad_sequences(sequences: Rows, rows: np.ndarray, steps: int, fill: np.generic) -> np.ndarray:
    padded = np.full((len(rows), steps, *sequences[rows[0]].shape[1:]), fill)
    for at, row in enumerate(rows):
        sequence = sequences[row][:steps]
        padded[at, : len(sequence)] = sequence
    return padded


def prepare_sentences(sentences: list[np.ndarray], padding: int) -> Prepared:
    lengths = np.array([len(sentence) for sentence in sentences], np.int32)
    return Prepared(lengths, functools.partial(pad_sequences, sentences, fill=np.int32(padding)))


def make_buckets(
    examples: Examples, rows: np.ndarray, batch_size: int, most: int, *, rounded: bool = False
) -> list[Bucket]:
    """Up to `most` buckets, cut between whole batches where that saves the most padding."""
    lengths = np.stack([column.lengths[rows] for column in examples.columns], axis=1)
    is_sequence = np.array([column.is_sequence for column in examples.columns])
    lengths = (_round_up(lengths) if rounded else np.maximum(lengths, 1)) * is_sequence
    # A bucket is as long as its longest row in each column, so a row goes by its most unusual one.
    # Longest first, so that the one batch that is not full is a cheap one.
    order = np.argsort(-(lengths / np.maximum(lengths.mean(axis=0), 1)).max(axis=1), kind="stable")
    batches = np.maximum.reduceat(lengths[order], np.arange(0, len(rows), batch_size))
    edges = [0, len(batches)]
    while len(edges) <= most:
        spans = list(itertools.pairwise(edges))
        work = sum((end - start) * batches[start:end].max(axis=0).sum() for start, end in spans)
        saving, edge = max(_best_cut(batches, start, end) for start, end in spans)
        if saving <= min(_WORTHWHILE_SHARE * work, _WORTHWHILE_STEPS / batch_size):
            break
        edges = sorted([*edges, edge])
    return [
        Bucket(
            np.sort(rows[order[start * batch_size : end * batch_size]]),
            tuple(batches[start:end].max(axis=0).tolist()),
        )
        for start, end in itertools.pairwise(edges)
    ]


def _round_up(lengths: np.ndarray) -> np.ndarray:
    """To 8, 12, 16, 24, 32, 48, ..., so that other data meets shapes that are compiled already."""
    unit = 2 ** (np.floor(np.log2(np.maximum(lengths, 8))).astype(int) - 1)
    return np.maximum(-(-lengths // unit) * unit, 8)


def _best_cut(batches: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The most padded steps that one cut of these batches saves, and where it is."""
    span = batches[start:end]
    if len(span) < 2:
        return 0, start
    sizes = np.arange(1, len(span) + 1)
    head = np.maximum.accumulate(span).sum(axis=1) * sizes
    tail = (np.maximum.accumulate(span[::-1]).sum(axis=1) * sizes)[::-1]
    savings = head[-1] - head[:-1] - tail[1:]
    return int(savings.max()), start + 1 + int(savings.argmax())


def batch_rows(rows: np.ndarray, batch_size: int, devices: int = 1) -> np.ndarray:
    """`rows` dealt evenly into batches, each filled out to a size that the devices divide."""
    count = math.ceil(len(rows) / batch_size)
    dealt = np.full(count * math.ceil(batch_size / devices) * devices, NO_ROW)
    dealt[: len(rows)] = rows
    return dealt.reshape(-1, count).T


def epoch_dispatches(
    examples: Examples,
    buckets: list[Bucket],
    *,
    seed: int,
    epoch: int,
    batch_size: int,
    steps_per_dispatch: int,
    devices: int = 1,
    process: tuple[int, int] = (0, 1),
) -> list[Dispatch]:
    """One pass over the buckets' rows, shuffled. The device count changes only the filling.

    `process` is (index, count): each process gets its own share of the same batches.
    """
    rng = np.random.default_rng([seed, epoch])
    # With several shapes, short dispatches keep long and short rows mixed through the epoch.
    longest = steps_per_dispatch if len(buckets) == 1 else min(steps_per_dispatch, 8)
    dispatches = []
    for bucket in buckets:
        batches = batch_rows(rng.permutation(bucket.rows), batch_size, devices)
        batches = np.split(batches, process[1], axis=1)[process[0]]
        row_bytes = sum(
            column.take(bucket.rows[:1], steps).nbytes
            for column, steps in zip(examples.columns, bucket.steps, strict=True)
        )
        fits = max(1, min(longest, _DISPATCH_BYTES // (row_bytes * batch_size)))
        parts = np.array_split(batches, math.ceil(len(batches) / fits))
        for part in parts:
            spare = ((0, len(parts[0]) - len(part)), (0, 0))
            dispatches.append(
                Dispatch(np.pad(part, spare, constant_values=NO_ROW), bucket.steps, len(part))
            )
    # All seeds meet the shapes in one order, so that they can train together.
    return [dispatches[at] for at in np.random.default_rng(epoch).permutation(len(dispatches))]


def ordered_batches(
    examples: Examples,
    rows: np.ndarray,
    batch_size: int,
    most_shapes: int,
    devices: int = 1,
    process: tuple[int, int] = (0, 1),
) -> Iterator[tuple[np.ndarray, Batch]]:
    """Every row once, for scoring: each batch's row numbers, and this process's share of it."""
    batch_size = min(batch_size, int(2 ** math.ceil(math.log2(len(rows)))))
    for bucket in make_buckets(examples, rows, batch_size, most_shapes, rounded=True):
        # A search goes on until its batch's last sentence ends, so like lengths go together.
        by_length = bucket.rows[np.argsort(examples.columns[0].lengths[bucket.rows], kind="stable")]
        for start in range(0, len(by_length), batch_size):
            (numbers,) = batch_rows(by_length[start : start + batch_size], batch_size, devices)
            yield numbers, examples.batch(np.split(numbers, process[1])[process[0]], bucket.steps)
