"""Data parallelism: every device holds the model, and a share of each batch's rows."""

from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fusion_jax import machine

_Tree = TypeVar("_Tree")


def device_count() -> int:
    return _mesh().size


def process() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return jax.process_index(), jax.process_count()


def replicate(tree: _Tree) -> _Tree:
    """Every process must give the same values."""
    everywhere = NamedSharding(_mesh(), PartitionSpec())
    if jax.process_count() == 1:
        return jax.device_put(tree, everywhere)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return jax.device_put(leaf, everywhere)
        return jax.make_array_from_process_local_data(everywhere, np.asarray(leaf))

    return jax.tree.map(place, tree)


def shard_rows(tree: _Tree, axis: int = 0) -> _Tree:
    """Spread this process's share of the rows, which lie along `axis`, over its devices."""
    spread = NamedSharding(_mesh(), PartitionSpec(*[None] * axis, "rows"))
    if jax.process_count() == 1:
        return jax.device_put(tree, spread)
    return jax.make_array_from_process_local_data(spread, tree)


def fetch(tree: _Tree) -> _Tree:
    """Whole arrays on the host, with the rows that other processes hold."""
    return jax.device_get(tree if jax.process_count() == 1 else replicate(tree))


def _mesh() -> Mesh:
    # Explicit axes would need a sharding rule for every lookup of an embedding.
    return Mesh(machine.devices(), ("rows",), axis_types=(AxisType.Auto,))
