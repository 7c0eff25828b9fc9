"""Parallel text for translation, with the images, speech or video that go with its lines."""

from fusion_jax.data.corpora.multi30k import read_multi30k

__all__ = ["read_multi30k"]
