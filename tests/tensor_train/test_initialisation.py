import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import TTShape, choose_shape, random_cores, to_matrix


@given(st.integers(1, 400), st.integers(1, 100), st.integers(1, 8), st.floats(1e-6, 1e3))
def test_the_mean_square_is_exact_and_the_cores_are_balanced(inputs, outputs, rank, variance):
    shape = choose_shape(inputs, outputs, rank)
    cores = random_cores(np.random.default_rng(0), shape, variance)
    assert TTShape.of(cores) == shape and all(core.dtype == np.float32 for core in cores)
    assert np.mean(np.square(jax.jit(to_matrix)(cores))) == pytest.approx(variance, rel=1e-4)
    np.testing.assert_allclose([np.mean(core**2) for core in cores], np.mean(cores[0] ** 2), 1e-4)


def test_a_chain_that_only_narrows_has_equal_singular_values():
    cores = random_cores(np.random.default_rng(0), choose_shape(300, 64, 2, max_mesh=8), 1.0)
    assert np.linalg.cond(jax.jit(to_matrix)(cores)) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("variance", [0.0, -1.0, np.nan])
def test_a_bad_variance_is_refused(variance):
    with pytest.raises(UserError, match="variance"):
        random_cores(np.random.default_rng(0), choose_shape(4, 4, 1), variance)
