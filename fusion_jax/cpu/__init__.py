"""Faster forms of two plain operations, for one CPU. Tests hold them equal to those.

Plain arrays go in and come out. Both have gradients of their own, so forward mode does not pass.
"""

from fusion_jax.cpu.lstm import packed_lstm
from fusion_jax.cpu.matmul import matmul

__all__ = ["matmul", "packed_lstm"]
