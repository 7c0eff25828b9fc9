"""What holds a model's weights: plain matrices, tensor trains, or the phases of a chip."""

from fusion_jax.substrates.interface import Substrate
from fusion_jax.substrates.layer import Layer, Product

__all__ = ["Layer", "Product", "Substrate"]
