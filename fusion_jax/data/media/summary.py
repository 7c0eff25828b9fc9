"""From a recording's frames to one vector."""

import numpy as np

from fusion_jax.data.media.frames import Frames


def summarise(frames: Frames, spectrum: np.ndarray) -> np.ndarray:
    """The mean and the deviation of each track."""
    tracks = np.column_stack([spectrum, frames.energy, frames.periodicity, frames.shape])
    return np.concatenate([tracks.mean(axis=0), tracks.std(axis=0)])
