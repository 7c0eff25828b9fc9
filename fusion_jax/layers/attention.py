"""Scaled dot-product attention, and two ways to tell it the steps' positions."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


def attend(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array,
    heads: int = 1,
    *,
    causal: bool = False,
    bias: jax.Array | None = None,
    scale: float = 1.0,
) -> jax.Array:
    """Multi-head scaled dot-product attention (Vaswani et al., 2017, Eq. 1).

    Args:
      query: [B, Tq, D], with the heads side by side.
      key, value: [B, Tk, D].
      mask: [B, Tk], true for real steps, or [B, Tq, Tk], true where a query may see a key.
      heads: The number of heads, which divides D.
      causal: Whether a query sees only the keys up to its own position.
      bias: [1 or B, heads, Tq, Tk], added to the logits.
      scale: Multiplies the logits, beside the usual 1 / √(D / heads).

    Returns:
      [B, Tq, D]. It is zero for a query that has no key to see.
    """
    chex.assert_equal_shape([key, value])
    seen = mask[:, None] if mask.ndim == 2 else mask
    chex.assert_shape(seen, (len(key), None, key.shape[1]))
    if causal:
        seen = seen & jnp.tri(query.shape[1], key.shape[1], dtype=bool)[None]
    # With the heads ahead of the steps, a CPU takes half the time of jax.nn.dot_product_attention.
    q, k, v = (x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2) for x in (query, key, value))
    # Finite, so that a query with no key to see gives no NaN.
    offsets = jnp.where(seen[:, None], 0.0 if bias is None else bias, -1e30)
    weights = jax.nn.softmax((q * (scale / q.shape[-1] ** 0.5)) @ k.mT + offsets)
    attended = (weights @ v).swapaxes(1, 2).reshape(query.shape)
    return jnp.where(seen.any(axis=-1, keepdims=True), attended, 0)


def sinusoids(steps: int, width: int) -> np.ndarray:
    """The [steps, width] positional encodings of Vaswani et al. (2017, Section 3.5)."""
    entry = np.arange(width)
    angles = np.arange(steps)[:, None] / 10_000 ** ((entry - entry % 2) / width)
    return np.where(entry % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


def distance_bias(steps: int, heads: int, *, causal: bool = False) -> jax.Array:
    """A penalty on attention that grows with distance, as in ALiBi (Press et al., 2022).

    Half of the heads have a slope of 1, and each of those is centred on another neighbour. So a
    model knows the order of nearby words at once, which it is slow to learn from little text.

    Args:
      steps: T, the length of the sequence.
      heads: The number of attention heads.
      causal: Whether those neighbours must all be earlier steps.

    Returns:
      [1, heads, T, T], to add to the logits of each query and key.
    """
    head = np.arange(1, heads + 1)
    slopes = np.minimum(2 ** (4 - 8 * head / heads), 1)
    centres = np.where(slopes < 1, 0, -head if causal else (-1) ** head * ((head + 1) // 2))
    distances = jnp.arange(steps)[None, None] - jnp.arange(steps)[None, :, None]
    return -(jnp.abs(distances - centres[:, None, None]) * slopes[:, None, None])[None]
