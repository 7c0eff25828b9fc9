"""Pure functions on (batch, steps, width) sequences. `mask` marks the real steps, which lead."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


def step_mask(length: jax.Array, steps: int) -> jax.Array:
    return jnp.arange(steps)[None] < length[:, None]


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array,
    heads: int,
    sharpness: float = 1.0,
) -> jax.Array:
    """softmax(sharpness · QKᵀ / √d) V for each head, side by side. No step attends to padding."""
    chex.assert_equal_shape([key, value])
    rows, queries, _ = query.shape
    # Heads join the batch's axis. With one of their own, XLA lays the gradients out badly.
    query, key, value = (
        x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2).reshape(rows * heads, x.shape[1], -1)
        for x in (query, key, value)
    )
    scores = query @ key.mT * (sharpness / query.shape[-1] ** 0.5)
    read = _masked_softmax(scores, jnp.repeat(mask, heads, axis=0)[:, None]) @ value
    return read.reshape(rows, heads, queries, -1).swapaxes(1, 2).reshape(rows, queries, -1)


def sinusoids(steps: int, width: int) -> np.ndarray:
    """(steps, width) positions, as in Vaswani et al. (2017)."""
    entry = np.arange(width)
    angles = np.arange(steps)[:, None] / 10_000 ** ((entry - entry % 2) / width)
    return np.where(entry % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


def zero_padding(x: jax.Array, mask: jax.Array) -> jax.Array:
    return jnp.where(mask[..., None], x, 0)


def mean_pool(x: jax.Array, mask: jax.Array) -> jax.Array:
    return zero_padding(x, mask).sum(axis=1) / jnp.maximum(mask.sum(axis=1, keepdims=True), 1)


def attention_pool(x: jax.Array, scores: jax.Array, mask: jax.Array) -> jax.Array:
    """The steps' mean, weighted by the softmax of their (batch, steps) scores."""
    return (_masked_softmax(scores, mask)[..., None] * zero_padding(x, mask)).sum(axis=1)


def last_step(x: jax.Array, mask: jax.Array) -> jax.Array:
    is_last = jnp.arange(mask.shape[1])[None] == mask.sum(axis=1, keepdims=True) - 1
    return zero_padding(x, is_last).sum(axis=1)


def _masked_softmax(scores: jax.Array, mask: jax.Array) -> jax.Array:
    # Finite, so that a row with no real step gives no NaN.
    return jax.nn.softmax(jnp.where(mask, scores, -1e30), axis=-1)
