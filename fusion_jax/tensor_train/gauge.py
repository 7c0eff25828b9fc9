"""Changes to cores that leave their matrix as it is. NumPy, on the host."""

from collections.abc import Sequence

import numpy as np


def right_orthogonal(cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cores whose slices `core[j]` are orthonormal, but for the first: it has the matrix's norm."""
    cores = list(cores)
    for k in reversed(range(1, len(cores))):
        basis, weights = np.linalg.qr(cores[k].reshape(len(cores[k]), -1).T)
        cores[k] = basis.T.reshape(-1, *cores[k].shape[1:])
        cores[k - 1] = cores[k - 1] @ weights.T
    return cores


def balanced(cores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Cores with equal mean squares, so that one learning rate suits them all."""
    scales = np.array([root_mean_square(core) for core in cores])
    if not scales.all():
        return list(cores)
    common = np.exp(np.log(scales).mean())
    return [core * (common / scale) for core, scale in zip(cores, scales, strict=True)]


def root_mean_square(array: np.ndarray) -> float:
    return float(np.linalg.norm(array) / np.sqrt(array.size))
