"""Data parallelism: every device holds the model, and a share of each batch's rows."""

import functools
from typing import TypeVar

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

_Tree = TypeVar("_Tree")


def device_count() -> int:
    return _mesh().size


def process() -> tuple[int, int]:
    """This process's number among those whose devices are in the mesh, and how many they are."""
    members = sorted({device.process_index for device in _mesh().devices.flat})
    return members.index(jax.process_index()), len(members)


def replicate(tree: _Tree) -> _Tree:
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec()))


def shard_rows(tree: _Tree, axis: int = 0) -> _Tree:
    """Spread the rows, which lie along `axis`, over the devices."""
    return jax.device_put(tree, NamedSharding(_mesh(), PartitionSpec(*[None] * axis, "rows")))


@functools.cache
def _mesh() -> Mesh:
    # Explicit axes would need a sharding rule for every lookup of an embedding.
    return Mesh(jax.local_devices(), ("rows",), axis_types=(AxisType.Auto,))
