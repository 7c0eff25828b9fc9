"""Learning which input should go to which column (port) of a TT matrix. NumPy, on the host."""

from typing import NamedTuple

import numpy as np

from fusion_jax.errors import UserError
from fusion_jax.tensor_train.decomposition import (
    checked_matrix,
    finish,
    host_matrix,
    place,
    refine,
    sweep,
    truncated_svd,
)
from fusion_jax.tensor_train.shapes import Array, TTShape

# Every step fills an inputs × ports table, and an exact assignment takes cubic time.
_MOST_PORTS = 4096
# In units of the columns' variance along their main direction. Above 2, all ports would merge.
_HOT, _COLD = 0.5, 0.005
_SINKHORN_ROUNDS = 5
_MOST_ASSIGNMENTS = 10


class _Fit(NamedTuple):
    error: float
    wiring: np.ndarray
    cores: list[np.ndarray]


def fit_wiring(
    matrix: Array, shape: TTShape, rng: np.random.Generator, *, starts: int = 12, steps: int = 120
) -> tuple[np.ndarray, list[np.ndarray]]:
    """A wiring and cores with `to_matrix(cores)[:len(matrix), wiring]` close to `matrix`.

    Input i goes to port wiring[i]. Each of `starts` random wirings is annealed for `steps` steps,
    then improved by exact assignments. The given order competes too, so the result is never worse
    than that of `tt_svd`. The cores have the form that `tt_svd` gives.
    """
    matrix = checked_matrix(matrix, shape)
    if starts < 0 or steps < 0:
        raise UserError(f"starts and steps must not be negative, but are {starts} and {steps}.")
    if shape.in_size > _MOST_PORTS:
        raise UserError(
            f"a wiring can be learned for at most {_MOST_PORTS} ports, not {shape.in_size}: "
            "use tt_svd, which keeps the inputs' order."
        )
    inputs = matrix.shape[1]
    fits = [_fit(matrix, np.arange(inputs), shape)]
    # One core, or a matrix of zeros, is fitted exactly in any order.
    if len(shape.in_modes) > 1 and matrix.any():
        for _ in range(starts):
            target, _known = place(matrix, rng.permutation(shape.in_size)[:inputs], shape)
            cores = _anneal(matrix, truncated_svd(target, shape), steps)
            fits.append(_fit(matrix, _assign(matrix, cores), shape, cores))
        fits = [_descend(matrix, fit, shape) for fit in fits]
    best = min(fits, key=lambda fit: fit.error)
    return best.wiring, finish(best.cores, shape)


def _anneal(matrix: np.ndarray, cores: list[np.ndarray], steps: int) -> list[np.ndarray]:
    """Fits the cores while each input is spread over many ports, ever more narrowly.

    Exact assignments alone freeze the arrangement that they start from, sorted or random.
    """
    outputs, inputs = matrix.shape
    fitted = host_matrix(cores)
    ports = fitted.shape[1]
    variance = np.linalg.norm(matrix, 2) ** 2 / inputs
    port_scales = np.ones(ports)
    for temperature in variance * np.geomspace(_HOT, _COLD, steps):
        costs = _costs(matrix, fitted)
        # The bound keeps every port reachable, so that the scales below stay finite.
        affinity = np.exp(np.maximum((costs.min(axis=1, keepdims=True) - costs) / temperature, -60))
        # Sinkhorn scaling: each input is shared out once and each port filled once. Spare ports are
        # filled by dummy inputs that like all ports equally.
        for _ in range(_SINKHORN_ROUNDS):
            input_scales = 1 / (affinity @ port_scales)
            port_scales = 1 / (input_scales @ affinity + (ports - inputs) / port_scales.sum())
        shares = input_scales[:, None] * affinity * port_scales
        fitted[:outputs] = matrix @ shares + (1 - shares.sum(axis=0)) * fitted[:outputs]
        cores = sweep(fitted, cores)
        fitted = host_matrix(cores)
    return cores


def _descend(matrix: np.ndarray, fit: _Fit, shape: TTShape) -> _Fit:
    """Alternates the best wiring for the cores with the best cores for the wiring."""
    for _ in range(_MOST_ASSIGNMENTS):
        wiring = _assign(matrix, fit.cores)
        if np.array_equal(wiring, fit.wiring):
            break
        fit = _fit(matrix, wiring, shape, fit.cores)
    return fit


def _fit(
    matrix: np.ndarray, wiring: np.ndarray, shape: TTShape, start: list[np.ndarray] | None = None
) -> _Fit:
    target, known = place(matrix, wiring, shape)
    cores = refine(target, known, start or truncated_svd(target, shape))
    return _Fit(float(np.linalg.norm(known * (target - host_matrix(cores)))), wiring, cores)


def _assign(matrix: np.ndarray, cores: list[np.ndarray]) -> np.ndarray:
    # Imported late: every command would wait for it.
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(_costs(matrix, host_matrix(cores)))[1]


def _costs(matrix: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The squared distance from each input's column to each port's, less a constant an input."""
    columns = fitted[: len(matrix)]
    return np.sum(columns**2, axis=0) - 2 * matrix.T @ columns
