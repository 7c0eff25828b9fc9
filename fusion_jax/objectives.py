"""How a model tells the trainer what to minimise, and with what."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

MODEL_LOSS = "model"


class Loss(NamedTuple):
    """A sum and how many terms it has, so that batches and devices add up exactly."""

    total: jax.Array
    count: jax.Array  # type: ignore[assignment]

    @property
    def mean(self) -> jax.Array:
        return self.total / jnp.maximum(self.count, 1)


def masked_loss(terms: jax.Array, mask: ArrayLike | None = None) -> Loss:
    """The terms for which `mask`, of the same shape, is true."""
    mask = jnp.ones(terms.shape, bool) if mask is None else jnp.asarray(mask, bool)
    return Loss(jnp.where(mask, terms, 0).sum(), mask.sum(dtype=terms.dtype))


@dataclasses.dataclass(frozen=True)
class ParameterGroup:
    """The parameters whose paths match `pattern`, and that no earlier group took.

    `loss` names what they minimise: the model's whole loss, or one of its named losses. Groups
    with a loss of their own step first, and the model's step then sees their new values.
    An `elementwise` optimiser treats each number alone, as Adam does, so small arrays get joined.
    Its masks can then tell only matrices from vectors.
    """

    name: str
    pattern: str
    optimiser: optax.GradientTransformation
    loss: str = MODEL_LOSS
    elementwise: bool = False


def adamw(learning_rate: float, weight_decay: float) -> optax.GradientTransformation:
    """AdamW that decays matrices and cores, and leaves biases and norms alone."""
    return optax.adamw(
        learning_rate,
        weight_decay=weight_decay,
        mask=lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params),
    )
