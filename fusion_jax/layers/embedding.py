"""Word embeddings that are learned from scratch.

Adam's steps have a fixed size, and a rare word gets few of them. So the table is stored small, with
rows of about unit length, and enlarged as it is read: each step then counts for more.
"""

import jax
import jax.numpy as jnp

# About that of the entries of published word vectors.
_DEVIATION = 0.3


def init_embedding(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """A random [words, D] table whose rows have about unit length."""
    return jax.random.normal(key, shape) / shape[1] ** 0.5


def embed(table: jax.Array, tokens: jax.Array) -> jax.Array:
    """The [..., D] embeddings of [...] tokens in a [words, D] table."""
    return jnp.asarray(table)[tokens] * enlargement(table.shape[1])


def enlargement(width: int) -> float:
    """The factor by which a table of this width is enlarged as it is read."""
    return _DEVIATION * width**0.5
