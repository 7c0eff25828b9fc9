"""The Transformer encoder (Vaswani et al., 2017), with each layer norm before its sublayer."""

import dataclasses

import flax.linen as nn

from fusion_jax.config.types import Size
from fusion_jax.encoders.base import Encoder
from fusion_jax.layers import Encoded, TransformerBlock, TransformerShape, distance_bias, sinusoids
from fusion_jax.layers.transformer import SMALL_OUTPUT
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate


class TransformerEncoder(Encoder):
    """Sinusoidal positions, `encoder.depth` blocks with a distance bias, and a last layer norm."""

    reads_vectors = False

    @dataclasses.dataclass(frozen=True)
    class Settings:
        inner_width: Size | None = None
        """The width of the feed-forward layers. Unset, it is twice `encoder.width`."""
        distance_bias: bool = True
        """Have self-attention favour nearby steps. False gives the original Transformer."""

    @nn.compact
    def __call__(self, x: Encoded, substrate: Substrate, noise: Noise) -> Encoded:
        config, width, steps = self.config, self.config.width, x.steps
        if steps.shape[-1] != width:
            steps = self.linear("input", steps, width, substrate)
        x = x.with_steps(steps + sinusoids(steps.shape[1], width)[None])
        inner_width = self.settings.inner_width or 2 * width
        shape = TransformerShape(width, config.heads, inner_width, dropout=config.dropout)
        bias = distance_bias(steps.shape[1], config.heads) * self.settings.distance_bias
        for k in range(config.depth):
            prefix = f"{self.modality.name}/block_{k}"
            block = TransformerBlock(prefix, shape, output_gain=SMALL_OUTPUT, name=f"block_{k}")
            x = block(x, substrate, noise, bias=bias)
        return x.with_steps(nn.LayerNorm(shape.epsilon, name="norm")(x.steps))
