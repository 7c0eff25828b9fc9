"""A linear layer's three products, in float32 or bfloat16, laid out as the CPU's kernels want."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp

Precision = Literal["float32", "bfloat16"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def apply_matrix(x: jax.Array, matrix: jax.Array, precision: Precision) -> jax.Array:
    """x Wᵀ for (..., in) and (out, in). Only the factors are rounded: sums stay in float32."""
    return _forward(x, matrix, precision)[0]


def _forward(
    x: jax.Array, matrix: jax.Array, precision: Precision
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    rows, matrix = x.reshape(-1, x.shape[-1]), matrix.astype(precision)
    y = _dot(rows.astype(precision), matrix, contracted=1)
    return y.reshape(*x.shape[:-1], len(matrix)), (rows, matrix)


def _backward(
    precision: Precision, factors: tuple[jax.Array, jax.Array], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    rows, matrix = factors
    flat = gradient.reshape(-1, len(matrix))
    to_x = _dot(flat.astype(precision), matrix).reshape(*gradient.shape[:-1], matrix.shape[1])
    if rows.shape[1] < flat.shape[1]:
        to_matrix = _dot(_transposed(rows).astype(precision), flat.astype(precision))
        return to_x, jax.lax.optimization_barrier(to_matrix).T
    return to_x, _dot(_transposed(flat).astype(precision), rows.astype(precision))


def _transposed(x: jax.Array) -> jax.Array:
    # A real copy. XLA widens a product with a transposed view to float32.
    return jax.lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])


def _dot(left: jax.Array, right: jax.Array, contracted: int = 0) -> jax.Array:
    axes = ((1,), (contracted,)), ((), ())
    return jax.lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)


apply_matrix.defvjp(_forward, _backward)
