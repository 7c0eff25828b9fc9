"""Which rows share a batch, in an order that follows from the seed, epoch and process."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fusion_jax.data.batching import NO_ROW, Batch, Examples
from fusion_jax.data.buckets import Bucket, make_buckets, round_up

# The most that one dispatch may hold of its batches' numbers.
_DISPATCH_BYTES = 64 * 2**20
_ROOM_MULTIPLE, _MOST_REDEALS = 8, 100


class Dispatch(NamedTuple):
    """Batches of one shape, as (batches, rows) row numbers. Only the first `real` count."""

    rows: np.ndarray
    steps: tuple[int, ...]
    real: int
    # For each column, the `Padded.room` of all these batches. It may be empty.
    room: tuple[int, ...]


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
        batches, room = _shuffled(examples, bucket.rows, batch_size, rng)
        batches = np.split(_filled(batches, batch_size, devices), process[1], axis=1)[process[0]]
        row_bytes = sum(
            column.take(bucket.rows[:1], steps).nbytes
            for column, steps in zip(examples.columns, bucket.steps, strict=True)
        )
        fits = max(1, min(longest, _DISPATCH_BYTES // (row_bytes * batch_size)))
        parts = np.array_split(batches, math.ceil(len(batches) / fits))
        for part in parts:
            spare = ((0, len(parts[0]) - len(part)), (0, 0))
            rows = np.pad(part, spare, constant_values=NO_ROW)
            dispatches.append(Dispatch(rows, bucket.steps, len(part), room))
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
    # Few sizes, so that the validation and test rows share their compiled code.
    batch_size = min(batch_size, 8 ** math.ceil((len(rows) - 1).bit_length() / 3))
    for bucket in make_buckets(examples, rows, batch_size, most_shapes, rounded=True):
        # A search takes its rows in order, and a long one that came last would be left alone.
        by_length = _longest_first(examples, bucket.rows)
        starts = range(0, len(by_length), batch_size)
        batches = [
            _filled(by_length[None, at : at + batch_size], batch_size, devices) for at in starts
        ]
        mean = _places(examples, np.concatenate(batches)).mean(axis=1).max(axis=0)
        room = tuple((batches[0].size * round_up(np.ceil(mean).astype(int))).tolist())
        for (numbers,) in batches:
            own = np.split(numbers, process[1])[process[0]]
            yield numbers, examples.batch(own, bucket.steps, room)


def _shuffled(
    examples: Examples, rows: np.ndarray, batch_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Random batches, and their room.

    Batches that overflow are dealt again, together with as many of the lightest. Should that go on
    failing, there is no room to give.
    """
    batches = _dealt(rng.permutation(rows), batch_size)
    is_sequence = np.array([column.is_sequence for column in examples.columns])
    if not is_sequence.any():
        return batches, ()
    room = _room(examples, rows, batch_size)
    for _ in range(_MOST_REDEALS):
        taken = _places(examples, _filled(batches, batch_size)).sum(axis=1)
        load = (taken / room)[:, is_sequence].max(axis=1)
        if not (overflowing := (load > 1).sum()):
            return batches, room
        order = np.argsort(load, kind="stable")
        mixed = batches != NO_ROW
        mixed[order[overflowing:-overflowing]] = False
        batches[mixed] = rng.permutation(batches[mixed])
    return batches, ()


def _room(examples: Examples, rows: np.ndarray, batch_size: int) -> tuple[int, ...]:
    """For each column, a little more than the average batch needs."""
    balanced = _dealt(_longest_first(examples, rows), batch_size)
    places, size = _places(examples, rows), balanced.shape[1]
    # Each further column is a further way to overflow.
    deviations = max(1, sum(column.is_sequence for column in examples.columns) - 1)
    usual = size * places.mean(axis=0) + deviations * size**0.5 * places.std(axis=0)
    # One very long row can make even the most balanced deal need more.
    needed = np.maximum(usual, _places(examples, balanced).sum(axis=1).max(axis=0))
    fillers = batch_size - size
    return tuple(_ROOM_MULTIPLE * math.ceil(x / _ROOM_MULTIPLE) for x in needed + fillers)


def _places(examples: Examples, rows: np.ndarray) -> np.ndarray:
    """The room that each column's rows take. One that is empty, or only fills, takes a step's."""
    return np.maximum(examples.lengths(rows), 1)


def _longest_first(examples: Examples, rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(-examples.lengths(rows).sum(axis=1), kind="stable")]


def _dealt(rows: np.ndarray, batch_size: int) -> np.ndarray:
    """(batches, rows), dealt like cards, so that their sizes differ by one at most."""
    count = math.ceil(len(rows) / batch_size)
    return np.pad(rows, (0, -len(rows) % count), constant_values=NO_ROW).reshape(-1, count).T


def _filled(batches: np.ndarray, batch_size: int, devices: int = 1) -> np.ndarray:
    """Out to a size that the devices divide."""
    spare = math.ceil(batch_size / devices) * devices - batches.shape[1]
    return np.pad(batches, ((0, 0), (0, spare)), constant_values=NO_ROW)
