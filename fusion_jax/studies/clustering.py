"""How clustered a set of (rows, width) vectors is. All distances are Euclidean."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

_CLUSTERS = range(2, 9)
_FOLDS, _RIDGE = 5, 1.0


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
    """A classifier's accuracy at telling two sets apart, in %: about 50 if they are alike.

    It is kernel ridge regression, cross-validated. Nearest neighbours would not do: in many
    dimensions they miss a set that has shrunk to the other's centre. `rows` says which example
    each vector of both sets is from, so that an example's two vectors are held out together.
    """
    both = np.concatenate([first, second])
    squares = distances(both, both) ** 2
    kernel = np.exp(-squares / (squares.mean() or 1)) + 1
    side = np.repeat([1.0, -1.0], [len(first), len(second)])
    # The sets count equally, whatever their sizes.
    slack = _RIDGE * np.where(side > 0, len(first), len(second)) / len(both)
    folds, guess = np.unique(rows, return_inverse=True)[1] % _FOLDS, np.zeros(len(both))
    for held in (folds == fold for fold in range(_FOLDS)):
        fit = np.linalg.solve(kernel[~held][:, ~held] + np.diag(slack[~held]), side[~held])
        guess[held] = kernel[held][:, ~held] @ fit
    return float(50 * ((guess[side > 0] > 0).mean() + (guess[side < 0] <= 0).mean()))
