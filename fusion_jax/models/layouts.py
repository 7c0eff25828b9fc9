"""How the steps of a batch of sequences lie in an array: every one of them, or only the real ones.

Work that treats each step alike can run on either, between `pack` and `unpack`.
"""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from fusion_jax.models.sequences import zero_padding

# With a larger share of real steps, fewer lanes save less than their further steps cost.
_SPARSE = 0.75


@dataclasses.dataclass(frozen=True)
class Layout(abc.ABC):
    # (batch, steps), true for the real steps, which lead.
    mask: jax.Array
    # Whether a scan can write to the array that it reads. If not, XLA would copy it in each step.
    overwrites: ClassVar[bool]

    @property
    @abc.abstractmethod
    def lanes(self) -> jax.Array:
        """The mask as a scan meets it: (lanes, steps). Unless they are shared, a lane is a row."""

    def with_shared_lanes(self) -> "Layout":
        """Where that saves work, two rows follow each other in a lane, with padding between."""
        return self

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
    def read(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        """One step of every lane, as (lanes, width). It may hold anything finite on padding."""

    @abc.abstractmethod
    def write(self, packed: jax.Array, step: jax.Array, values: jax.Array) -> jax.Array: ...

    @property
    def positions(self) -> jax.Array:
        """Where each packed step lies in the flattened (batch, steps)."""
        return self.pack(jnp.arange(self.mask.size).reshape(self.mask.shape))


def lay_out(mask: jax.Array, room: int | None = None) -> Layout:
    """`room` is the most real steps that such a batch has. Without it, the padding stays."""
    mask = jnp.asarray(mask)
    if room is None:
        return _Whole(mask)
    # Padding and spare room point past the end, where a read gives zeros and a write is dropped.
    slots = jnp.where(mask, jnp.cumsum(mask).reshape(mask.shape) - 1, room).ravel()
    places = jnp.full(room, mask.size).at[slots].set(jnp.arange(mask.size), mode="drop")
    return _Packed(mask, slots, places, slots.reshape(mask.shape))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Whole(Layout):
    """(steps, batch, ...), in which rows can be spread over devices."""

    overwrites: ClassVar[bool] = False

    @property
    def lanes(self) -> jax.Array:
        return self.mask

    @property
    def steps(self) -> int:
        return self.mask.shape[1]

    def pack(self, x: jax.Array) -> jax.Array:
        return x.swapaxes(0, 1)

    def unpack(self, packed: jax.Array) -> jax.Array:
        return zero_padding(packed.swapaxes(0, 1), self.mask)

    def read(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(packed, step, keepdims=False)

    def write(self, packed: jax.Array, step: jax.Array, values: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_index_in_dim(packed, values, step, 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Packed(Layout):
    """(room, ...): the real steps, row after row."""

    # From the flattened (batch, steps) to the room, and back.
    slots: jax.Array
    places: jax.Array
    # (lanes, steps): the slots in the order of a scan.
    route: jax.Array
    overwrites: ClassVar[bool] = True

    @property
    def lanes(self) -> jax.Array:
        return self.route < len(self.places)

    def with_shared_lanes(self) -> Layout:
        (rows, steps), room = self.mask.shape, len(self.places)
        if rows % 2 or room > _SPARSE * self.mask.size:
            return self
        # The longest row with the shortest, and so on, which makes the lanes about equally long.
        lengths = self.mask.sum(axis=1)
        short, long = jnp.split(jnp.argsort(lengths)[:, None], 2)
        step, handover = jnp.arange(2 * steps + 1)[None], lengths[long[::-1]] + 1
        row = jnp.where(step < handover, long[::-1], short)
        step = jnp.where(step < handover, step, step - handover)
        return dataclasses.replace(
            self, route=self.route.at[row, step].get(mode="fill", fill_value=room)
        )

    @property
    def steps(self) -> jax.Array:
        return (self.lanes * jnp.arange(1, self.route.shape[1] + 1)[None]).max()

    def pack(self, x: jax.Array) -> jax.Array:
        return _move(x.reshape(-1, *x.shape[2:]), self.places, self.slots)

    def unpack(self, packed: jax.Array) -> jax.Array:
        return _move(packed, self.slots, self.places).reshape(*self.mask.shape, -1)

    def read(self, packed: jax.Array, step: jax.Array) -> jax.Array:
        return packed.at[self.route[:, step]].get(mode="clip", wrap_negative_indices=False)

    def write(self, packed: jax.Array, step: jax.Array, values: jax.Array) -> jax.Array:
        return packed.at[self.route[:, step]].set(values, mode="drop", wrap_negative_indices=False)


@jax.custom_vjp
def _move(x: jax.Array, sources: jax.Array, destinations: jax.Array) -> jax.Array:
    """No row is taken twice, so the gradient is a move back, and needs no sum."""
    return x.at[sources].get(mode="fill", fill_value=0, wrap_negative_indices=False)


_move.defvjp(
    lambda x, sources, destinations: (_move(x, sources, destinations), (destinations, sources)),
    lambda back, gradient: (_move(gradient, *back), None, None),
)
