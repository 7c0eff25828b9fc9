"""Audio, image and .npy files, turned into the columns of a data set."""

from fusion_jax.data.media.columns import read_files
from fusion_jax.data.media.formats import SUFFIXES

__all__ = ["SUFFIXES", "read_files"]
