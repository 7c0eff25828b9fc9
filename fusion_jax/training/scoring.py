"""A model's outputs for rows of a data set."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fusion_jax import photonics
from fusion_jax.data.batching import NO_ROW, Batch, Examples
from fusion_jax.data.dealing import ordered_batches
from fusion_jax.machine import compiled
from fusion_jax.models.hardware import on_random_chip
from fusion_jax.models.memory import rows_that_fit
from fusion_jax.models.model import Model, Variables
from fusion_jax.training import sharding

# Scoring keeps nothing for a gradient, so short rows can go in larger batches.
_SHORT_STEPS, _LARGER_BATCH = 128, 8
# Batches up to this size in all stay on the devices between passes.
_KEPT_BYTES = 256 * 2**20


class Scorer:
    """Rows of a data set, batched for a model, to be run through it any number of times."""

    def __init__(self, model: Model, examples: Examples, rows: np.ndarray) -> None:
        train, inputs = model.config.train, Examples(examples.inputs)
        longest = max(column.lengths[rows].max() for column in inputs.columns)
        is_light = longest <= _SHORT_STEPS and not any(x.backbone for x in model.inputs)
        size = train.batch_size * (_LARGER_BATCH if is_light else 1)
        # Padding can double a row's attention scores.
        size = max(1, min(size, rows_that_fit(model, examples, rows)[0] // 2))
        self._rows = rows
        self._kept: list[tuple[np.ndarray, Batch]] | None = None
        spread = sharding.device_count(), sharding.process()
        self._make_batches = functools.partial(
            ordered_batches, inputs, rows, size, train.length_buckets, *spread
        )

    def map(self, function: Callable[[Batch], Any]) -> list[tuple[np.ndarray, Any]]:
        """The function's result for each batch, beside the batch's row numbers."""
        if self._kept is not None:
            return [(numbers, function(batch)) for numbers, batch in self._kept]
        results, size = [], 0
        kept: list[tuple[np.ndarray, Batch]] = []
        for numbers, batch in self._make_batches():
            size += sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(batch))
            batch = sharding.shard_rows(batch)
            results.append((numbers, jax.block_until_ready(function(batch))))
            kept = [*kept, (numbers, batch)] if size <= _KEPT_BYTES else []
        self._kept = kept or None
        return results

    def outputs(self, forward: Callable[[Batch], jax.Array]) -> np.ndarray:
        """(..., rows, outputs), in the order of the rows, from (..., batch, outputs)."""
        numbers, parts = zip(*self.map(forward), strict=True)
        parts, joined = sharding.fetch(parts), np.concatenate(numbers)
        real = np.flatnonzero(joined != NO_ROW)
        by_number = real[np.argsort(joined[real])]
        order = by_number[np.searchsorted(joined[by_number], self._rows)]
        # Sentences from batches of different shapes differ in their padding.
        widest = max(part.shape[-1] for part in parts)
        return np.concatenate([_widen(part, widest) for part in parts], axis=-2)[..., order, :]

    def ideal_outputs(self, model: Model, variables: Variables) -> np.ndarray:
        return self.outputs(functools.partial(_forward, model, sharding.replicate(variables)))


def _widen(outputs: np.ndarray, width: int) -> np.ndarray:
    """With zeros, which in a sentence are padding."""
    spare = width - outputs.shape[-1]
    return np.pad(outputs, [(0, 0)] * (outputs.ndim - 1) + [(0, spare)]) if spare else outputs


@compiled(0)
def _forward(model: Model, variables: Variables, batch: Batch) -> jax.Array:
    return model.forward(variables, batch.inputs).vector


@functools.partial(jax.jit, static_argnums=0)
def forward_on_chips(
    model: Model, variables: Variables, spec: photonics.ChipSpec, keys: jax.Array, batch: Batch
) -> jax.Array:
    """(chips, batch, outputs) on the chips that `keys` draw, as training sees them."""

    def on_one(key: jax.Array) -> jax.Array:
        chip_key, detector_key = jax.random.split(key)
        correct = model.config.train.chip_corrected
        chip = on_random_chip(model, variables, spec, chip_key, correct=correct)
        return model.forward(variables, batch.inputs, chip=chip, key=detector_key).vector

    return jax.lax.map(on_one, keys)
