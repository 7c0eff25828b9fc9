"""The one Transformer block (Vaswani et al., 2017), which every attention model shares."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.errors import UserError
from fusion_jax.layers.attention import attend
from fusion_jax.layers.types import Encoded
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate


def gelu(x: jax.Array) -> jax.Array:
    """Compute the exact GELU by erf. `jax.nn.gelu` uses erfc, which is slower on a CPU."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": gelu,
    "gelu_tanh": jax.nn.gelu,
}

# The `output_gain` of an encoder's and a decoder's blocks.
SMALL_OUTPUT = 0.1


@dataclasses.dataclass(frozen=True)
class TransformerShape:
    """The sizes and the variant of a Transformer block.

    Attributes:
      width: D, the width of the steps.
      heads: The number of attention heads, which divides D.
      inner_width: The width of the feed-forward layer.
      activation: The feed-forward layer's activation, a key of `ACTIVATIONS`.
      pre_norm: Whether each layer norm comes before its sublayer, and not after the residual sum.
      dropout: The rate on each sublayer's output.
      epsilon: That of the layer norms.
    """

    width: int
    heads: int
    inner_width: int
    activation: str = "relu"
    pre_norm: bool = True
    dropout: float = 0.0
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise UserError(
                f"A Transformer has width {self.width} and {self.heads} heads: make the width a "
                "multiple of the heads."
            )


class KeyValues(NamedTuple):
    """What attention reads: [B, T, D] keys and values, and the [B, T] mask of the real steps."""

    keys: jax.Array
    values: jax.Array
    mask: jax.Array


class TransformerBlock(nn.Module):
    """Self-attention, cross-attention and a feed-forward layer, each with a residual and a norm.

    The module owns the layer norms. The linear layers are the substrate's, under `<prefix>/...`.

    Attributes:
      prefix: The start of the layers' names, such as `text/block_0`.
      shape: The sizes and the variant.
      self_attention: False leaves it out, as a cross-modal block does.
      causal: Whether a step sees only the steps up to itself.
      output_gain: The size at which each sublayer's last matrix starts. A small one makes a new
        block nearly the identity, from which a stack learns sooner.
    """

    prefix: str
    shape: TransformerShape
    self_attention: bool = True
    causal: bool = False
    output_gain: float = 1.0

    def __call__(
        self,
        x: Encoded,
        substrate: Substrate,
        noise: Noise,
        memories: Mapping[str, Encoded] | None = None,
        bias: jax.Array | None = None,
    ) -> Encoded:
        """Transform whole sequences.

        Args:
          x: [B, T, D] steps.
          substrate: What holds the linear layers.
          noise: The source of dropout.
          memories: By name, [B, S, D'] steps to attend to, one after the other.
          bias: [1 or B, heads, T, T], added to the logits of self-attention.

        Returns:
          [B, T, D] steps.
        """

        def whole(block: TransformerBlock, steps: jax.Array) -> jax.Array:
            def read_self(query: jax.Array, normed: jax.Array) -> jax.Array:
                seen = block.key_values("self", Encoded(normed, x.mask), substrate)
                return attend(query, *seen, block.shape.heads, causal=block.causal, bias=bias)

            seen = {k: block.key_values(k, m, substrate) for k, m in (memories or {}).items()}
            return block._sublayers(steps, read_self, seen, substrate, noise)

        return x.with_steps((nn.remat(whole) if substrate.remat else whole)(self, x.steps))

    def key_values(
        self, name: str, memory: Encoded, substrate: Substrate, step: jax.Array | None = None
    ) -> KeyValues:
        """The keys and values of the memory that is called `name`, which a decoder can cache."""
        linear = functools.partial(substrate.linear, x=memory.steps, features=self.shape.width)
        # A key's bias would shift all of a query's logits alike, and so could never learn.
        keys = linear(f"{self.prefix}/{name}_key", bias=None, step=step)
        return KeyValues(keys, linear(f"{self.prefix}/{name}_value", step=step), memory.mask)

    def step(
        self,
        x: jax.Array,
        cache: tuple[jax.Array, jax.Array],
        position: jax.Array,
        memories: Mapping[str, KeyValues],
        substrate: Substrate,
        ancestors: jax.Array | None = None,
        bias: jax.Array | None = None,
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        """Transform one step of K hypotheses a row, as the causal `__call__` would.

        Args:
          x: [B, K, D], the step at `position`.
          cache: [B, K, T, D] keys and values of the steps before it.
          position: The step's number.
          memories: By name, the `key_values` of each memory.
          substrate: What holds the linear layers.
          ancestors: [B, K, T], which of the cache's K places holds each step of each hypothesis,
            so that a search need not reorder the cache. By default each has a place of its own.
          bias: [heads, T], this step's row of the bias that `__call__` takes.

        Returns:
          The [B, K, D] result, and the cache with this step in it.
        """
        updated, (rows, beam, length, _) = list(cache), cache[0].shape
        if ancestors is None:
            ancestors = jnp.broadcast_to(jnp.arange(beam)[None, :, None], (rows, beam, length))
        row = jnp.zeros((self.shape.heads, length)) if bias is None else bias

        def read_self(query: jax.Array, normed: jax.Array) -> jax.Array:
            step = Encoded(normed, jnp.ones((rows, beam), bool))
            new = self.key_values("self", step, substrate, position)[:2]
            updated[:] = [old.at[:, :, position].set(y) for old, y in zip(cache, new, strict=True)]
            return _attend_to_past(query, updated, ancestors, position, row)

        x = self._sublayers(x, read_self, memories, substrate, Noise(), position)
        return x, (updated[0], updated[1])

    @nn.compact
    def _sublayers(
        self,
        x: jax.Array,
        read_self: Callable[[jax.Array, jax.Array], jax.Array],
        memories: Mapping[str, KeyValues],
        substrate: Substrate,
        noise: Noise,
        step: jax.Array | None = None,
    ) -> jax.Array:
        shape = self.shape

        def linear(name: str, y: jax.Array, features: int = shape.width) -> jax.Array:
            gain = self.output_gain if name.endswith(("_output", "outer")) else 1.0
            return substrate.linear(f"{self.prefix}/{name}", y, features, gain=gain, step=step)

        def attention(name: str, y: jax.Array) -> jax.Array:
            query = linear(f"{name}_query", y)
            if name == "self":
                return linear("self_output", read_self(query, y))
            read = linear(f"{name}_output", attend(query, *memories[name], shape.heads))
            # An absent memory adds nothing, not even a bias.
            return jnp.where(memories[name].mask.any(axis=1)[:, None, None], read, 0)

        def feed_forward(_: str, y: jax.Array) -> jax.Array:
            inner = ACTIVATIONS[shape.activation](linear("inner", y, shape.inner_width))
            return linear("outer", inner)

        names = [*["self"] * self.self_attention, *sorted(memories)]
        for name, sublayer in [*((name, attention) for name in names), ("inner", feed_forward)]:
            norm = nn.LayerNorm(shape.epsilon, use_fast_variance=False, name=f"{name}_norm")
            y = sublayer(name, norm(x) if shape.pre_norm else x)
            x = x + noise.dropout(f"{self.prefix}/{name}", y, shape.dropout)
            x = x if shape.pre_norm else norm(x)
        return x


def _attend_to_past(
    query: jax.Array,
    cache: list[jax.Array],
    ancestors: jax.Array,
    position: jax.Array,
    bias: jax.Array,
) -> jax.Array:
    """Attention from [B, K, D] queries to their ancestors' steps in a [B, K, T, D] cache."""
    rows, beam, length, width = cache[0].shape

    def within(steps: int) -> jax.Array:
        is_ancestor = ancestors[:, :, None, :steps] == jnp.arange(beam)[None, None, :, None]
        seen = is_ancestor & (jnp.arange(steps) <= position)[None, None, None]
        k, v = (x[:, :, :steps].reshape(rows, -1, width) for x in cache)
        tiled = jnp.tile(bias[None, :, None, :steps], beam)
        return attend(query, k, v, seen.reshape(rows, beam, -1), len(bias), bias=tiled)

    # Most of a cache is still empty, so only its first 8, 16, 32, ... steps are read.
    sizes = [*(2**k for k in range(3, (length - 1).bit_length())), length]
    branches = [functools.partial(within, steps) for steps in sizes]
    return jax.lax.switch((position >= jnp.array(sizes)).sum(), branches)
