"""Tensor-train matrices."""

from fusion_jax.tensor_train.algebra import apply, matvec, matvec_is_cheaper, to_matrix
from fusion_jax.tensor_train.shapes import TTShape

__all__ = ["TTShape", "apply", "matvec", "matvec_is_cheaper", "to_matrix"]
