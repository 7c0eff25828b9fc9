"""Multimodal fusion in JAX, from the data to a simulated photonic chip."""
