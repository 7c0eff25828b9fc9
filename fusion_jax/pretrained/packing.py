"""Running frozen layers over windows of uneven length, with little padding and few shapes.

Windows are sorted by length, and short ones share a row of the batch. A bias on the attention
keeps each to itself. All the layers share one compiled function.
"""

import bisect
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax import cpu
from fusion_jax.config.types import Precision
from fusion_jax.layers import Encoded
from fusion_jax.machine import is_one_cpu
from fusion_jax.noise import Noise
from fusion_jax.pretrained.architecture import Architecture, Weights
from fusion_jax.pretrained.convolution import padded_length
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.substrates.interface import matmul
from fusion_jax.threads import map_ahead

# The steps in a batch on a CPU, whose caches they should fit, and on an accelerator.
_CPU_STEPS, _ACCELERATOR_STEPS = 2048, 8192
# Windows are sorted within pools of this many batches, which bounds the memory.
_POOL = 16
# With two batches under way, the device does not wait while the next is decoded and packed.
_AT_ONCE = 2


class _Placed(NamedTuple):
    """A window, and where it lies in a batch."""

    key: Any
    steps: np.ndarray
    row: int
    start: int


def run_layers(
    architecture: Architecture,
    weights: Sequence[Weights],
    windows: Iterable[tuple[Any, np.ndarray]],
    layers: Sequence[int],
    precision: Precision,
) -> Iterator[tuple[Any, np.ndarray]]:
    """Take each window's [T, D] state 0 through the layers.

    Args:
      architecture: The network's.
      weights: Those of its layers, from the first to the highest that is read.
      windows: A key for each window, and its state 0.
      layers: The states to read.
      precision: That of the matrix products.

    Returns:
      Each key with its [T, layers × D] states, in any order.
    """
    if not weights:
        yield from windows
        return

    def run(batch: tuple[list[_Placed], int]) -> list[tuple[Any, np.ndarray]]:
        placed, length = batch
        steps, segments = _filled(placed, length)
        x = Encoded(jnp.asarray(steps), jnp.asarray(segments > 0))
        states = {0: x.steps}
        for number, layer in enumerate(weights, 1):
            x = _layer(architecture, precision, layer, x, segments)
            if number in layers:
                states[number] = x.steps
        read, results = [np.asarray(states[number]) for number in layers], []
        for key, window, row, start in placed:
            # A convolutional layer changes the number of steps.
            span = slice(None) if len(window) == length else slice(start, start + len(window))
            results.append((key, np.concatenate([state[row, span] for state in read], axis=-1)))
        return results

    for results in map_ahead(run, _batches(windows, architecture.window), _AT_ONCE, _AT_ONCE):
        yield from results


@functools.partial(jax.jit, static_argnums=(0, 1))
def _layer(
    architecture: Architecture,
    precision: Precision,
    weights: Weights,
    x: Encoded,
    segments: jax.Array,
) -> Encoded:
    apart = jnp.where(segments[:, None, :, None] == segments[:, None, None, :], 0.0, -1e30)
    with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
        multiply = cpu.matmul if is_one_cpu() else matmul
        substrate = BoundSubstrate({}, {}, precision=precision, multiply=multiply)
        return architecture.layer(weights, x, substrate, Noise(), apart)


def _batches(
    windows: Iterable[tuple[Any, np.ndarray]], longest: int
) -> Iterator[tuple[list[_Placed], int]]:
    """The windows of each batch, and the length of its rows."""
    size = _CPU_STEPS if jax.default_backend() == "cpu" else _ACCELERATOR_STEPS
    pool: list[tuple[Any, np.ndarray]] = []
    held = 0
    for window in windows:
        bisect.insort(pool, window, key=_length)
        held += _length(window)
        if held >= _POOL * size:
            # What would not fill a batch waits for the next pool.
            while held >= size:
                placed, length = _take(pool, size, longest)
                held -= sum(len(x.steps) for x in placed)
                yield placed, length
    while pool:
        yield _take(pool, size, longest)


def _take(pool: list[tuple[Any, np.ndarray]], size: int, longest: int) -> tuple[list[_Placed], int]:
    """Fill each row of one batch with the longest windows of a sorted pool that still fit."""
    most = _length(pool[-1])
    length, placed = min(padded_length(most, 8 if most > 128 else 1), longest), []
    for row in range(2 ** round(np.log2(max(size / length, 1)))):
        start = 0
        while fitting := bisect.bisect_right(pool, length - start, key=_length):
            key, steps = pool.pop(fitting - 1)
            placed.append(_Placed(key, steps, row, start))
            start += len(steps)
    return placed, length


def _filled(placed: Sequence[_Placed], length: int) -> tuple[np.ndarray, np.ndarray]:
    """The [B, T, D] steps, and the [B, T] number of each one's window, which is 0 on padding."""
    rows, first = 2 ** placed[-1].row.bit_length(), placed[0].steps
    steps = np.zeros((rows, length, first.shape[1]), first.dtype)
    segments = np.zeros((rows, length), np.int32)
    for number, (_, window, row, start) in enumerate(placed, 1):
        steps[row, start : start + len(window)] = window
        segments[row, start : start + len(window)] = number
    return steps, segments


def _length(window: tuple[Any, np.ndarray]) -> int:
    return len(window[1])
