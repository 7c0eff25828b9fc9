"""Parameters as an optimiser meets them, with each group's small ones joined into an array or two.

XLA compiles and runs five kernels for each array that is stepped, however small it is.
"""

import collections
import dataclasses
import fnmatch
import itertools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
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
            parts = [array := self.arrays[name]]
            if len(members) > 1:
                split = np.split if isinstance(array, np.ndarray) else jnp.split
                parts = split(array.ravel(), np.cumsum([math.prod(x.shape) for x in members[:-1]]))
            flat |= {x.path: part.reshape(x.shape) for x, part in zip(members, parts, strict=True)}
        return traverse_util.unflatten_dict(flat)


def bundle(params: dict[str, Any], groups: Sequence[ParameterGroup]) -> Bundles:
    """Each parameter belongs to the first group that it matches."""
    flat, members = traverse_util.flatten_dict(params, keep_empty_nodes=True), []
    empty = tuple(sorted(path for path, x in flat.items() if x is traverse_util.empty_node))
    for path in sorted(flat.keys() - empty):
        name, shape = "/".join(path), np.shape(flat[path])
        group = next(x for x in groups if fnmatch.fnmatchcase(name, x.pattern))
        if group.elementwise and math.prod(shape) <= _SMALL:
            name = f"{group.name}:{'matrices' if len(shape) > 1 else 'vectors'}"
        members.append(_Member(path, shape, group.name, name))
    return _filled(Bundles({}, tuple(members), empty), (flat[x.path] for x in members))


def parted(tree: Any) -> list[np.ndarray]:
    """The host arrays of a tree, a parameter at a time. A checkpoint knows nothing of bundles."""
    whole = jax.tree.map(lambda x: x.tree() if _is_bundles(x) else x, tree, is_leaf=_is_bundles)
    return jax.tree.leaves(whole)


def rejoined(like: Any, leaves: Iterable[np.ndarray]) -> Any:
    """The inverse of `parted`."""
    left = iter(leaves)
    return jax.tree.map(
        lambda x: _filled(x, left) if _is_bundles(x) else next(left), like, is_leaf=_is_bundles
    )


def _filled(like: Bundles, leaves: Iterable[Any]) -> Bundles:
    taken = itertools.islice(leaves, len(like.members))
    by_member, arrays = dict(zip(like.members, taken, strict=True)), {}
    for name, members in _by_bundle(like.members).items():
        arrays[name] = by_member[members[0]]
        if len(members) > 1:
            joined = np.concatenate([np.asarray(by_member[x]).ravel() for x in members])
            # Weight decay tells matrices by their axes.
            arrays[name] = joined[None] if len(members[0].shape) > 1 else joined
    return dataclasses.replace(like, arrays=arrays)


def _by_bundle(members: Iterable[_Member]) -> dict[str, list[_Member]]:
    found = collections.defaultdict(list)
    for member in members:
        found[member.bundle].append(member)
    return found


def _is_bundles(node: Any) -> bool:
    return isinstance(node, Bundles)
