"""Parameters as an optimiser meets them, with each group's small ones joined into an array or two.

XLA compiles and runs five kernels for each array that is stepped, however small it is.
"""

import collections
import dataclasses
import fnmatch
import functools
import math
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util

from fusion_jax.objectives import ParameterGroup

# Copying a larger one in and out would cost more than its own kernels.
_SMALL = 2**15

Path = tuple[str, ...]


class _Member(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    group: str
    bundle: str


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bundles:
    """On the host, joining and parting them compiles nothing."""

    arrays: dict[str, Any]
    # In the order of their paths.
    members: tuple[_Member, ...] = dataclasses.field(metadata={"static": True})
    # The tree's branches that hold no parameter.
    empty: tuple[Path, ...] = dataclasses.field(metadata={"static": True})

    @property
    def groups(self) -> set[str]:
        return {member.group for member in self.members}

    def of(self, groups: Collection[str]) -> "Bundles":
        members = tuple(x for x in self.members if x.group in groups)
        return Bundles({x.bundle: self.arrays[x.bundle] for x in members}, members, ())

    def replace(self, some: "Bundles") -> "Bundles":
        return dataclasses.replace(self, arrays=self.arrays | some.arrays)

    def tree(self) -> dict[str, Any]:
        """The parameters, as the model holds them."""
        flat: dict[Path, Any] = dict.fromkeys(self.empty, traverse_util.empty_node)
        for name, members in _by_bundle(self.members).items():
            parts = _split(self.arrays[name], [x.shape for x in members])
            flat |= {x.path: part for x, part in zip(members, parts, strict=True)}
        return traverse_util.unflatten_dict(flat)


def bundle(params: dict[str, Any], groups: Sequence[ParameterGroup]) -> Bundles:
    """Each parameter belongs to the first group that it matches."""
    flat, members = traverse_util.flatten_dict(params, keep_empty_nodes=True), []
    empty = tuple(sorted(path for path, x in flat.items() if x is traverse_util.empty_node))
    for path in sorted(flat.keys() - empty):
        name, array = "/".join(path), flat[path]
        group = next(x for x in groups if fnmatch.fnmatchcase(name, x.pattern))
        if group.elementwise and array.size <= _SMALL:
            name = f"{group.name}: {array.dtype} {'matrices' if array.ndim > 1 else 'vectors'}"
        members.append(_Member(path, array.shape, group.name, name))
    return _filled(Bundles({}, tuple(members), empty), params)


def parted(tree: Any) -> Any:
    """A tree on the host, with its parameters apart: a checkpoint knows nothing of bundles."""
    return jax.tree.map(lambda x: x.tree() if _is_bundles(x) else x, tree, is_leaf=_is_bundles)


def rejoined(like: Any, leaves: Iterable[np.ndarray]) -> Any:
    """From the leaves of a `parted` tree to one like this."""
    apart = jax.tree.unflatten(jax.tree.structure(parted(like)), leaves)
    return jax.tree.map(
        lambda x, own: _filled(x, own) if _is_bundles(x) else own, like, apart, is_leaf=_is_bundles
    )


def _filled(like: Bundles, tree: dict[str, Any]) -> Bundles:
    arrays = {
        name: _join([functools.reduce(operator.getitem, x.path, tree) for x in members])
        for name, members in _by_bundle(like.members).items()
    }
    return dataclasses.replace(like, arrays=arrays)


def _join(parts: list[Any]) -> Any:
    """A lone part may be anything that an optimiser keeps, and a masked one is no array."""
    if len(parts) == 1 or isinstance(parts[0], optax.MaskedNode):
        return parts[0]
    joined = np.concatenate([np.ravel(x) for x in parts])
    # Weight decay tells matrices by their axes.
    return joined[None] if parts[0].ndim > 1 else joined


def _split(joined: Any, shapes: list[tuple[int, ...]]) -> list[Any]:
    if len(shapes) == 1 or isinstance(joined, optax.MaskedNode):
        return [joined] * len(shapes)
    split: Any = np.split if isinstance(joined, np.ndarray) else jnp.split
    parts = split(joined.ravel(), np.cumsum([math.prod(x) for x in shapes[:-1]]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _by_bundle(members: Iterable[_Member]) -> dict[str, list[_Member]]:
    found = collections.defaultdict(list)
    for member in members:
        found[member.bundle].append(member)
    return found


def _is_bundles(node: Any) -> bool:
    return isinstance(node, Bundles)
