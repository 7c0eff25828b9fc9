"""What a model minimises, and in which groups: all that the trainer knows of it."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fusion_jax import photonics
from fusion_jax.config.edit import encoder_config
from fusion_jax.data.batching import Batch, Padded
from fusion_jax.data.featurisers import UNKNOWN
from fusion_jax.errors import UserError
from fusion_jax.models import ranks
from fusion_jax.models.hardware import chip_spec, on_random_chip
from fusion_jax.models.model import Model, Variables
from fusion_jax.models.network import fusion_method
from fusion_jax.noise import Noise
from fusion_jax.objectives import MODEL_LOSS, Loss, ParameterGroup, adamw, masked_loss
from fusion_jax.substrates.weights import photonic_shapes

# The shares of training at which the rank prior starts, and reaches its full weight.
_PRIOR_START, _PRIOR_FULL = 0.1, 0.5


class Moment(NamedTuple):
    """Where training stands at one step."""

    key: jax.Array
    # From 0 to 1 over the stage.
    progress: jax.Array
    training_rows: jax.Array


def parameter_groups(model: Model) -> tuple[ParameterGroup, ...]:
    train = model.config.train
    phases = optax.adam(train.phase_learning_rate)
    group = functools.partial(ParameterGroup, elementwise=True)
    return (
        # Decay would pull a phase towards 0, which is no simpler a setting than any other.
        group("phases", "layers/*/phases", phases),
        group("gains", "layers/*/log_gain", phases),
        group("backbones", "backbones/*", optax.adam(train.backbone_learning_rate)),
        *fusion_method(model.config).groups(model.config.fusion, train),
        group("model", "*", adamw(train.learning_rate, train.weight_decay)),
    )


def model_state(model: Model, params: dict[str, Any]) -> dict[str, Any]:
    """What is set before each step, and gets no gradient."""
    return ranks.rank_variances(model, params) if model.config.train.rank_prior else {}


def training_chip(model: Model) -> photonics.ChipSpec | None:
    """The spec from which each training step draws a fresh chip, if it does."""
    train = model.config.train
    if train.chip is None and not train.chip_errors:
        if train.chip_corrected:
            raise UserError("train.chip_corrected needs a chip to correct: set train.chip.")
        return None
    if not photonic_shapes(model.layers):
        raise UserError("train.chip needs photonic layers: set substrate.kind=photonic.")
    return chip_spec(train.chip or "ideal", train.chip_errors)


def losses(
    model: Model,
    variables: Variables,
    state: dict[str, Any],
    batch: Batch,
    moment: Moment,
    teacher: tuple[Model, Variables] | None = None,
) -> dict[str, Loss]:
    """Every named loss of one training batch, with their weighted sum as `MODEL_LOSS`."""
    assert batch.target is not None
    config, noise = model.config, Noise(moment.key)
    inputs = _augment(model, batch.inputs, noise)
    chip, detector_key = None, None
    if spec := training_chip(model):
        chip_key, detector_key = jax.random.split(moment.key)
        chip = on_random_chip(model, variables, spec, chip_key, correct=config.train.chip_corrected)
    result = model.forward(variables, inputs, noise, chip, detector_key, batch.target)
    targets, mask = jnp.asarray(batch.target.values), model.task.mask(batch.target)
    task = masked_loss(model.task.loss(result.vector, targets, config.task), mask)
    named: dict[str, Loss] = {"task": task, **result.losses}
    weights: dict[str, Any] = {"task": 1 - config.train.distil, **result.weights}
    if teacher:
        lesson = teacher[0].forward(teacher[1], inputs, target=batch.target).vector
        named["distil"] = masked_loss(model.task.imitation_loss(result.vector, lesson), mask)
        weights["distil"] = config.train.distil
    if config.train.rank_prior:
        named["rank_prior"] = masked_loss(ranks.rank_penalty(model, variables.params, state))
        ramp = jnp.clip((moment.progress - _PRIOR_START) / (_PRIOR_FULL - _PRIOR_START), 0, 1)
        weights["rank_prior"] = ramp * config.train.rank_prior / moment.training_rows
    whole = sum(weight * named[name].mean for name, weight in weights.items())
    return {MODEL_LOSS: Loss(whole * task.count, task.count), **named}


def _augment(model: Model, inputs: Mapping[str, Padded], noise: Noise) -> dict[str, Padded]:
    """Changes to the examples themselves, which a teacher therefore sees too."""
    changed, lengths = {}, _drop_modalities(model, inputs, noise)
    for modality in model.inputs:
        name, config = modality.name, encoder_config(model.config, modality.name)
        values = jnp.asarray(inputs[name].values)
        if modality.kind == "text":
            values = noise.replace(f"{name}/words", values, config.word_dropout, UNKNOWN)
        elif not modality.backbone:
            values = noise.jitter(f"{name}/jitter", values, config.input_noise)
        changed[name] = Padded(values, lengths[name], inputs[name].room)
    return changed


def _drop_modalities(model: Model, inputs: Mapping[str, Padded], noise: Noise) -> dict[str, Any]:
    """Each modality's lengths, zero where it is dropped. A row that would lose all keeps all."""
    lengths = {name: jnp.asarray(x.length) for name, x in inputs.items()}
    rates = {name: encoder_config(model.config, name).modality_dropout for name in lengths}
    if not any(rates.values()):
        return lengths
    left = {name: noise.replace(f"{name}/whole", x, rates[name], 0) for name, x in lengths.items()}
    has_any = jnp.stack(list(left.values())).any(axis=0)
    return {name: jnp.where(has_any, left[name], x) for name, x in lengths.items()}
