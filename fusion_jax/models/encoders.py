"""From one modality to its latent vector."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config import EncoderConfig, FusionConfig
from fusion_jax.data.batching import Padded
from fusion_jax.errors import UserError
from fusion_jax.fusion.base import Fused
from fusion_jax.fusion.transfusion import transfusion_layer
from fusion_jax.models import sequences
from fusion_jax.models.embeddings import embed, init_embedding
from fusion_jax.models.layouts import Layout, lay_out
from fusion_jax.models.recurrence import lstm
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate
from fusion_jax.tasks.base import Memory

# At full size the positions would drown word vectors, whose entries are about 0.3.
_POSITION_SCALE = 0.2


class Encoder(nn.Module):
    """Its layers are named `<modality>/<part>`. The result is linear in its last layer."""

    modality: str
    config: EncoderConfig
    fusion: FusionConfig
    # (words, width), for text whose embeddings are trained.
    embedding: tuple[int, int] | None = None

    @nn.compact
    def __call__(
        self, column: Padded, substrate: Substrate, noise: Noise
    ) -> tuple[Fused, Memory | None]:
        """The latent with any losses, and a sequence's steps, for a decoder to attend to."""
        config, name = self.config, self.modality
        x, length = jnp.asarray(column.values), jnp.asarray(column.length)
        if x.ndim == 2 and not self.embedding:
            if config.kind not in ("auto", "mlp"):
                raise UserError(
                    f"{name} holds vectors, but its encoder is {config.kind}, which reads "
                    f"sequences: set encoders.{name}.kind=mlp."
                )
            x = noise.dropout(f"{name}/input", x, config.input_dropout)
            return Fused(self._mlp(jnp.where(length[:, None] > 0, x, 0), substrate, noise)), None
        mask = sequences.step_mask(length, x.shape[1])
        layout = lay_out(mask, column.room, share_lanes=True)
        x = self._steps(x, layout, substrate, noise)
        if config.kind == "mlp":
            latent = self._mlp(sequences.mean_pool(layout.unpack(x), mask), substrate, noise)
            return Fused(latent), Memory(x, x, layout)
        if config.kind == "attention":
            directions = [self._attention(layout.unpack(x), mask, substrate, noise)]
            states = [layout.pack(directions[0])]
        else:
            states = self._recurrent(x, layout, substrate, noise)
            directions = [layout.unpack(x) for x in states]
        pooled = self._merge(self._pool(directions, mask, substrate), mask, substrate)
        if config.latent:
            dropped = noise.dropout(f"{name}/pooled", pooled.vector, config.dropout)
            latent = substrate.linear(f"{name}/latent", dropped, config.latent)
            pooled = dataclasses.replace(pooled, vector=latent)
        return pooled, Memory(x, jnp.concatenate(states, axis=-1), layout)

    def _steps(self, x: jax.Array, layout: Layout, substrate: Substrate, noise: Noise) -> jax.Array:
        """What enters the encoder, packed, with zeros on padding."""
        config, name, real = self.config, self.modality, layout.pack(layout.mask)
        x = layout.pack(x)
        if self.embedding:
            x = embed(self.param("embedding", init_embedding, self.embedding), x)
        x = noise.for_rows(layout.positions).dropout(f"{name}/input", x, config.input_dropout)
        x = sequences.zero_padding(x, real)
        if not config.projection:
            return x
        projected = substrate.linear(f"{name}/projection", x, config.projection)
        return sequences.zero_padding(projected, real)

    def _mlp(self, x: jax.Array, substrate: Substrate, noise: Noise) -> jax.Array:
        config = self.config
        for k in range(config.depth):
            name = f"{self.modality}/mlp_{k}"
            x = getattr(jax.nn, config.activation)(substrate.linear(name, x, config.width))
            x = noise.dropout(name, x, config.dropout)
        return substrate.linear(f"{self.modality}/latent", x, config.latent or config.width)

    def _recurrent(
        self, x: jax.Array, layout: Layout, substrate: Substrate, noise: Noise
    ) -> list[jax.Array]:
        config = self.config
        directions = ("forward",) if config.kind == "lstm" else ("forward", "backward")
        states, noise = [x], noise.for_rows(layout.positions)
        for k in range(config.depth):
            x = jnp.concatenate(states, axis=-1)
            x = noise.dropout(f"{self.modality}/lstm_{k}", x, config.dropout if k else 0)
            states = [self._lstm(f"{way}_{k}", x, layout, substrate) for way in directions]
        return states

    def _merge(self, pooled: list[jax.Array], mask: jax.Array, substrate: Substrate) -> Fused:
        config = self.config
        if config.merge == "concat" or len(pooled) == 1:
            return Fused(jnp.concatenate(pooled, axis=-1))
        # Numbered, because a fusion orders its latents by name.
        latents = {str(k): z for k, z in enumerate(pooled)}
        present = dict.fromkeys(latents, mask.any(axis=1))
        name = f"{self.modality}/transfusion"
        return transfusion_layer(name, latents, present, config.width, self.fusion, substrate)

    def _lstm(self, part: str, x: jax.Array, layout: Layout, substrate: Substrate) -> jax.Array:
        gates, name = 4 * self.config.width, f"{self.modality}/{part}"
        states = lstm(
            substrate.linear(f"{name}_input", x, gates),
            layout,
            lambda h, step: substrate.linear(f"{name}_state", h, gates, bias=None, step=step),
            reverse=part.startswith("backward"),
        )
        substrate.observe(f"{name}_state", states)
        return states

    def _attention(
        self, x: jax.Array, mask: jax.Array, substrate: Substrate, noise: Noise
    ) -> jax.Array:
        config, steps = self.config, x.shape[1]
        if config.width % config.heads:
            raise UserError(
                f"{self.modality}'s encoder has width {config.width} and {config.heads} heads: "
                "make encoder.width a multiple of encoder.heads."
            )
        if x.shape[-1] != config.width:
            x = substrate.linear(f"{self.modality}/input", x, config.width)
        x += _POSITION_SCALE * sequences.sinusoids(steps, config.width)[None]
        for k in range(config.depth):
            x = sequences.zero_padding(x, mask)
            query, key, value = (
                self._heads(f"{part}_{k}", x, substrate) for part in ("query", "key", "value")
            )
            attended = sequences.attend(query, key, value, mask, config.heads)
            attended = noise.dropout(f"{self.modality}/attention_{k}", attended, config.dropout)
            x = nn.LayerNorm(name=f"norm_{k}")(x + attended)
        return sequences.zero_padding(x, mask)

    def _heads(self, part: str, x: jax.Array, substrate: Substrate) -> jax.Array:
        config, name = self.config, f"{self.modality}/{part}"
        names = (
            [f"{name}_head_{h}" for h in range(config.heads)] if config.separate_heads else [name]
        )
        # A key's bias would shift all of a row's scores alike, and so could never learn.
        bias = None if part.startswith("key") else 0.0
        width = config.width // len(names)
        return jnp.concatenate([substrate.linear(n, x, width, bias=bias) for n in names], axis=-1)

    def _pool(
        self, directions: list[jax.Array], mask: jax.Array, substrate: Substrate
    ) -> list[jax.Array]:
        """A vector for each direction's states. A second direction ran backwards."""
        if self.config.pooling == "mean":
            return [sequences.mean_pool(states, mask) for states in directions]
        if self.config.pooling == "last":
            return [sequences.last_step(directions[0], mask), *(x[:, 0] for x in directions[1:])]
        both = jnp.concatenate(directions, axis=-1)
        scores = substrate.linear(f"{self.modality}/pooling", both, 1, bias=None)[..., 0]
        return [sequences.attention_pool(states, scores, mask) for states in directions]
