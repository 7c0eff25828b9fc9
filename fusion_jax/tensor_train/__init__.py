"""Tensor-train matrices."""
