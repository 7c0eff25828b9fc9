"""How the steps of a batch of sequences lie in an array: every one of them, or only the real ones.

Work that treats each step alike can run on either, between `pack` and `unpack`. A scan runs along
lanes, each of which holds a row, or two rows one after the other.
"""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax.models.sequences import zero_padding

# With a larger share of real steps, fewer lanes save less than their further steps cost.
_SPARSE = 0.75


@dataclasses.dataclass(frozen=True)
class Window:
    """One step of every lane, in any packed array."""

    start: jax.Array
    real: jax.Array
    # Its extent along the leading axes.
    shape: tuple[int, ...]

    def read(self, packed: jax.Array, part: int = 0, parts: int = 1) -> jax.Array:
        """One of the last axis's equal parts. Lanes that are not real get any finite numbers."""
        width, inner = packed.shape[-1] // parts, packed.shape[len(self.shape) : -1]
        corner = self._corner(packed, part * width)
        values = jax.lax.dynamic_slice(
            packed, corner, (*self.shape, *inner, width), allow_negative_indices=False
        )
        return values.reshape(-1, *inner, width)

    def write(self, packed: jax.Array, values: jax.Array) -> jax.Array:
        """Only to the lanes in which the step is real."""
        real = jnp.expand_dims(self.real, range(1, values.ndim))
        kept = jnp.where(real, values, self.read(packed)).reshape(*self.shape, *values.shape[1:])
        return jax.lax.dynamic_update_slice(
            packed, kept, self._corner(packed, 0), allow_negative_indices=False
        )

    def _corner(self, packed: jax.Array, column: int) -> list:
        return [self.start, *np.zeros(packed.ndim - 2, np.int32), np.int32(column)]


@dataclasses.dataclass(frozen=True)
class Layout(abc.ABC):
    # (batch, steps), true for the real steps, which lead.
    mask: jax.Array
    # (steps + 1, lanes): whether each step of a lane is real.
    real: jax.Array
    # The same, but false where a lane's second row begins, which the state before must not reach.
    carries_on: jax.Array

    @property
    @abc.abstractmethod
    def steps(self) -> Any:
        """How many steps a scan has to take."""

    @abc.abstractmethod
    def pack(self, x: jax.Array) -> jax.Array:
        """From (batch, steps, ...)."""

    @abc.abstractmethod
    def unpack(self, packed: jax.Array) -> jax.Array:
        """To (batch, steps, width), with zeros on padding."""

    @abc.abstractmethod
    def by_lane(self, x: jax.Array) -> jax.Array:
        """From (batch, ...), where lanes are not shared."""

    @abc.abstractmethod
    def window(self, step: Any) -> Window: ...

    def shift(self, packed: jax.Array, by: int) -> jax.Array:
        """What each row had `by` steps before, which is 1 or -1, and zeros past its ends."""
        whole = self.unpack(packed)
        edges = (0, 0, 0), (by, -by, 0), (0, 0, 0)
        return self.pack(jax.lax.pad(whole, jnp.zeros((), whole.dtype), edges))

    @property
    def positions(self) -> jax.Array:
        """Where each packed step lies in the flattened (batch, steps)."""
        return self.pack(jnp.arange(self.mask.size).reshape(self.mask.shape))


def lay_out(mask: jax.Array, room: int | None = None, *, share_lanes: bool = False) -> Layout:
    """`room` is the most real steps that such a batch has, if an empty row counts as one.

    Without it, the padding stays. Lanes are shared only where that saves work.
    """
    mask = jnp.asarray(mask)
    if room is None:
        real = jnp.pad(mask.T, ((0, 1), (0, 0)))
        return _Whole(mask, real, real)
    (batch, steps), lengths = mask.shape, mask.sum(axis=1)
    rows = _lanes(lengths, share_lanes and not batch % 2 and room <= _SPARSE * mask.size)
    ends, lanes = jnp.cumsum(lengths[rows], axis=0), rows.shape[1]
    step = jnp.arange(len(rows) * steps + 1)[:, None]
    real = step < ends[-1:]
    # The first step has a place for every lane, so that no window starts before the array.
    starts = jnp.cumsum((real & (step > 0)).sum(axis=1))
    in_lane = (ends - lengths[rows])[..., None] + jnp.arange(steps)[None, None]
    by_lane = starts[in_lane] + jnp.arange(lanes)[None, :, None]
    # Padding and spare room point past the end, where a read gives zeros.
    slots = jnp.where(mask, jnp.zeros(mask.shape, int).at[rows].set(by_lane), room).ravel()
    places = jnp.full(room, mask.size).at[slots].set(jnp.arange(mask.size), mode="drop")
    return _Packed(mask, real, real & (step != ends[:1]), rows[0], starts, slots, places)


def _lanes(lengths: jax.Array, shared: bool) -> jax.Array:
    """The rows of each lane, as (1 or 2, lanes), from the shortest lane to the longest."""
    rows = jnp.argsort(lengths)
    if not shared:
        return rows[None]
    # The longest row with the shortest, and so on, which makes the lanes about equally long.
    short, long = jnp.split(rows, 2)
    pairs = jnp.stack([long[::-1], short])
    return pairs[:, jnp.argsort(lengths[pairs].sum(axis=0))]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Whole(Layout):
    """(steps, batch, ...), in which rows can be spread over devices."""

    @property
    def steps(self) -> int:
        return self.mask.shape[1]

    def pack(self, x: jax.Array) -> jax.Array:
        return x.swapaxes(0, 1)

    def unpack(self, packed: jax.Array) -> jax.Array:
        return zero_padding(packed.swapaxes(0, 1), self.mask)

    def by_lane(self, x: jax.Array) -> jax.Array:
        return x

    def window(self, step: Any) -> Window:
        return Window(jnp.int32(step), at_step(self.real, step), (1, len(self.mask)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Packed(Layout):
    """(room, ...): each step's real lanes, step after step.

    Short lanes come first, so a step is the end of a window as wide as all the lanes. XLA fuses
    the slice of a window into its arithmetic, which it cannot do with picked rows.
    """

    rows: jax.Array
    # Where each step's window starts.
    starts: jax.Array
    # From the flattened (batch, steps) to the room, and back.
    slots: jax.Array
    places: jax.Array

    @property
    def steps(self) -> jax.Array:
        return self.real[:, -1].sum()

    def pack(self, x: jax.Array) -> jax.Array:
        return _move(x.reshape(-1, *x.shape[2:]), self.places, self.slots)

    def unpack(self, packed: jax.Array) -> jax.Array:
        return _move(packed, self.slots, self.places).reshape(*self.mask.shape, -1)

    def by_lane(self, x: jax.Array) -> jax.Array:
        return x[self.rows]

    def window(self, step: Any) -> Window:
        return Window(at_step(self.starts, step), at_step(self.real, step), (len(self.rows),))


def at_step(x: jax.Array, step: Any) -> jax.Array:
    """`x[step]`, with no operations to wrap a negative step round."""
    return jax.lax.dynamic_index_in_dim(x, step, keepdims=False, allow_negative_indices=False)


@jax.custom_vjp
def _move(x: jax.Array, sources: jax.Array, destinations: jax.Array) -> jax.Array:
    """No row is taken twice, so the gradient is a move back, and needs no sum."""
    return x.at[sources].get(mode="fill", fill_value=0, wrap_negative_indices=False)


_move.defvjp(
    lambda x, sources, destinations: (_move(x, sources, destinations), (destinations, sources)),
    lambda back, gradient: (_move(gradient, *back), None, None),
)
