"""Running a model over rows of a data set, and scoring it on the validation rows."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from fusion_jax import photonics
from fusion_jax.data.batching import NO_ROW, Batch, Examples
from fusion_jax.data.sampler import ordered_batches
from fusion_jax.fusion.late import late_fusion
from fusion_jax.machine import is_one_cpu
from fusion_jax.models.batch_limits import batch_limit
from fusion_jax.models.model import Model, Variables
from fusion_jax.models.network import FUSED_HEAD, HEAD_WEIGHTS, Heads, Representation
from fusion_jax.models.training_chip import draw_training_chip, training_chip
from fusion_jax.tasks.base import Metrics
from fusion_jax.threads import cores, map_ahead
from fusion_jax.training import distributed
from fusion_jax.training.head_weights import fit_head_weights
from fusion_jax.training.prepared import PreparedData

# Scoring keeps nothing for a gradient, so short rows can go in larger batches.
_SHORT_STEPS, _LARGER_BATCH = 128, 8
# Batches up to this size in all stay on the devices between passes.
_KEPT_BYTES = 256 * 2**20
_VALIDATION_CHIPS, _MOST_SEARCHES = 8, 8
# A few head weights need no more of a large validation split than this many outputs, or rows.
_FITTED_OUTPUTS, _LEAST_FITTED_ROWS = 2**15, 256


class Scorer:
    """Rows of a data set, batched for a model, to be run through it any number of times.

    `most_rows` bounds a batch, for work that costs too much to be spent on padding.
    """

    def __init__(
        self, model: Model, examples: Examples, rows: np.ndarray, most_rows: int | None = None
    ) -> None:
        train, inputs = model.config.train, Examples(examples.inputs)
        longest = max(column.lengths[rows].max() for column in inputs.columns)
        is_light = longest <= _SHORT_STEPS and not any(x.backbone for x in model.inputs)
        # A search goes on until the last sentence of its batch ends.
        is_light &= not model.task.is_generative
        size = min(
            train.batch_size * (_LARGER_BATCH if is_light else 1), most_rows or 8 * len(rows)
        )
        # A search's steps are too small to share among a CPU's cores, so its batches are shared.
        threads = min(cores(), _MOST_SEARCHES) if model.task.is_generative and is_one_cpu() else 1
        # Padding can double a row's attention logits.
        fitting = max(1, batch_limit(model, examples, rows, 2 * size * threads).rows // 2)
        size = min(size, fitting)
        self._rows, self._threads = rows, min(threads, fitting // size)
        self._kept: list[tuple[np.ndarray, Batch]] | None = None
        spread = distributed.device_count(), distributed.process()
        self._make_batches = functools.partial(
            ordered_batches, inputs, rows, size, train.length_buckets, *spread
        )

    def map(
        self, function: Callable[[Batch], Any], in_any_order: bool = False
    ) -> list[tuple[np.ndarray, Any]]:
        """The function's result for each batch, beside the batch's row numbers.

        `in_any_order` lets several threads call the function at once. The results stay in order.
        """

        def run(item: tuple[np.ndarray, Batch]) -> tuple[np.ndarray, Any]:
            return item[0], jax.block_until_ready(function(item[1]))

        if in_any_order and self._threads > 1:
            return [*map_ahead(run, self._batches(), self._threads, 2 * self._threads)]
        return [*map(run, self._batches())]

    def outputs(self, forward: Callable[[Batch], Any], in_any_order: bool = False) -> Any:
        """A function's [..., B, width] arrays for each batch, joined in the order of the rows."""
        numbers, parts = zip(*self.map(forward, in_any_order), strict=True)
        joined = np.concatenate(numbers)
        real = np.flatnonzero(joined != NO_ROW)
        by_number = real[np.argsort(joined[real])]
        order = by_number[np.searchsorted(joined[by_number], self._rows)]

        def join(*arrays: np.ndarray) -> np.ndarray:
            # Sentences from batches of different shapes differ in their padding.
            widest = max(array.shape[-1] for array in arrays)
            return np.concatenate([_widen(x, widest) for x in arrays], axis=-2)[..., order, :]

        return jax.tree.map(join, *distributed.fetch(parts))

    def representation(self, model: Model, variables: Variables) -> Representation:
        """The model's [rows, D] latents and fused vectors."""
        return self.outputs(functools.partial(_represent, model, distributed.replicate(variables)))

    def ideal_outputs(self, model: Model, variables: Variables) -> np.ndarray:
        """The model's [rows, outputs] results, with ideal devices."""
        variables = distributed.replicate(variables)
        return self.outputs(lambda batch: _forward(model, variables, batch)[0], in_any_order=True)

    def _batches(self) -> Iterator[tuple[np.ndarray, Batch]]:
        """The batches on the devices, where they stay if they are small."""
        if self._kept is not None:
            yield from self._kept
            return
        size, kept = 0, list[tuple[np.ndarray, Batch]]()
        for numbers, batch in self._make_batches():
            size += sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(batch))
            item = numbers, distributed.shard_rows(batch)
            kept = [*kept, item] if size <= _KEPT_BYTES else []
            yield item
        self._kept = kept or None


def _widen(outputs: np.ndarray, width: int) -> np.ndarray:
    """The outputs, widened with zeros, which in a sentence are padding."""
    spare = width - outputs.shape[-1]
    return np.pad(outputs, [(0, 0)] * (outputs.ndim - 1) + [(0, spare)]) if spare else outputs


class Validator:
    """Fits a model's head weights on the validation rows and scores it there, after each epoch."""

    def __init__(self, model: Model, prepared: PreparedData) -> None:
        # A wide search at every epoch would cost more than it changes the choice.
        self._model, rows = model.with_beam(1), prepared.splits.valid
        self._scorer = Scorer(self._model, prepared.examples, rows)
        self._truth, target = prepared.targets[rows], prepared.examples.target
        self._targets = None if model.task.is_generative or not target else target.take(rows, 0)

    def __call__(self, variables: Variables) -> tuple[Variables, dict[str, float]]:
        """The variables with their head weights fitted, and then the metrics and any loss."""
        model = self._model
        heads = self._heads(variables)
        if not all(np.isfinite(x).all() for x in heads.outputs.values()):
            return variables, {"loss": math.nan}
        if head_weights(variables):
            weights = self._fit(heads)
            variables = with_head_weights(variables, weights)
            outputs = np.asarray(_combined(model, heads, weights))
        else:
            outputs = np.asarray(heads.outputs[FUSED_HEAD])
        each = [
            model.task.epoch_metrics(x, self._truth)
            | model.task.calibration(x, self._truth, model.config.task)
            for x in outputs
        ]
        scores = {name: float(np.mean([x[name] for x in each])) for name in each[0]}
        if self._targets is None:
            return variables, scores
        loss = _mean_loss(model, bool(head_weights(variables)), outputs, self._targets)
        return variables, {"loss": float(loss), **scores}

    def _heads(self, variables: Variables) -> Heads:
        """[chips, N, ...] arrays. A model that trains on chips is scored on chips."""
        model = self._model
        if spec := training_chip(model):
            keys = jax.random.split(jax.random.key(model.config.seed), _VALIDATION_CHIPS)
            heads = self._scorer.outputs(functools.partial(_on_chips, model, variables, spec, keys))
        else:
            heads = self._scorer.outputs(
                lambda batch: _forward(model, variables, batch)[1], in_any_order=True
            )
            heads = jax.tree.map(lambda x: x[None], heads)
        return Heads(heads.outputs, {name: x[..., 0] for name, x in heads.present.items()})

    def _fit(self, heads: Heads) -> dict[str, Any]:
        task, config = self._model.task, self._model.config.task
        assert self._targets is not None
        most = max(_FITTED_OUTPUTS // task.outputs, _LEAST_FITTED_ROWS)
        rows = np.random.default_rng(0).permutation(len(self._targets))[:most]
        # Each row counts once, on one of the chips.
        outputs, present = jax.tree.map(lambda x: x[rows % len(x), rows], heads)
        objective = functools.partial(
            task.negative_log_likelihood, targets=self._targets[rows], config=config
        )
        return fit_head_weights(outputs, present, task.prior_outputs(config), objective)


def head_weights(variables: Variables) -> dict[str, Any]:
    """The `weights` and `alone` of the model's heads. It is empty if the model has none."""
    return variables.state.get("state", {}).get(HEAD_WEIGHTS, {})


def with_head_weights(variables: Variables, weights: dict[str, Any]) -> Variables:
    """The variables with these head weights, if there are any."""
    if not weights:
        return variables
    state = variables.state["state"] | {HEAD_WEIGHTS: weights}
    return variables._replace(state=variables.state | {"state": state})


def all_metrics(model: Model, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
    """The scores of a model's [N, C] outputs: those of its answers, and of its probabilities."""
    task = model.task
    return task.metrics(outputs, targets) | task.calibration(outputs, targets, model.config.task)


def prediction_columns(model: Model, outputs: np.ndarray) -> dict[str, np.ndarray]:
    """A prediction file's columns for a model's [N, C] outputs, with any `p_CLASS`."""
    task = model.task
    columns = task.predict(outputs)
    if (probabilities := task.probabilities(outputs, model.config.task)) is not None:
        pairs = zip(task.label_names, probabilities.T, strict=True)
        columns |= {f"p_{name}": column for name, column in pairs}
    return columns


@functools.partial(jax.jit, static_argnums=0)
def _forward(model: Model, variables: Variables, batch: Batch) -> tuple[jax.Array, Heads]:
    """Both results come from one program, so that validation and testing compile it once."""
    output = model.forward(variables, batch.inputs)
    return output.vector, _as_columns(output.heads)


def _as_columns(heads: Heads) -> Heads:
    """The heads with [B, 1] masks, which `Scorer.outputs` can join."""
    return Heads(heads.outputs, {name: x[:, None] for name, x in heads.present.items()})


@functools.partial(jax.jit, static_argnums=0)
def _represent(model: Model, variables: Variables, batch: Batch) -> Representation:
    return model.represent(variables, batch.inputs)


@functools.partial(jax.jit, static_argnums=0)
def _on_chips(
    model: Model, variables: Variables, spec: photonics.ChipSpec, keys: jax.Array, batch: Batch
) -> Heads:
    """The heads' [chips, B, ...] arrays on the chips that `keys` draw, as training sees them."""

    def on_one(key: jax.Array) -> Heads:
        chip, detector_key = draw_training_chip(model, variables, spec, key)
        return _as_columns(
            model.forward(variables, batch.inputs, chip=chip, key=detector_key).heads
        )

    return jax.lax.map(on_one, keys)


@functools.partial(jax.jit, static_argnums=0)
def _combined(model: Model, heads: Heads, weights: dict[str, Any]) -> jax.Array:
    prior = model.task.prior_outputs(model.config.task)
    return late_fusion(heads.outputs, present=heads.present, prior=prior, **weights)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _mean_loss(model: Model, calibrated: bool, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    config = model.config.task
    if calibrated:
        # Calibration undoes label smoothing, and the loss must not hold that against it.
        config = dataclasses.replace(config, label_smoothing=0.0)
    return jax.vmap(lambda x: model.task.loss(x, targets, config))(outputs).mean()
