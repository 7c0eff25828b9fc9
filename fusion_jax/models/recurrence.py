"""The LSTM, over a batch of sequences in any layout."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from fusion_jax.models.layouts import Layout, Window, at_step
from fusion_jax.models.sequences import zero_padding

LstmState = tuple[jax.Array, jax.Array]

# A sigmoid is (1 + tanh(x / 2)) / 2, so one pass of XLA's quick tanh opens all four gates.
_SLOPES = (0.5, 0.5, 1.0, 0.5)
# The forget gate's 1 starts the cell remembering.
_OFFSETS = (0.0, 1.0, 0.0, 0.0)


class _Gates(NamedTuple):
    """After `_squash`, so each is between -1 and 1."""

    enter: jax.Array
    forget: jax.Array
    candidate: jax.Array
    leave: jax.Array

    @classmethod
    def of(cls, squashed: jax.Array) -> "_Gates":
        return cls(*jnp.split(squashed, 4, axis=-1))

    @classmethod
    def read(cls, packed: jax.Array, window: Window) -> "_Gates":
        # XLA would not vectorise a kernel that took the parts of one slice.
        return cls(*(window.read(packed, part, 4) for part in range(4)))

    def next_cell(self, cell: jax.Array) -> jax.Array:
        return ((1 + self.forget) * cell + (1 + self.enter) * self.candidate) / 2

    def hidden(self, cell: jax.Array) -> jax.Array:
        return (1 + self.leave) * jnp.tanh(cell) / 2

    def pull_back(self, cell: jax.Array, to_hidden: jax.Array, to_cell: jax.Array) -> LstmState:
        """The gradients of the raw gates, as (lanes, 4, width), and of the cell before this one."""
        enter, forget, candidate, leave = self
        shown, remembered = jnp.tanh(cell), cell - (1 + enter) * candidate / 2
        to_cell += to_hidden * (1 + leave) * (1 - shown**2) / 2
        parts = (
            to_cell * candidate * (1 - enter**2) / 4,
            to_cell * remembered * (1 - forget) / 2,
            to_cell * (1 + enter) * (1 - candidate**2) / 2,
            to_hidden * shown * (1 - leave**2) / 4,
        )
        # A stack, as one kernel instead of five.
        shape = len(cell), 4, cell.shape[-1]
        spread = (jnp.broadcast_to(x[:, None], shape) for x in parts)
        to_gates = jax.lax.select_n(jax.lax.broadcasted_iota(jnp.int32, shape, 1), *spread)
        return to_gates, to_cell * (1 + forget) / 2


def lstm_cell(gate_inputs: jax.Array, cell: jax.Array) -> LstmState:
    """The next hidden state and cell, from the input, forget, cell and output gates."""
    gates = _Gates.of(_squash(gate_inputs))
    cell = gates.next_cell(cell)
    return gates.hidden(cell), cell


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
    A forward pass over lanes that are not shared may start from `first`.
    """
    chex.assert_is_divisible(gate_inputs.shape[-1], 4)
    shape = layout.real.shape[1], gate_inputs.shape[-1] // 4
    assert first is None or (len(layout.mask) == shape[0] and not reverse)
    first = jnp.zeros(shape, gate_inputs.dtype) if first is None else layout.by_lane(first)
    one_step = _opened(recurrent, first, jnp.int32(0))
    all_steps = _opened(recurrent, _blank_states(gate_inputs), _step_numbers(layout))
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
    def advance(step: jax.Array, state: LstmState, packed: tuple) -> tuple[LstmState, tuple]:
        # Each array is read back after it is written, so that XLA can work in place.
        (squashed, cells), now = packed, layout.window(step)
        squashed = now.write(squashed, _squash(now.read(squashed) + one_step(state[0], step)))
        gates = _Gates.read(squashed, now)
        cells = now.write(cells, gates.next_cell(state[1]))
        return (gates.hidden(now.read(cells)), now.read(cells)), (squashed, cells)

    packed = gate_inputs, _blank_states(gate_inputs)
    squashed, cells = _over_steps(advance, layout, reverse, (first, first), packed)[1]
    states = _Gates.of(squashed).hidden(cells)
    return states, (one_step, all_steps, layout, first, squashed, cells, states)


def _backward(reverse: bool, kept: tuple, to_states: jax.Array) -> tuple:
    """The weights' gradient is one large product after the scan, not a small one in each step."""
    one_step, all_steps, layout, first, squashed, cells, states = kept
    earlier = layout.shift(states, -1 if reverse else 1)
    earlier = earlier if reverse else layout.window(0).write(earlier, first)

    def retreat(step: jax.Array, to_state: LstmState, to_gates: jax.Array) -> tuple:
        now = layout.window(step)
        cell, to_hidden = now.read(cells), to_state[0] + now.read(to_states)
        own, to_cell = _Gates.read(squashed, now).pull_back(cell, to_hidden, to_state[1])
        to_gates = now.write(to_gates, own)
        pull_back = jax.vjp(lambda x: one_step(x, step), now.read(earlier))[1]
        return (*pull_back(now.read(to_gates).reshape(len(cell), -1)), to_cell), to_gates

    zero, blank = jnp.zeros_like(first), jnp.zeros_like(squashed).reshape(*cells.shape[:-1], 4, -1)
    to_first, to_gates = _over_steps(retreat, layout, not reverse, (zero, zero), blank)
    steps, to_gates = _step_numbers(layout), to_gates.reshape(squashed.shape)
    (to_weights,) = jax.vjp(lambda function: function(earlier, steps), all_steps)[1](to_gates)
    return None, to_weights, None, to_first[0] + to_first[1], to_gates


_scan.defvjp(_forward, _backward)


def _over_steps(
    take_step: Callable, layout: Layout, reverse: bool, state: LstmState, packed: Any
) -> tuple[LstmState, Any]:
    """Loop `take_step(step, state, packed)`, which returns both. No state leaves its row."""

    def body(carry: tuple) -> tuple:
        step, (state, packed) = carry[0], take_step(*carry)
        goes_on = at_step(layout.carries_on if reverse else layout.carries_on[1:], step)
        state = tuple(zero_padding(x, goes_on) for x in state)
        return step - 1 if reverse else step + 1, state, packed

    count = jnp.int32(layout.steps)
    first = count - 1 if reverse else jnp.int32(0), state, packed
    return jax.lax.while_loop(lambda x: (x[0] >= 0) & (x[0] < count), body, first)[1:]


def _blank_states(gates: jax.Array) -> jax.Array:
    return jnp.zeros((*gates.shape[:-1], gates.shape[-1] // 4), gates.dtype)


def _step_numbers(layout: Layout) -> jax.Array:
    """The step of each entry along the first axis of a packed array."""
    positions = layout.positions
    return positions.reshape(len(positions), -1)[:, 0] % layout.mask.shape[1]


def _squash(gates: jax.Array) -> jax.Array:
    def by_gate(values: tuple[float, ...]) -> np.ndarray:
        repeated = np.repeat(np.array(values, np.float32), gates.shape[-1] // 4)
        return repeated.reshape((1,) * (gates.ndim - 1) + (-1,))

    return jnp.tanh(by_gate(_SLOPES) * (gates + by_gate(_OFFSETS)))
