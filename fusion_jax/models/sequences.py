"""Pure functions on (batch, steps, width) sequences. `mask` marks the real steps, which lead."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import numpy as np

LstmState = tuple[jax.Array, jax.Array]


def step_mask(length: jax.Array, steps: int) -> jax.Array:
    return jnp.arange(steps)[None] < length[:, None]


def lstm_cell(gates: jax.Array, cell: jax.Array) -> LstmState:
    """The next hidden state and cell, from the input, forget, cell and output gates."""
    enter, forget, candidate, leave = jnp.split(gates, 4, axis=-1)
    # The 1 starts the cell remembering.
    cell = _sigmoid(forget + 1) * cell + _sigmoid(enter) * jnp.tanh(candidate)
    return _sigmoid(leave) * jnp.tanh(cell), cell


def lstm(
    gate_inputs: jax.Array,
    mask: jax.Array,
    recurrent: Callable[[jax.Array, jax.Array], jax.Array],
    *,
    reverse: bool = False,
    first: jax.Array | None = None,
) -> jax.Array:
    """The hidden state after each step, and zero on padding.

    `gate_inputs` is the input's share of the gates, computed for all steps at once, and
    `recurrent(hidden, step)` gives the state's share. A forward pass may start from `first`.
    """
    chex.assert_shape(mask, gate_inputs.shape[:2])
    chex.assert_is_divisible(gate_inputs.shape[-1], 4)

    def advance(state: LstmState, inputs: tuple[jax.Array, ...]) -> tuple[LstmState, jax.Array]:
        gates, real, step = inputs
        hidden, cell = lstm_cell(gates + recurrent(state[0], step), state[1])
        # Zero on padding, so the reverse pass meets a row's last step with a fresh state.
        hidden, cell = zero_padding(hidden, real), zero_padding(cell, real)
        return (hidden, cell), hidden

    if first is None:
        first = jnp.zeros((len(mask), gate_inputs.shape[-1] // 4), gate_inputs.dtype)
    by_step = (gate_inputs.swapaxes(0, 1), mask.T, jnp.arange(mask.shape[1]))
    return jax.lax.scan(advance, (first, first), by_step, reverse=reverse)[1].swapaxes(0, 1)


def _sigmoid(x: jax.Array) -> jax.Array:
    # XLA's tanh is a short polynomial, and quicker than its logistic function.
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def attend(
    query: jax.Array, key: jax.Array, value: jax.Array, mask: jax.Array, heads: int
) -> jax.Array:
    """softmax(QKᵀ / √d) V for each head, side by side. No step attends to padding."""
    chex.assert_equal_shape([key, value])
    query, key, value = (x.reshape(*x.shape[:2], heads, -1) for x in (query, key, value))
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
    weights = _masked_softmax(scores, mask[:, None, None, :])
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value).reshape(*query.shape[:2], -1)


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
