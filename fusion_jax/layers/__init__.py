"""The building blocks of encoders, fusions and decoders, on plain [B, T, D] arrays and masks."""

from fusion_jax.layers.attention import attend, distance_bias, sinusoids
from fusion_jax.layers.lstm import lstm, lstm_cell, lstm_layer
from fusion_jax.layers.pooling import attention_pool, last_step, mean_pool
from fusion_jax.layers.transformer import KeyValues, TransformerBlock, TransformerShape
from fusion_jax.layers.types import Encoded, zero_padding

__all__ = [
    "Encoded",
    "KeyValues",
    "TransformerBlock",
    "TransformerShape",
    "attend",
    "attention_pool",
    "distance_bias",
    "last_step",
    "lstm",
    "lstm_cell",
    "lstm_layer",
    "mean_pool",
    "sinusoids",
    "zero_padding",
]
