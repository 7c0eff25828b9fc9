"""Tensor fusion (TFN): Zadeh et al., EMNLP 2017."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from fusion_jax.errors import UserError
from fusion_jax.fusion.base import Fused, Fusion, Latents, Present, append_one, zero_absent
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate
from fusion_jax.substrates.layer import exact_product

# Training holds about seven copies of the layer after the product: 4 GB at this size.
MAX_WEIGHTS = 2**27
# A narrow layer does not help: a batch of products then takes the memory.
_LEAST_ROWS = 64


def tensor_fusion(
    latents: Latents,
    present: Present | None = None,
    product: Callable[[Sequence[jax.Array]], jax.Array] = exact_product,
) -> jax.Array:
    """The outer product of each [latent; 1], flattened, with axes in the order of their names."""
    vectors = [append_one(z) for z in zero_absent(latents, present).values()]
    rows, sizes = vectors[0].shape[:-1], [z.shape[-1] for z in vectors]
    spread = [
        z.reshape(*rows, *(-1 if other == axis else 1 for other in range(len(sizes))))
        for axis, z in enumerate(vectors)
    ]
    return product([jnp.broadcast_to(z, (*rows, *sizes)).reshape(*rows, -1) for z in spread])


class TensorFusion(Fusion):
    def __call__(
        self, latents: Latents, present: Present, substrate: Substrate, noise: Noise
    ) -> Fused:
        _check_size([z.shape[-1] + 1 for z in latents.values()], self.config.width)
        dropped = {
            name: noise.dropout(f"tensor/{name}", z, self.config.dropout)
            for name, z in latents.items()
        }
        tensor = tensor_fusion(
            dropped, present, functools.partial(substrate.product, "tensor/product")
        )
        return Fused(jax.nn.relu(substrate.linear("tensor/map", tensor, self.config.width)))


def _check_size(sizes: Sequence[int], width: int) -> None:
    most = MAX_WEIGHTS // max(width, _LEAST_ROWS)
    if math.prod(sizes) > most:
        fits = int(most ** (1 / len(sizes))) - 1
        mend = f"set encoder.latent to {fits} or less, or " if fits else ""
        raise UserError(
            f"Tensor fusion is too large for memory: {' × '.join(map(str, sizes))} = "
            f"{math.prod(sizes):,} entries a row, and the limit is {most:,}. "
            f"To fit, {mend}use fusion.method=low_rank."
        )
