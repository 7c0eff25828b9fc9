import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import TTShape, fit_wiring, random_cores, to_matrix, tt_svd

SHAPE = TTShape((3, 4, 5), (2, 3, 2), (1, 2, 3, 1))
dense = jax.jit(to_matrix)


def planted():
    return np.asarray(dense(random_cores(np.random.default_rng(0), SHAPE, 1.0)))


def error(cores, matrix, wiring=None):
    wiring = np.arange(matrix.shape[1]) if wiring is None else wiring
    fitted = np.asarray(dense(cores))[: len(matrix), wiring]
    return np.linalg.norm(fitted - matrix) / np.linalg.norm(matrix)


@pytest.mark.parametrize("corner", [(12, 60), (11, 53)])
def test_a_planted_matrix_is_recovered_even_when_cropped(corner):
    matrix = planted()[: corner[0], : corner[1]]
    cores = tt_svd(matrix, SHAPE)
    assert TTShape.of(cores) == SHAPE and error(cores, matrix) < 1e-5
    np.testing.assert_allclose([np.mean(core**2) for core in cores], np.mean(cores[0] ** 2), 1e-4)


def test_two_cores_reach_the_eckart_young_bound():
    matrix = np.random.default_rng(0).standard_normal((6, 20))
    values = np.linalg.svd(matrix.reshape(2, 3, 4, 5).transpose(0, 2, 1, 3).reshape(8, 15))[1]
    cores = tt_svd(matrix, TTShape((4, 5), (2, 3), (1, 3, 1)))
    best = np.linalg.norm(values[3:]) / np.linalg.norm(values)
    assert error(cores, matrix) == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("ranks", [(1, 4, 5, 1), (1, 8, 12, 1)])
def test_spare_slices_change_nothing_but_get_gradients(ranks):
    shape = dataclasses.replace(SHAPE, ranks=ranks)
    cores = tt_svd(planted(), shape)
    assert TTShape.of(cores) == shape and error(cores, planted()) < 1e-5
    direction = np.random.default_rng(1).standard_normal((12, 60))
    gradients = jax.jit(jax.grad(lambda cores: jnp.sum(to_matrix(cores) * direction)))(cores)
    for gradient in gradients[1:]:
        assert np.abs(gradient).max(axis=(1, 2, 3)).min() > 1e-2


def test_zeros_and_single_cores_are_exact():
    rng = np.random.default_rng(0)
    assert not np.any(dense(tt_svd(np.zeros((12, 55)), SHAPE)))
    assert not np.any(dense(fit_wiring(np.zeros((12, 55)), SHAPE, rng)[1]))
    wiring, cores = fit_wiring(planted(), TTShape((60,), (12,), (1, 1)), rng)
    assert error(cores, planted(), wiring) < 1e-6


@pytest.mark.parametrize(
    ("matrix", "words"),
    [
        (np.ones((60, 12)), "does not fit"),
        (np.ones(12), "real"),
        (np.ones((2, 2), complex), "real"),
        (np.full((2, 2), np.nan), "NaN"),
    ],
)
def test_bad_matrices_are_refused(matrix, words):
    with pytest.raises(UserError, match=words):
        tt_svd(matrix, SHAPE)


@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_wiring_fits_a_low_rank_matrix_that_tt_svd_cannot(scale):
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.standard_normal((4, 4)))[0] * [1, 0.3, 0.1, 0.05]
    matrix = scale * directions @ rng.standard_normal((4, 300))
    shape = TTShape((4, 4, 4, 5), (2, 2, 1, 1), (1, 2, 2, 2, 1))
    wiring, cores = fit_wiring(matrix, shape, rng, starts=3)
    assert len(set(wiring)) == 300 and set(wiring) <= set(range(320))
    assert TTShape.of(cores) == shape
    assert error(cores, matrix, wiring) < 0.17
    assert error(tt_svd(matrix, shape), matrix) > 0.8


def test_wiring_keeps_an_order_that_is_already_exact():
    wiring, cores = fit_wiring(planted(), SHAPE, np.random.default_rng(0), starts=2)
    assert error(cores, planted(), wiring) < 1e-5


def test_wiring_refuses_a_layer_that_would_take_too_long():
    with pytest.raises(UserError, match="at most 4096 ports"):
        fit_wiring(np.ones((1, 9)), TTShape((99, 99), (1, 1), (1, 2, 1)), np.random.default_rng(0))
