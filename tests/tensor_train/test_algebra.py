import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import (
    TTShape,
    apply,
    choose_shape,
    matvec,
    matvec_is_cheaper,
    to_matrix,
)

SHAPE = TTShape((2, 3, 4), (3, 1, 2), (1, 2, 3, 1))


def draw(shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if dtype == np.complex64 else real).astype(dtype)


def explicit(cores):
    return jnp.einsum("aijb,bklc,cmnd->ikmjln", *cores).reshape(6, 24)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_products_equal_the_explicit_sum(dtype):
    cores = [draw(shape, dtype) for shape in SHAPE.core_shapes]
    np.testing.assert_allclose(jax.jit(to_matrix)(cores), explicit(cores), atol=1e-4)
    for batch in [(), (2, 50), (0,)]:
        x = draw((*batch, 24))
        for product in (matvec, apply):
            np.testing.assert_allclose(jax.jit(product)(cores, x), x @ explicit(cores).T, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_rank_one_is_a_kronecker_product(count):
    factors = [draw((2 + k % 2, 3 - k // 2)) for k in range(count)]
    expected = np.ones((1, 1))
    for factor in factors:
        expected = np.kron(expected, factor)
    cores = [factor[None, :, :, None] for factor in factors]
    x = draw((3, expected.shape[1]))
    np.testing.assert_allclose(jax.jit(to_matrix)(cores), expected, atol=1e-4)
    np.testing.assert_allclose(jax.jit(matvec)(cores, x), x @ expected.T, atol=1e-4)


@pytest.mark.parametrize("product", [matvec, lambda cores, x: x @ to_matrix(cores).T])
def test_gradients_equal_those_of_the_explicit_sum(product):
    cores, x = [draw(shape) for shape in SHAPE.core_shapes], draw((5, 24))
    found = jax.jit(jax.grad(lambda cores: jnp.sum(product(cores, x) ** 2)))(cores)
    expected = jax.jit(jax.grad(lambda cores: jnp.sum((x @ explicit(cores).T) ** 2)))(cores)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-2)


def test_few_rows_contract_and_many_rows_build_the_matrix():
    shape = choose_shape(300, 300, 8)
    assert matvec_is_cheaper(shape, 1) and not matvec_is_cheaper(shape, 1024)


def test_a_matrix_too_large_to_build_is_applied():
    identity = [np.eye(10, dtype=np.float32)[None, :, :, None]] * 6
    x = draw((10**6,))
    np.testing.assert_array_equal(jax.jit(apply)(identity, x), x)


@pytest.mark.parametrize("product", [matvec, apply])
def test_an_input_of_the_wrong_width_is_refused(product):
    with pytest.raises(UserError, match="last axis of 24"):
        product([draw(shape) for shape in SHAPE.core_shapes], draw((2, 12)))
