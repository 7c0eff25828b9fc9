"""The logits of a target's tokens, kept as two factors, since a vocabulary makes them large."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fusion_jax.matmul import Precision, apply_matrix, dot, outer_sum
from fusion_jax.models.layouts import Layout


class Logits(NamedTuple):
    # Each packed step's features, and a row for each word. A logit is the product of two rows.
    features: jax.Array
    words: jax.Array
    layout: Layout
    precision: Precision

    def formed(self) -> jax.Array:
        """(batch, steps, words), with zeros on padding."""
        return self.layout.unpack(apply_matrix(self.features, self.words, self.precision))

    def cross_entropy(self, targets: jax.Array, smoothing: float) -> jax.Array:
        """(batch, steps), with label smoothing. Only its normaliser needs every word's logit."""
        features, words = self.features, self.words
        rows = features.reshape(-1, features.shape[-1])
        normaliser = _log_normaliser(rows, words, self.precision).reshape(features.shape[:-1])
        wanted = (1 - smoothing) * words[self.layout.pack(targets)]
        wanted += jnp.broadcast_to(smoothing * words.mean(axis=0), wanted.shape)
        losses = normaliser - (features * wanted).sum(axis=-1)
        return self.layout.unpack(losses[..., None])[..., 0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _log_normaliser(features: jax.Array, words: jax.Array, precision: Precision) -> jax.Array:
    return _forward(features, words, precision)[0]


def _forward(features: jax.Array, words: jax.Array, precision: Precision) -> tuple[jax.Array, tuple]:
    logits = dot(features, words, precision, contracted=1)
    peak = logits.max(axis=1, keepdims=True)
    odds = jnp.exp(logits - peak).astype(precision)
    total = odds.sum(axis=1, keepdims=True, dtype=jnp.float32)
    return (peak + jnp.log(total))[:, 0], (features, words, odds, total)


def _backward(precision: Precision, kept: tuple, gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The odds are never scaled into probabilities: the narrow side of each product is, instead."""
    features, words, odds, total = kept
    scale = gradient[:, None] / total
    return scale * dot(odds, words, precision), outer_sum(odds, scale * features, precision)


_log_normaliser.defvjp(_forward, _backward)
