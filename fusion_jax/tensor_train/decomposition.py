"""Fitting cores to a given matrix. NumPy in float64, on the host."""

from collections.abc import Callable, Sequence

import numpy as np

from fusion_jax.errors import UserError
from fusion_jax.tensor_train.gauge import balanced, root_mean_square
from fusion_jax.tensor_train.shapes import Array, TTShape

_MOST_SWEEPS = 200
# Stop once a sweep removes less than this share of the error.
_LEAST_GAIN = 1e-4


def tt_svd(matrix: Array, shape: TTShape) -> list[np.ndarray]:
    """float32 cores of exactly `shape` whose matrix approximates `matrix` in its top left corner.

    TT-SVD (Oseledets, 2011) gives the start. Alternating least squares then improves it, and
    leaves the padding free to take whatever values help the fit.
    """
    matrix = checked_matrix(matrix, shape)
    target, known = place(matrix, np.arange(matrix.shape[1]), shape)
    return finish(refine(target, known, truncated_svd(target, shape)), shape)


def checked_matrix(matrix: Array, shape: TTShape) -> np.ndarray:
    """`matrix` in float64, if `shape` can hold it."""
    matrix = np.asarray(matrix)
    if matrix.ndim != 2 or not matrix.size or np.iscomplexobj(matrix):
        raise UserError(f"expected a real (out, in) matrix, not {matrix.dtype} {matrix.shape}.")
    if matrix.shape[0] > shape.out_size or matrix.shape[1] > shape.in_size:
        raise UserError(
            f"a matrix of shape {matrix.shape} does not fit modes that cover (out, in) = "
            f"({shape.out_size}, {shape.in_size}): use larger modes."
        )
    matrix = matrix.astype(np.float64)
    if not np.isfinite(matrix).all():
        raise UserError("the matrix holds NaN or infinity: only finite weights can be decomposed.")
    return matrix


def place(matrix: np.ndarray, ports: np.ndarray, shape: TTShape) -> tuple[np.ndarray, np.ndarray]:
    """A full-size target with column i of `matrix` at ports[i], and the mask of those entries."""
    target = np.zeros((shape.out_size, shape.in_size))
    known = np.zeros_like(target)
    target[: len(matrix), ports] = matrix
    known[: len(matrix), ports] = 1
    return target, known


def truncated_svd(target: np.ndarray, shape: TTShape) -> list[np.ndarray]:
    """Plain TT-SVD of a full-size matrix, at the ranks of `shape.trimmed()`."""
    shape = shape.trimmed()

    def leading_directions(bond: int, unfolding: np.ndarray) -> np.ndarray:
        return np.linalg.svd(unfolding, full_matrices=False)[0][:, : shape.ranks[bond]]

    return _peel(target, shape, leading_directions)


def sweep(target: np.ndarray, cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """One pass of alternating least squares towards a full-size matrix. The error cannot rise."""
    tails = _tails(cores)

    # Only the span of a core's least-squares solution matters, since the next core is refitted.
    def best_directions(bond: int, unfolding: np.ndarray) -> np.ndarray:
        return np.linalg.qr(unfolding @ tails[bond].T)[0]

    return _peel(target, TTShape.of(cores), best_directions)


def refine(target: np.ndarray, known: np.ndarray, cores: list[np.ndarray]) -> list[np.ndarray]:
    """Sweeps until the error on the known entries settles. The rest are imputed from the fit."""
    last_error = np.inf
    for _ in range(_MOST_SWEEPS):
        fitted = host_matrix(cores)
        residual = known * (target - fitted)
        error = float(np.linalg.norm(residual))
        if error >= (1 - _LEAST_GAIN) * last_error:
            break
        cores, last_error = sweep(fitted + residual, cores), error
    return cores


def finish(cores: Sequence[np.ndarray], shape: TTShape) -> list[np.ndarray]:
    """The same matrix as balanced float32 cores of exactly `shape`, ready to be trained.

    A spare slice is zero in the core after its bond, so it adds nothing, and non-zero in the core
    before, so the zeros get a gradient. The SVD leaves unused slices so; added ones are made so.
    """
    rng = np.random.default_rng(0)
    widened = []
    for core, (left, m, n, right) in zip(
        truncated_svd(host_matrix(cores), shape), shape.core_shapes, strict=True
    ):
        wide = np.zeros((left, m, n, right))
        spare = rng.standard_normal((*core.shape[:3], right - core.shape[3])) * root_mean_square(
            core
        )
        wide[: len(core)] = np.concatenate([core, spare], axis=3)
        widened.append(wide)
    return [core.astype(np.float32) for core in balanced(widened)]


def host_matrix(cores: Sequence[np.ndarray]) -> np.ndarray:
    """`to_matrix` in the cores' own precision, which JAX would cut to float32."""
    shape = TTShape.of(cores)
    paired = _tails(cores)[0].reshape([size for core in cores for size in core.shape[1:3]])
    axes = range(paired.ndim)
    return paired.transpose(*axes[::2], *axes[1::2]).reshape(shape.out_size, shape.in_size)


def _tails(cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Entry k is the product of cores k onwards, as a (ranks[k], everything else) matrix."""
    tails = [np.ones((1, 1))]
    for core in reversed(cores):
        tails.append((core.reshape(-1, core.shape[3]) @ tails[-1]).reshape(len(core), -1))
    return tails[::-1]


def _peel(
    target: np.ndarray, shape: TTShape, directions: Callable[[int, np.ndarray], np.ndarray]
) -> list[np.ndarray]:
    """Splits off core after core, each the orthonormal `directions` of what is left."""
    count = len(shape.in_modes)
    pairs = [axis for k in range(count) for axis in (k, count + k)]
    rest = target.reshape(shape.out_modes + shape.in_modes).transpose(pairs)
    cores = []
    for bond, (left, m, n, right) in enumerate(shape.core_shapes[:-1], start=1):
        unfolding = rest.reshape(left * m * n, -1)
        basis = directions(bond, unfolding)
        cores.append(basis.reshape(left, m, n, right))
        rest = basis.T @ unfolding
    return [*cores, rest.reshape(shape.core_shapes[-1])]
