import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import (
    TTShape,
    bond_penalty,
    bond_variances,
    kept_slices,
    prune_cores,
    random_cores,
    slice_penalty,
    slice_variances,
    to_matrix,
    tt_svd,
)

PLANTED = TTShape((3, 4, 2, 3), (3, 2, 3, 2), (1, 2, 3, 2, 1))
WIDE = dataclasses.replace(PLANTED, ranks=(1, 6, 6, 6, 1))
PAIRS, BATCH, STEPS = 512, 32, 1500
dense = jax.jit(to_matrix)


def test_variances_and_penalty_by_hand():
    blocks = [np.array([[1.0, 2.0], [0.0, 1j], [0.0, 0.0]]), np.array([3.0, 1.0, 0.0])]
    variances = slice_variances(blocks, floor=0.01)
    np.testing.assert_allclose(variances, [14 / 4, 2 / 4, 0.035], rtol=1e-6)
    assert slice_penalty(blocks, variances) == pytest.approx(2 + 2 + 0)


def test_the_gradient_treats_variances_as_constants_and_survives_zeros():
    gradient = jax.jit(jax.grad(lambda block: slice_penalty([block], slice_variances([block]))))
    np.testing.assert_allclose(gradient(np.array([2.0, 1.0, 0.0])), [1, 2, 0])
    np.testing.assert_array_equal(gradient(np.zeros(3)), 0)


def test_a_bond_governs_the_cores_on_both_sides():
    cores = [np.array([1.0, 2.0]).reshape(1, 1, 1, 2), np.array([3.0, 0.0]).reshape(2, 1, 1, 1)]
    np.testing.assert_allclose(bond_variances(cores), [[10 / 3, 4 / 3]], rtol=1e-6)
    assert bond_penalty(cores, [np.array([1.0, 2.0])]) == pytest.approx(5 + 1)


def test_one_core_has_nothing_to_learn():
    cores = [np.ones((1, 3, 4, 1))]
    assert bond_variances(cores) == [] and bond_penalty(cores, []) == 0
    np.testing.assert_array_equal(prune_cores(cores), cores)


def test_kept_slices_are_relative_and_never_none():
    for scale in (1e-12, 1e6):
        assert kept_slices(scale * np.array([1e-3, 1.0, 0.1])).tolist() == [1, 2]
    assert kept_slices(np.zeros(3)).tolist() == [0]


def test_bad_input_is_refused():
    with pytest.raises(UserError, match="threshold"):
        kept_slices(np.ones(3), threshold=1.0)
    with pytest.raises(UserError, match="leading axis"):
        slice_variances([np.ones((2, 3)), np.ones((3, 2))])
    with pytest.raises(UserError, match="NaN"):
        prune_cores([np.full((1, 2, 2, 1), np.nan)])


def test_pruning_does_not_depend_on_the_basis_of_a_bond():
    rng = np.random.default_rng(0)
    matrix = dense(random_cores(rng, PLANTED, 1.0))
    cores = tt_svd(matrix, WIDE)
    mixing = rng.standard_normal((6, 6)) * np.geomspace(1e-3, 1e3, 6)
    cores[1], cores[2] = cores[1] @ mixing, np.tensordot(np.linalg.inv(mixing), cores[2], axes=1)
    pruned = prune_cores(cores)
    assert TTShape.of(pruned) == PLANTED
    np.testing.assert_allclose(dense(pruned), matrix, atol=1e-4)


def test_cores_with_nothing_to_cut_come_back_unchanged():
    cores = random_cores(np.random.default_rng(0), PLANTED, 1.0)
    assert all(map(np.array_equal, prune_cores(cores), cores))


@jax.jit
def train(cores, x, y, batches, beta):
    optimiser = optax.adam(1e-2)

    def loss(cores, rows, weight):
        misfit = jnp.sum((x[rows] @ to_matrix(cores).T - y[rows]) ** 2) / (2 * BATCH)
        return misfit + weight * bond_penalty(cores, bond_variances(cores))

    def step(carry, inputs):
        cores, state = carry
        updates, state = optimiser.update(jax.grad(loss)(cores, *inputs), state)
        return (optax.apply_updates(cores, updates), state), None

    ramp = jnp.clip((jnp.arange(STEPS) / STEPS - 0.1) / 0.4, 0, 1)
    return jax.lax.scan(step, (cores, optimiser.init(cores)), (batches, beta * ramp))[0][0]


@pytest.mark.parametrize("seed", range(3))
def test_adam_recovers_planted_ranks_from_noisy_pairs(seed):
    rng = np.random.default_rng(seed)
    matrix = np.asarray(dense(random_cores(rng, PLANTED, 1 / 72)))
    x = rng.standard_normal((PAIRS, 72))
    y = x @ matrix.T + 0.3 * rng.standard_normal((PAIRS, 36))
    problem = random_cores(rng, WIDE, 1 / 72), x, y, rng.integers(PAIRS, size=(STEPS, BATCH))

    pruned = prune_cores(train(*problem, beta=2 / PAIRS))
    assert TTShape.of(pruned) == PLANTED
    assert np.linalg.norm(dense(pruned) - matrix) < 0.1 * np.linalg.norm(matrix)
    assert TTShape.of(prune_cores(train(*problem, beta=0.0))).weights > PLANTED.weights
