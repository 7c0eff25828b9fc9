"""Parallel text for translation, with the images, speech or video that go with its lines."""

from fusion_jax.data.corpora.how2 import read_how2
from fusion_jax.data.corpora.multi30k import read_multi30k
from fusion_jax.data.corpora.parallel import read_parallel, read_sentences

__all__ = ["read_how2", "read_multi30k", "read_parallel", "read_sentences"]
