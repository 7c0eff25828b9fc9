"""The output layer. A vocabulary makes each pass over the logits costly, so they take few."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from fusion_jax.matmul import Precision, apply_matrix, as_factor, dot, rounded, transposed
from fusion_jax.models.layouts import Layout


class Words(NamedTuple):
    """A word's logit is its embedding times the features, plus its bias."""

    embedding: jax.Array
    bias: jax.Array

    def projection(self, precision: Precision, for_loop: bool = False) -> Callable:
        """From features to logits. The bias rides in the product, and takes no pass of its own."""
        matrix = jnp.concatenate([self.embedding, self.bias[:, None]], axis=1)
        factor = as_factor(matrix, precision) if for_loop else None
        return lambda features: apply_matrix(_with_one(features), matrix, precision, factor)


class Logits(NamedTuple):
    """Those of a target's tokens, not yet multiplied out."""

    features: jax.Array
    layout: Layout
    words: Words
    precision: Precision

    def formed(self) -> jax.Array:
        """(batch, steps, words), with zeros on padding."""
        return self.layout.unpack(self.words.projection(self.precision)(self.features))

    def cross_entropy(self, targets: jax.Array, smoothing: float) -> jax.Array:
        """(batch, steps), with label smoothing. Only its normaliser needs every word's logit."""
        targets = self.layout.pack(targets)
        features, wanted = self.features.reshape(targets.size, -1), targets.ravel()
        embedding, bias = (
            (1 - smoothing) * self._as_multiplied(x[wanted])
            + smoothing * x.mean(axis=0, keepdims=True)
            for x in self.words
        )
        losses = _log_normaliser(features, self.words, self.precision)
        losses -= (self._as_multiplied(features) * embedding).sum(axis=1) + bias
        return self.layout.unpack(losses.reshape(*targets.shape, 1))[..., 0]

    def _as_multiplied(self, x: jax.Array) -> jax.Array:
        """Rounded as in the normaliser's product, or a sure word's loss could fall below zero."""
        return jax.lax.reduce_precision(x, 8, 7) if self.precision == "bfloat16" else x


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _log_normaliser(features: jax.Array, words: Words, precision: Precision) -> jax.Array:
    return _forward(features, words, precision)[0]


def _forward(features: jax.Array, words: Words, precision: Precision) -> tuple[jax.Array, tuple]:
    logits = words.projection(precision)(features)
    peak = logits.max(axis=1, keepdims=True)
    odds = rounded(jnp.exp(logits - peak), precision)
    total = odds.sum(axis=1, keepdims=True, dtype=jnp.float32)
    return (peak + jnp.log(total))[:, 0], (features, words.embedding, odds, total)


def _backward(precision: Precision, kept: tuple, gradient: jax.Array) -> tuple[jax.Array, Words]:
    """The odds are never scaled into probabilities: the narrow side of each product is, instead."""
    features, embedding, odds, total = kept
    scale = gradient[:, None] / total
    to_words = dot(transposed(scale * _with_one(features), precision), odds, precision)
    to_embedding, to_bias = transposed(to_words[:-1], precision), to_words[-1]
    return scale * dot(odds, embedding, precision), Words(to_embedding, to_bias)


_log_normaliser.defvjp(_forward, _backward)


def _with_one(features: jax.Array) -> jax.Array:
    return jnp.concatenate([features, jnp.ones_like(features[..., :1])], axis=-1)
