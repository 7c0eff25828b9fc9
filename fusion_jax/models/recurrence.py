"""The LSTM, over a batch of sequences in any layout."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from fusion_jax.models.layouts import Layout
from fusion_jax.models.sequences import zero_padding

LstmState = tuple[jax.Array, jax.Array]

# A sigmoid is (1 + tanh(x / 2)) / 2, so one pass of XLA's quick tanh opens all four gates.
_SLOPES = (0.5, 0.5, 1.0, 0.5)
# The forget gate's 1 starts the cell remembering.
_OFFSETS = (0.0, 1.0, 0.0, 0.0)


def lstm_cell(gates: jax.Array, cell: jax.Array) -> LstmState:
    """The next hidden state and cell, from the input, forget, cell and output gates."""
    return _update(_squash(gates), cell)


def lstm(
    gate_inputs: jax.Array,
    layout: Layout,
    recurrent: Callable[[jax.Array, jax.Array], jax.Array],
    *,
    reverse: bool = False,
    first: jax.Array | None = None,
) -> jax.Array:
    """The hidden state after each step, and zero on padding, packed as `gate_inputs` is.

    `gate_inputs` is the input's share of the gates, computed for all steps at once, and
    `recurrent(hidden, step)` gives the state's share, for one step or for a leading axis of steps.
    A forward pass may start from `first`.
    """
    chex.assert_is_divisible(gate_inputs.shape[-1], 4)
    width = gate_inputs.shape[-1] // 4
    assert first is None or not reverse
    if first is None:
        layout = layout.with_shared_lanes()
        first = jnp.zeros((len(layout.lanes), width), gate_inputs.dtype)
    states = jnp.zeros((*gate_inputs.shape[:-1], width), first.dtype)
    one_step = _opened(recurrent, first, jnp.int32(0))
    all_steps = _opened(recurrent, states, _step_numbers(layout))
    return _scan(reverse, one_step, all_steps, layout, first, gate_inputs)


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
    layout: Layout,
    first: jax.Array,
    gate_inputs: jax.Array,
) -> tuple[jax.Array, tuple]:
    real = layout.lanes

    def advance(step: jax.Array, state: LstmState, inputs: jax.Array) -> tuple[LstmState, tuple]:
        gates = _squash(inputs + one_step(state[0], step))
        after = _masked_update(real[:, step], gates, state[1])
        return after, (gates, after[0], state[1])

    blank = jnp.zeros((*gate_inputs.shape[:-1], first.shape[-1]), first.dtype)
    # Spare room is never written to, and ends up as a gradient.
    gate_inputs = zero_padding(gate_inputs, layout.pack(layout.mask))
    kept = _over_steps(advance, layout, reverse, (first, first), gate_inputs, blank, blank)[1]
    return kept[1], (one_step, all_steps, layout, first, *kept)


def _backward(reverse: bool, kept: tuple, to_states: jax.Array) -> tuple:
    """The weights' gradient is one large product after the scan, not a small one in each step."""
    one_step, all_steps, layout, first, all_gates, states, cells = kept
    whole, real = layout.unpack(states), layout.lanes
    # Lanes are shared only where `first` is all zeros.
    start = jnp.resize(first, (len(whole), 1, first.shape[-1]))
    parts = [whole[:, 1:], start] if reverse else [start, whole[:, :-1]]
    earlier = layout.pack(jnp.concatenate(parts, axis=1))

    def retreat(step: jax.Array, to_state: LstmState, gates: jax.Array) -> tuple[LstmState, tuple]:
        cell, hidden, to_output = (layout.read(x, step) for x in (cells, earlier, to_states))
        update = functools.partial(_masked_update, real[:, step])
        to_gates, to_cell = jax.vjp(update, gates, cell)[1]((to_state[0] + to_output, to_state[1]))
        to_gates *= _by_gate(_SLOPES, gates) * (1 - gates**2)
        (to_hidden,) = jax.vjp(lambda x: one_step(x, step), hidden)[1](to_gates)
        return (to_hidden, to_cell), (to_gates,)

    zero = jnp.zeros_like(first)
    to_first, (to_gates,) = _over_steps(retreat, layout, not reverse, (zero, zero), all_gates)
    steps = _step_numbers(layout)
    (to_weights,) = jax.vjp(lambda function: function(earlier, steps), all_steps)[1](to_gates)
    return None, to_weights, None, to_first[0] + to_first[1], to_gates


_scan.defvjp(_forward, _backward)


def _over_steps(
    take_step: Callable,
    layout: Layout,
    reverse: bool,
    state: LstmState,
    inputs: jax.Array,
    *blanks: jax.Array,
) -> tuple[LstmState, tuple]:
    """The last state, and packed outputs: one in place of `inputs`, and one in each blank.

    `take_step(step, state, its inputs)` gives the next state and that step's outputs.
    """
    count = layout.steps

    def body(taken: jax.Array, carry: tuple) -> tuple:
        step, (state, outputs) = count - 1 - taken if reverse else taken, carry
        own = layout.read(outputs[0] if layout.overwrites else inputs, step)
        state, parts = take_step(step, state, own)
        return state, tuple(layout.write(x, step, y) for x, y in zip(outputs, parts, strict=True))

    first = inputs if layout.overwrites else jnp.zeros_like(inputs)
    return jax.lax.fori_loop(0, count, body, (state, (first, *blanks)))


def _step_numbers(layout: Layout) -> jax.Array:
    """The step of each entry along the first axis of a packed array."""
    positions = layout.positions
    return positions.reshape(len(positions), -1)[:, 0] % layout.mask.shape[1]


def _squash(gates: jax.Array) -> jax.Array:
    return jnp.tanh(_by_gate(_SLOPES, gates) * (gates + _by_gate(_OFFSETS, gates)))


def _update(squashed: jax.Array, cell: jax.Array) -> LstmState:
    enter, forget, candidate, leave = jnp.split(squashed, 4, axis=-1)
    cell = ((1 + forget) * cell + (1 + enter) * candidate) / 2
    return (1 + leave) * jnp.tanh(cell) / 2, cell


def _masked_update(real: jax.Array, squashed: jax.Array, cell: jax.Array) -> LstmState:
    # Zero on padding, so the reverse pass meets a row's last step with a fresh state.
    hidden, cell = _update(squashed, cell)
    return zero_padding(hidden, real), zero_padding(cell, real)


def _by_gate(values: tuple[float, ...], gates: jax.Array) -> np.ndarray:
    return np.repeat(np.array(values, np.float32), gates.shape[-1] // 4).reshape(
        (1,) * (gates.ndim - 1) + (-1,)
    )
