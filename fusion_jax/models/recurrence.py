"""The LSTM over (batch, steps, width) sequences. `mask` marks the real steps, which lead."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from fusion_jax.models.sequences import zero_padding

LstmState = tuple[jax.Array, jax.Array]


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
    `recurrent(hidden, step)` gives the state's share, for one step or for a leading axis of steps.
    A forward pass may start from `first`.
    """
    chex.assert_shape(mask, gate_inputs.shape[:2])
    chex.assert_is_divisible(gate_inputs.shape[-1], 4)
    if first is None:
        first = jnp.zeros((len(mask), gate_inputs.shape[-1] // 4), gate_inputs.dtype)
    steps = jnp.arange(mask.shape[1])
    one_step = _opened(recurrent, first, jnp.int32(0))
    all_steps = _opened(recurrent, jnp.zeros((len(steps), *first.shape), first.dtype), steps)
    by_step = gate_inputs.swapaxes(0, 1), jnp.asarray(mask).T
    return _scan(reverse, one_step, all_steps, first, *by_step).swapaxes(0, 1)


def _opened(function: Callable, *examples: jax.Array) -> Partial:
    """The function as a tree of the arrays that it closes over, so that they can get gradients."""
    traced = jax.make_jaxpr(function)(*examples)
    program = traced.jaxpr

    def call(arrays: list[jax.Array], *arguments: jax.Array) -> jax.Array:
        return jax.core.eval_jaxpr(program, arrays, *arguments)[0]

    return Partial(call, list(traced.consts))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _scan(reverse: bool, *arguments: Any) -> jax.Array:
    return _forward(reverse, *arguments)[0]


def _forward(
    reverse: bool,
    one_step: Partial,
    all_steps: Partial,
    first: jax.Array,
    gate_inputs: jax.Array,
    mask: jax.Array,
) -> tuple[jax.Array, tuple]:
    def advance(state: LstmState, inputs: tuple) -> tuple[LstmState, tuple]:
        gates, real, step = inputs
        gates += one_step(state[0], step)
        after = _masked_cell(real, gates, state[1])
        return after, (after[0], gates, state[1])

    inputs = gate_inputs, mask, jnp.arange(len(mask))
    states, gates, cells = jax.lax.scan(advance, (first, first), inputs, reverse=reverse)[1]
    earlier = jnp.concatenate([states[1:], first[None]] if reverse else [first[None], states[:-1]])
    return states, (one_step, all_steps, mask, gates, earlier, cells)


def _backward(reverse: bool, kept: tuple, to_states: jax.Array) -> tuple:
    """The weights' gradient is one large product after the scan, not a small one in each step."""
    one_step, all_steps, mask, gates, earlier, cells = kept
    steps = jnp.arange(len(mask))

    def retreat(to_state: LstmState, inputs: tuple) -> tuple[LstmState, jax.Array]:
        to_output, real, gates, hidden, cell, step = inputs
        through_cell = jax.vjp(functools.partial(_masked_cell, real), gates, cell)[1]
        to_gates, to_cell = through_cell((to_state[0] + to_output, to_state[1]))
        (to_hidden,) = jax.vjp(lambda x: one_step(x, step), hidden)[1](to_gates)
        return (to_hidden, to_cell), to_gates

    zero, inputs = jnp.zeros_like(cells[0]), (to_states, mask, gates, earlier, cells, steps)
    to_first, to_gates = jax.lax.scan(retreat, (zero, zero), inputs, reverse=not reverse)
    (to_weights,) = jax.vjp(lambda function: function(earlier, steps), all_steps)[1](to_gates)
    return None, to_weights, to_first[0] + to_first[1], to_gates, None


_scan.defvjp(_forward, _backward)


def _masked_cell(real: jax.Array, gates: jax.Array, cell: jax.Array) -> LstmState:
    # Zero on padding, so the reverse pass meets a row's last step with a fresh state.
    hidden, cell = lstm_cell(gates, cell)
    return zero_padding(hidden, real), zero_padding(cell, real)


def _sigmoid(x: jax.Array) -> jax.Array:
    # XLA's tanh is a short polynomial, and quicker than its logistic function.
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)
