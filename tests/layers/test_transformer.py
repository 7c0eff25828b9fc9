"""The Transformer block against Flax's attention, and its cached steps against its whole pass."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fusion_jax.layers import Encoded, TransformerBlock, TransformerShape, distance_bias
from fusion_jax.noise import Noise
from fusion_jax.substrates import weights
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.substrates.discovery import Probe

RNG = np.random.default_rng(0)
X = Encoded(RNG.normal(size=(3, 4, 6)).astype("f"), np.arange(4) < np.array([[4], [2], [3]]))
MEMORY = Encoded(RNG.normal(size=(3, 5, 2)).astype("f"), np.arange(5) < np.array([[5], [1], [0]]))


def build(pre_norm):
    block = TransformerBlock("b", TransformerShape(6, 2, 7, pre_norm=pre_norm), causal=True)
    variables = block.init(jax.random.key(0), X, probe := Probe(), Noise(), {"m": MEMORY})
    drawn = jax.tree.map(lambda x: x + 0.1, weights.draw(probe.layers, 0))
    return block, variables, drawn, BoundSubstrate(probe.layers, drawn)


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_block_is_that_of_the_paper(pre_norm):
    block, variables, drawn, substrate = build(pre_norm)

    def linear(name, x):
        return x @ drawn[f"b/{name}"]["matrix"].T + drawn[f"b/{name}"].get("bias", 0)

    def attention(name, x, source, mask):
        parts = (
            linear(f"{name}_query", x),
            linear(f"{name}_key", source),
            linear(f"{name}_value", source),
        )
        read = nn.dot_product_attention(*(y.reshape(3, -1, 2, 3) for y in parts), mask=mask)
        return linear(f"{name}_output", read.reshape(x.shape))

    x = X.steps
    for sublayer in (
        lambda y: attention("self", y, y, nn.make_causal_mask(X.mask)),
        lambda y: (
            attention("m", y, MEMORY.steps, MEMORY.mask[:, None, None])
            * MEMORY.present[:, None, None]
        ),
        lambda y: linear("outer", jax.nn.relu(linear("inner", y))),
    ):
        x = x + sublayer(jax.nn.standardize(x)) if pre_norm else jax.nn.standardize(x + sublayer(x))
    found = block.apply(variables, X, substrate, Noise(), {"m": MEMORY}).steps
    np.testing.assert_allclose(found, x * X.mask[..., None], atol=1e-4)


def test_cached_steps_equal_the_whole_pass():
    block, variables, _, substrate = build(pre_norm=True)
    whole = block.apply(variables, X, substrate, Noise(), {"m": MEMORY}).steps
    memories = {"m": block.apply(variables, "m", MEMORY, substrate, method="key_values")}
    cache = (jnp.zeros((3, 1, 4, 6)),) * 2
    for t in range(4):
        arguments = X.steps[:, t : t + 1], cache, jnp.int32(t), memories, substrate
        found, cache = block.apply(variables, *arguments, method="step")
        np.testing.assert_allclose(found[X.mask[:, t], 0], whole[X.mask[:, t], t], atol=1e-5)


@pytest.mark.parametrize(("causal", "centres"), [(False, [-1, 1, 0, 0]), (True, [-1, -2, 0, 0])])
def test_the_distance_bias_peaks_at_each_heads_neighbour(causal, centres):
    slopes, distances = np.array([1, 1, 1 / 4, 1 / 16]), np.arange(7) - 3
    expected = -slopes[:, None] * np.abs(distances[None] - np.array(centres)[:, None])
    bias = distance_bias(7, 4, causal=causal)[0]
    np.testing.assert_allclose(bias[:, 3], expected)
    np.testing.assert_allclose(bias[:, 1:, 1:], bias[:, :-1, :-1])
