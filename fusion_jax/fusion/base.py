"""What every fusion method takes and returns."""

import dataclasses
from collections.abc import Mapping

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp

from fusion_jax.config import FusionConfig, TrainConfig
from fusion_jax.noise import Noise
from fusion_jax.objectives import Loss, ParameterGroup
from fusion_jax.substrates import Substrate

# By modality: (..., width) latents, and (...) booleans that say in which rows each is present.
Latents = Mapping[str, jax.Array]
Present = Mapping[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Fused:
    """A vector and its named losses. Those with a weight join the model's loss; all are logged."""

    vector: jax.Array
    losses: Mapping[str, Loss] = dataclasses.field(default_factory=dict)
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # The vector is already the task's output, so no head follows.
    is_prediction: bool = False


class Fusion(nn.Module):
    """A method. Its layers' names start with the method's name, such as `low_rank/text`."""

    config: FusionConfig
    outputs: int

    def __call__(
        self, latents: Latents, present: Present, substrate: Substrate, noise: Noise
    ) -> Fused:
        raise NotImplementedError

    @staticmethod
    def groups(config: FusionConfig, train: TrainConfig) -> tuple[ParameterGroup, ...]:
        """The parameters that need a loss or an optimiser of their own."""
        return ()


def presence(latents: Latents, present: Present | None) -> dict[str, jax.Array]:
    """A mask for every latent. One that `present` leaves out is in every row."""
    masks = {
        name: jnp.asarray((present or {}).get(name, jnp.ones(z.shape[:-1])), bool)
        for name, z in latents.items()
    }
    for name, z in latents.items():
        chex.assert_shape(masks[name], z.shape[:-1])
    return masks


def zero_absent(latents: Latents, present: Present | None = None) -> dict[str, jax.Array]:
    """The latents, zero where absent, and sorted by name.

    JAX sorts a dict that crosses `jit` or `vmap`, so any other order would change the result there.
    """
    masks = presence(latents, present)
    return {name: jnp.where(masks[name][..., None], latents[name], 0) for name in sorted(latents)}


def append_one(z: jax.Array) -> jax.Array:
    return jnp.concatenate([z, jnp.ones_like(z[..., :1])], axis=-1)
