"""What a model minimises, and in which groups: all that the trainer knows of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from fusion_jax.config import TrainConfig
from fusion_jax.config.edit import encoder_config
from fusion_jax.data.batching import Batch, Padded
from fusion_jax.data.featurisers import UNKNOWN
from fusion_jax.models import ranks
from fusion_jax.models.model import Model, Trained, Variables
from fusion_jax.models.network import fusion_method
from fusion_jax.models.training_chip import training_substrate
from fusion_jax.noise import Noise
from fusion_jax.objectives import MODEL_LOSS, Loss, ParameterGroup, adamw, masked_loss

# The shares of training at which the rank prior starts, and reaches its full weight.
_PRIOR_START, _PRIOR_FULL = 0.1, 0.5
# The root mean square of AdamW's updates, which Muon's are scaled to (Liu et al., 2025).
_ADAM_RMS = 0.2


class StepInfo(NamedTuple):
    """Where training stands at one step.

    Attributes:
      key: The step's source of noise.
      progress: The share of the stage that is done, from 0 to 1.
      training_rows: The size of the training split.
    """

    key: jax.Array
    progress: jax.Array
    training_rows: jax.Array


def parameter_groups(model: Model) -> tuple[ParameterGroup, ...]:
    """The groups among which the model's parameters are shared, the most particular first."""
    train = model.config.train
    phases = optax.adam(train.phase_learning_rate)
    return (
        # Decay would pull a phase towards 0, which is no simpler a setting than any other.
        ParameterGroup("phases", "layers/*/phases", phases),
        ParameterGroup("gains", "layers/*/log_gain", phases),
        ParameterGroup("adapters", "backbones/*/lora_?", optax.adam(train.lora_learning_rate)),
        ParameterGroup("backbones", "backbones/*", optax.adam(train.backbone_learning_rate)),
        *fusion_method(model.config).groups(model.config.fusion, train),
        *_muon_group(train),
        ParameterGroup("model", "*", adamw(train.learning_rate, train.weight_decay)),
    )


def _muon_group(train: TrainConfig) -> tuple[ParameterGroup, ...]:
    if train.muon_learning_rate is None:
        return ()
    muon = optax.contrib.muon(
        train.muon_learning_rate,
        beta=0.9,
        weight_decay=train.weight_decay,
        consistent_rms=_ADAM_RMS,
    )
    return (ParameterGroup("matrices", "layers/*/matrix", muon),)


def losses(
    model: Model, variables: Variables, batch: Batch, info: StepInfo, teacher: Trained | None = None
) -> tuple[dict[str, Loss], dict[str, Any]]:
    """Every named loss of one training batch, and the model's next `state`.

    The loss named `MODEL_LOSS` is the weighted sum of the others.
    """
    config, train, noise = model.config, model.config.train, Noise(info.key)
    batch = _twice(batch) if train.consistency else batch
    batch = batch._replace(inputs=_augment(model, batch.inputs, noise))
    assert batch.target is not None
    substrate = training_substrate(model, variables, info.key)
    result, state = model.apply(variables, batch, substrate, noise, progress=info.progress)
    targets, mask = jnp.asarray(batch.target.values), model.task.mask(batch.target)
    task = masked_loss(model.task.loss(result.supervised, targets, config.task), mask)
    named: dict[str, Loss] = {"task": task, **result.losses}
    weights: dict[str, Any] = {"task": 1 - train.distil, **result.weights}
    if train.consistency:
        terms = model.task.consistency_loss(result.vector, _swap_copies(result.vector))
        named["consistency"], weights["consistency"] = masked_loss(terms, mask), train.consistency
    if teacher:
        taught = teacher.model.forward(teacher.variables, batch.inputs, target=batch.target).vector
        named["distil"] = masked_loss(model.task.distillation_loss(result.vector, taught), mask)
        weights["distil"] = train.distil
    if train.rank_prior:
        variances = ranks.rank_variances(model, jax.lax.stop_gradient(variables.params))
        named["rank_prior"] = masked_loss(ranks.rank_penalty(model, variables.params, variances))
        ramp = jnp.clip((info.progress - _PRIOR_START) / (_PRIOR_FULL - _PRIOR_START), 0, 1)
        weights["rank_prior"] = ramp * train.rank_prior / info.training_rows
    whole = sum(weight * named[name].mean for name, weight in weights.items())
    return {MODEL_LOSS: Loss(whole * task.count, task.count), **named}, state


def _twice(batch: Batch) -> Batch:
    """The batch with a copy after each row, so that the two stay on one device."""

    def repeat(x: Any) -> Any:
        if not isinstance(x, Padded):
            return jnp.repeat(x, 2, axis=0)
        return Padded(repeat(x.values), repeat(x.length), x.max_tokens and 2 * x.max_tokens)

    return jax.tree.map(repeat, batch, is_leaf=lambda x: isinstance(x, Padded))


def _swap_copies(x: jax.Array) -> jax.Array:
    """An array of the rows of `_twice`, with each row in the place of its copy."""
    return x.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(x.shape)


def _augment(model: Model, inputs: Mapping[str, Padded], noise: Noise) -> dict[str, Padded]:
    """The inputs with their training noise, which a teacher sees too."""
    changed, lengths = {}, _drop_modalities(model, inputs, noise)
    for modality in model.inputs:
        name, config = modality.name, encoder_config(model.config, modality.name)
        values = jnp.asarray(inputs[name].values)
        if modality.kind == "text":
            values = noise.replace(f"{name}/words", values, config.word_dropout, UNKNOWN)
        elif not modality.backbone:
            values = noise.jitter(f"{name}/jitter", values, config.input_noise)
        changed[name] = Padded(values, lengths[name], inputs[name].max_tokens)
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
