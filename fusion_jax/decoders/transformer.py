"""The Transformer decoder (Vaswani et al., 2017), with each layer norm before its sublayer."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config.types import Size
from fusion_jax.data.batching import Padded
from fusion_jax.decoders.base import Cache, Decoder, Source
from fusion_jax.decoders.beam_search import InPlace
from fusion_jax.decoders.gated_attention import GatedAttention
from fusion_jax.layers import Encoded, TransformerBlock, TransformerShape, distance_bias, sinusoids
from fusion_jax.layers.embedding import embed
from fusion_jax.layers.transformer import SMALL_OUTPUT
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate

# At full size the fused vector drowns the embeddings, and the first epochs go to muting it.
_FUSED_SCALE = 0.15


class TransformerDecoder(Decoder):
    """Causal blocks that attend to the source. The fused vector is added to each input step.

    The output layer is the target embedding, which stays electronic.
    """

    @dataclasses.dataclass(frozen=True)
    class Settings:
        depth: Size = 2
        """The number of blocks."""
        heads: Size = 4
        """The number of attention heads, which divides `decoder.width`."""
        distance_bias: bool = True
        """Have self-attention favour nearby steps. False gives the original Transformer."""

    def setup(self) -> None:
        config, heads = self.config, self.settings.heads
        shape = TransformerShape(config.width, heads, config.inner_width, dropout=config.dropout)
        names = [f"decoder/block_{k}" for k in range(self.settings.depth)]
        self.blocks = [
            TransformerBlock(name, shape, causal=True, output_gain=SMALL_OUTPUT) for name in names
        ]
        self.gates = [GatedAttention(f"{name}/gates", config, heads) for name in names]
        self.norm = nn.LayerNorm(shape.epsilon)
        self.embedding = self.embedding_table()

    def __call__(
        self, tokens: Padded, source: Source, substrate: Substrate, noise: Noise
    ) -> jax.Array:
        config, length = self.config, jnp.shape(tokens.values)[1]
        x = embed(self.embedding, jnp.asarray(tokens.values))
        x = noise.dropout("decoder/tokens", x, config.dropout)
        x += sinusoids(length, config.width)[None] + self._conditioning(source, substrate)
        mask, bias = tokens.mask(length), self._bias(length)
        for block, gates in zip(self.blocks, self.gates, strict=True):
            x = block(Encoded(x, mask), substrate, noise, self._main(source), bias).steps
            x = gates(x, gates.key_values(source, substrate), substrate, noise)
        return self._logits(x, substrate)

    def init_cache(self, source: Source, length: int, substrate: Substrate) -> Cache:
        empty = jnp.zeros((len(source.fused), length, self.config.width))
        ancestors = jnp.zeros(empty.shape[:2], jnp.int32)
        main = [
            {name: block.key_values(name, x, substrate) for name, x in self._main(source).items()}
            for block in self.blocks
        ]
        others = [gates.key_values(source, substrate) for gates in self.gates]
        memory = self._conditioning(source, substrate), main, others
        return Cache((ancestors, InPlace([(empty, empty)] * len(self.blocks))), memory)

    def step(
        self, cache: Cache, tokens: jax.Array, position: jax.Array, substrate: Substrate
    ) -> tuple[jax.Array, Any]:
        (ancestors, cached), (conditioning, main, others) = cache
        (_, beam, length), past = ancestors.shape, list(cached.arrays)
        # Each hypothesis writes this step's keys and values in the place that it now has.
        ancestors = ancestors.at[:, :, position].set(jnp.arange(beam)[None])
        positions = jnp.asarray(sinusoids(length, self.config.width))
        x = embed(self.embedding, tokens)
        x += positions[position][None, None] + conditioning
        bias = self._bias(length)[0, :, position]
        for k, (block, gates) in enumerate(zip(self.blocks, self.gates, strict=True)):
            x, past[k] = block.step(x, past[k], position, main[k], substrate, ancestors, bias)
            x = gates(x, others[k], substrate, Noise(), position)
        return self._logits(x, substrate), (ancestors, InPlace(past))

    def _bias(self, length: int) -> jax.Array:
        return distance_bias(length, self.settings.heads, causal=True) * self.settings.distance_bias

    def _conditioning(self, source: Source, substrate: Substrate) -> jax.Array:
        fused = _FUSED_SCALE * source.fused
        return substrate.linear("decoder/conditioning", fused, self.config.width)[:, None]

    def _main(self, source: Source) -> dict[str, Encoded]:
        """The steps that each block attends to, if there is any attention."""
        if not (self.config.attention and source.main):
            return {}
        return {"source": source.sequences[source.main]}

    def _logits(self, x: jax.Array, substrate: Substrate) -> jax.Array:
        return substrate.matmul(self.norm(x), self.embedding)
