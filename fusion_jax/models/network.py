"""The Flax module that chains a model's parts: encoders, then a fusion, then the task's head."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config import Config, EncoderConfig
from fusion_jax.config.edit import encoder_config
from fusion_jax.config.parts import registered
from fusion_jax.data.batching import Batch, Padded
from fusion_jax.decoders import Source
from fusion_jax.encoders import ENCODERS, Encoder, Modality
from fusion_jax.errors import UserError
from fusion_jax.fusion import METHODS, Fused, Fusion, FusionInputs
from fusion_jax.fusion.late import LateFusion, late_fusion
from fusion_jax.layers import Encoded, mean_pool
from fusion_jax.noise import Noise
from fusion_jax.objectives import Loss, masked_loss
from fusion_jax.substrates import Substrate
from fusion_jax.tasks import Task

_TRAINER_LOSSES = ("model", "task", "consistency", "distil", "rank_prior")
# The name of the head on the fused vector, and the key of the heads' weights in `state`.
FUSED_HEAD, HEAD_WEIGHTS = "fused", "heads"


class Representation(NamedTuple):
    """What enters the fusion, and what leaves it.

    Attributes:
      latents: Each modality's [B, D] latent or, for a fusion that reads sequences, their mean.
      fused: [B, D], the fused vector.
    """

    latents: dict[str, jax.Array]
    fused: jax.Array


class Heads(NamedTuple):
    """What each head says by itself. They are named `fused` and `unimodal/MODALITY`.

    Attributes:
      outputs: Each head's outputs, in the form of `ModelOutput.vector`.
      present: For each head, [B] booleans that say which rows have its input.
    """

    outputs: dict[str, jax.Array]
    present: dict[str, jax.Array]


class ModelOutput(NamedTuple):
    """The result of a forward pass.

    Attributes:
      vector: The task's outputs: [B, C] logits or standardised scores. A translation model gives
        [B, T, V] logits of a target or, with none, the [B, T] tokens of its best sentence.
      losses: The encoders', the fusion's and the unimodal heads' own losses, by name.
      weights: The weight of each such loss that joins the model's loss.
      representation: The latents and the fused vector.
      heads: The outputs of which `vector` is the weighted sum.
      source: Where the head is left out, what it would have read.
    """

    vector: jax.Array
    losses: dict[str, Loss]
    weights: dict[str, Any]
    representation: Representation
    heads: Heads
    source: Source | None = None

    @property
    def supervised(self) -> jax.Array:
        """What the task's loss is taken of. No head is trained to make up for another."""
        return self.heads.outputs.get(FUSED_HEAD, jax.lax.stop_gradient(self.vector))


def fusion_method(config: Config) -> type[Fusion]:
    """The class that `fusion.method` names."""
    return registered(METHODS, "fusion.method", config.fusion.method)


def encoder_of(config: Config, modality: Modality) -> tuple[type[Encoder], EncoderConfig]:
    """The class of a modality's encoder, and its config with `auto` resolved."""
    own, name = encoder_config(config, modality.name), modality.name
    if own.kind == "auto":
        own = dataclasses.replace(own, kind="mlp" if modality.kind == "vector" else "bilstm")
    kind = registered(ENCODERS, f"encoders.{name}.kind", own.kind)
    if modality.kind == "vector" and not kind.reads_vectors:
        raise UserError(
            f"{name} holds vectors, but its encoder is {own.kind}, which reads sequences: "
            f"set encoders.{name}.kind=mlp."
        )
    return kind, own


def encoder_name(modality: str) -> str:
    """The key under which a modality's encoder keeps its own variables."""
    return f"encoder_{modality}"


class Network(nn.Module):
    """Owns the electronic variables. The linear layers' weights are the substrate's."""

    config: Config
    inputs: tuple[Modality, ...]
    task: Task
    dataset_size: int

    @nn.compact
    def __call__(
        self,
        batch: Batch,
        substrate: Substrate,
        noise: Noise,
        progress: jax.Array | float = 1.0,
        with_head: bool = True,
    ) -> ModelOutput:
        config, fusion = self.config, self._fusion()
        embedded, sequences, pooled, tables = {}, {}, {}, dict[str, Any]()
        for modality in self.inputs:
            name, (kind, own) = modality.name, encoder_of(config, modality)
            encoder = kind(modality, own, config.fusion, name=encoder_name(name))
            embedded[name] = encoder.embed(batch.inputs[name], substrate, noise)
            tables[name] = encoder.get_variable("params", "embedding")
            sequences[name] = _encode(encoder, embedded[name], substrate, noise)
            if fusion.needs_latents:
                pooled[name] = encoder.pool(sequences[name], substrate, noise)
        latents = {name: part.vector for name, part in pooled.items()}
        inputs = FusionInputs(
            sequences=sequences,
            latents=latents,
            present={name: x.present for name, x in embedded.items()},
            is_real=jnp.asarray(batch.mask),
            labels=None if batch.target is None else jnp.asarray(batch.target.values),
            rows=None if batch.rows is None else jnp.asarray(batch.rows),
            progress=progress,
        )
        fused = fusion.fuse(inputs, substrate, noise)
        is_late, parts = isinstance(fusion, LateFusion), [*pooled.values(), fused]
        if self.task.is_generative and (is_late or fused.is_prediction):
            raise UserError(
                f"{config.fusion.method} fusion leaves no head here, which {self.task.kind} needs: "
                f"{'' if is_late else 'unset fusion.direct, or '}choose another method."
            )
        latents = latents or {name: mean_pool(x.steps, x.mask) for name, x in sequences.items()}
        representation, heads = Representation(latents, fused.vector), Heads({}, {})
        vector = noise.dropout("fused", fused.vector, config.fusion.dropout)
        # A pretrained network's states of a text are still the text to translate.
        kinds = {
            x.name: "text" if x.is_text and x.kind != "vector" else x.kind for x in self.inputs
        }
        source = Source.of(vector, sequences, embedded, fused.sequence, kinds, tables)
        if not with_head:
            return ModelOutput(fused.vector, *_losses(parts), representation, heads, source)
        if not is_late:
            heads.present[FUSED_HEAD] = jnp.ones_like(inputs.is_real)
            heads.outputs[FUSED_HEAD] = (
                fused.vector
                if fused.is_prediction
                else self.task.head(source, batch.target, config, substrate, noise)
            )
        weight = 0.0 if self.task.is_generative else config.fusion.unimodal_weight or float(is_late)
        for name, latent in latents.items() if weight else ():
            head, present = f"unimodal/{name}", inputs.present[name]
            heads.outputs[head] = self.task.output_layer(head, latent, config, substrate)
            heads.present[head] = present
            if batch.target is not None:
                loss = self._head_loss(heads.outputs[head], batch.target, present)
                parts.append(Fused(latent, {head: loss}, {head: weight}))
        return ModelOutput(self._combine(heads), *_losses(parts), representation, heads)

    @nn.nowrap
    def _head_loss(self, outputs: jax.Array, target: Padded, present: jax.Array) -> Loss:
        terms = self.task.loss(outputs, jnp.asarray(target.values), self.config.task)
        return masked_loss(terms, self.task.mask(target) & present)

    @nn.nowrap
    def _combine(self, heads: Heads) -> jax.Array:
        """The heads' weighted sum. The trainer fits the weights on the validation rows."""
        unimodal = [name for name in heads.outputs if name != FUSED_HEAD]
        if self.task.is_generative or not (unimodal or self.config.train.calibrate):
            return heads.outputs[FUSED_HEAD]
        first = {
            "weights": dict.fromkeys(heads.outputs, 1 / len(heads.outputs)),
            "alone": dict.fromkeys(unimodal, 1.0),
        }
        state = self.variable("state", HEAD_WEIGHTS, jax.tree.map, jnp.float32, first).value
        prior = self.task.prior_outputs(self.config.task)
        return late_fusion(
            heads.outputs, state["weights"], heads.present, alone=state.get("alone"), prior=prior
        )

    @nn.nowrap
    def _fusion(self) -> Fusion:
        config, task = self.config, self.task
        texts = [x.name for x in self.inputs if x.is_text]
        # Feature pickles hold the text as vectors.
        texts += [x.name for x in self.inputs if x.name == "text"]
        own = dataclasses.replace(
            config.fusion, target=config.fusion.target or next(iter(texts), None)
        )
        loss = None if task.is_generative else functools.partial(task.loss, config=config.task)
        vectors = frozenset(x.name for x in self.inputs if x.kind == "vector")
        return fusion_method(config)(
            own, task.outputs, loss, self.dataset_size, task.kind, vectors, name="fusion"
        )


def _encode(encoder: Encoder, x: Encoded, substrate: Substrate, noise: Noise) -> Encoded:
    def call(encoder: Encoder, x: Encoded) -> Encoded:
        return encoder(x, substrate, noise)

    return (nn.remat(call) if substrate.remat else call)(encoder, x)


def _losses(parts: list[Fused]) -> tuple[dict[str, Loss], dict[str, Any]]:
    """The parts' losses and their weights. Each loss needs a name that no other has."""
    names = [name for part in parts for name in part.losses]
    for name in names:
        if name in _TRAINER_LOSSES or names.count(name) > 1:
            raise UserError(f"The fusion has a loss named {name}, which is taken: rename it.")
    return _joined(part.losses for part in parts), _joined(part.weights for part in parts)


def _joined(tables: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {name: value for table in tables for name, value in table.items()}
