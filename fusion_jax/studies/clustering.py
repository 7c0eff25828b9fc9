"""How clustered a set of (rows, width) vectors is. All distances are Euclidean."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

_CLUSTERS = range(2, 9)


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Centred, so that a large common offset does not swamp them with rounding.
    a, b = (x.astype(np.float64) - b.mean(axis=0) for x in (a, b))
    squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squares, 0))


def principal_components(vectors: np.ndarray) -> np.ndarray:
    """The vectors on their principal axes, the widest first. There are at least two columns."""
    centred = vectors.astype(np.float64) - vectors.mean(axis=0, dtype=np.float64)
    left, sizes, _ = np.linalg.svd(centred, full_matrices=False)
    return np.pad(left * sizes, [(0, 0), (0, max(0, 2 - len(sizes)))])


def effective_dimensions(components: np.ndarray) -> float:
    """The participation ratio of the variances: d for a ball in d dimensions, 1 for a line."""
    variances = components.var(axis=0)
    return float(variances.sum() ** 2 / (variances**2).sum()) if variances.any() else 0.0


def silhouette(apart: np.ndarray, labels: np.ndarray) -> float:
    """Rousseeuw's mean silhouette, from the distances. A row alone in its class counts as 0."""
    _, numbers, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return 0.0
    is_member = numbers[:, None] == np.arange(len(sizes))
    sums, mates = apart @ is_member, sizes[numbers] - 1
    own = sums[is_member] / np.maximum(mates, 1)
    other = np.where(is_member, np.inf, sums / sizes).min(axis=1)
    larger = np.maximum(own, other)
    counts = (mates > 0) & (larger > 0)
    return float(np.divide(other - own, larger, np.zeros(len(own)), where=counts).mean())


def k_means_silhouette(vectors: np.ndarray) -> float:
    """With no labels: the best silhouette that k-means finds, over a few numbers of clusters."""
    apart, distinct = distances(vectors, vectors), len(np.unique(vectors.round(6), axis=0))
    with warnings.catch_warnings():
        # A cluster that ends up empty only means fewer of them.
        warnings.simplefilter("ignore", UserWarning)
        found = [kmeans2(vectors, k, minit="++", seed=0)[1] for k in _CLUSTERS if k <= distinct]
    return max((silhouette(apart, labels) for labels in found), default=0.0)


def gaussian_like(components: np.ndarray) -> np.ndarray:
    """One cloud with the same covariance. A long thin one has a high silhouette by itself."""
    return np.random.default_rng(0).normal(size=components.shape) * components.std(axis=0)


def told_apart(first: np.ndarray, second: np.ndarray, rows: np.ndarray) -> float:
    """How often a vector's nearest neighbour is from its own set, in %: 50 if they are alike.

    `rows` says which example each vector of both sets is from. Its own example is no neighbour.
    """
    both = np.concatenate([first, second])
    apart = np.where(rows[:, None] == rows, np.inf, distances(both, both))
    is_first = np.arange(len(both)) < len(first)
    is_right = is_first[apart.argmin(axis=1)] == is_first
    return float(50 * (is_right[is_first].mean() + is_right[~is_first].mean()))
