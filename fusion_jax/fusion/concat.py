"""Concatenation: the control that every other method has to beat."""

import jax
import jax.numpy as jnp

from fusion_jax.fusion.base import Fused, Fusion, Latents, Present, zero_absent
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate


def concat_fusion(latents: Latents, present: Present | None = None) -> jax.Array:
    """The latents side by side, in the order of their names."""
    return jnp.concatenate(list(zero_absent(latents, present).values()), axis=-1)


def entry_mask(latents: Latents, present: Present | None = None) -> jax.Array:
    """For each entry of the concatenation, 1 if its modality is present."""
    return concat_fusion({name: jnp.ones_like(z) for name, z in latents.items()}, present)


class ConcatFusion(Fusion):
    def __call__(
        self, latents: Latents, present: Present, substrate: Substrate, noise: Noise
    ) -> Fused:
        return Fused(concat_fusion(latents, present))
