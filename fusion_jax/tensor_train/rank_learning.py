"""Learning ranks while training, after Hawkins, Liu and Zhang (SIAM J. Math. Data Sci. 4, 2022).

Each slice of a rank has a Gaussian prior with a variance of its own. Re-estimating the variance at
every step makes the penalty act as the logarithm of the slice's size: weak slices are driven to
zero, and strong ones are barely touched.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax.errors import UserError
from fusion_jax.tensor_train.gauge import balanced, right_orthogonal
from fusion_jax.tensor_train.shapes import Array, TTShape

# Both are shares of the strongest slice. Dead slices sit at the floor or jitter just above it, so
# the threshold must be well clear of it.
FLOOR = 1e-3
THRESHOLD = 2e-2


def slice_variances(blocks: Sequence[Array], floor: float = FLOOR) -> jax.Array:
    """The most probable variance of each of the R slices on the blocks' leading axis.

    It carries no gradient, so it can be computed inside the loss. `floor` is relative to the
    strongest slice, and bounds the pull on a dead one.
    """
    energies = jax.lax.stop_gradient(_slice_energies(blocks))
    variances = energies / (sum(block.size // len(block) for block in blocks) + 1)
    # Blocks that are all zero must not give 0 / 0.
    return jnp.maximum(variances, jnp.maximum(floor * variances.max(), 1e-30))


def slice_penalty(blocks: Sequence[Array], variances: Array) -> jax.Array:
    """Σ entry² / (2 · its slice's variance). Add β times this to the mean loss."""
    return jnp.sum(_slice_energies(blocks) / (2 * variances))


def bond_variances(cores: Sequence[Array], floor: float = FLOOR) -> list[jax.Array]:
    """`slice_variances` for each bond between two cores."""
    return [slice_variances(blocks, floor) for blocks in _bond_blocks(cores)]


def bond_penalty(cores: Sequence[Array], variances: Sequence[Array]) -> jax.Array:
    """`slice_penalty` summed over the bonds. It is zero for one core."""
    bonds = zip(_bond_blocks(cores), variances, strict=True)
    return sum((slice_penalty(*bond) for bond in bonds), start=jnp.zeros(()))


def kept_slices(variances: Array, threshold: float = THRESHOLD) -> np.ndarray:
    """The indices of the slices above `threshold` times the strongest, which is always kept."""
    if not 0 <= threshold < 1:
        raise UserError(f"threshold is a share of the strongest slice, in [0, 1), not {threshold}.")
    variances = np.asarray(variances)
    kept = variances > threshold * variances.max()
    kept[variances.argmax()] = True
    return np.flatnonzero(kept)


def prune_cores(cores: Sequence[Array], threshold: float = THRESHOLD) -> list[np.ndarray]:
    """Smaller cores, without each bond's singular values below `threshold` times its largest.

    Singular values depend on the matrix alone, so neither the way that scale is shared between
    cores nor slices that repeat each other can mislead the cut. If a rank falls, the cores come
    back in a new, balanced basis; if none does, they come back unchanged.
    """
    shape = TTShape.of(cores)
    given = [np.array(core) for core in cores]
    if not all(np.isfinite(core).all() for core in given):
        raise UserError("the cores hold NaN or infinity: only finite weights can be pruned.")
    pruned = right_orthogonal([core.astype(np.result_type(core, np.float64)) for core in given])
    for k in range(len(pruned) - 1):
        unfolding = pruned[k].reshape(-1, pruned[k].shape[3])
        basis, strengths, mixing = np.linalg.svd(unfolding, full_matrices=False)
        kept = kept_slices(strengths, threshold)
        pruned[k] = basis[:, kept].reshape(*pruned[k].shape[:3], len(kept))
        pruned[k + 1] = np.tensordot(strengths[kept, None] * mixing[kept], pruned[k + 1], axes=1)
    # A cut can leave an earlier bond wider than the next core can use.
    pruned = right_orthogonal(pruned)
    if TTShape.of(pruned) == shape:
        return given
    return [core.astype(np.result_type(given[0], np.float32)) for core in balanced(pruned)]


def _slice_energies(blocks: Sequence[Array]) -> jax.Array:
    if len({block.shape[:1] for block in blocks}) != 1:
        shapes = [block.shape for block in blocks]
        raise UserError(f"blocks must share their leading axis, the slices, but are {shapes}.")
    entries = jnp.concatenate([block.reshape(len(block), -1) for block in blocks], axis=1)
    return jnp.sum((entries * entries.conj()).real, axis=1)


def _bond_blocks(cores: Sequence[Array]) -> list[tuple[Array, Array]]:
    # A variance governs both sides of its bond. With one side only, a slice could escape the
    # penalty by shrinking there and growing on the other.
    return [(jnp.moveaxis(before, 3, 0), after) for before, after in itertools.pairwise(cores)]
