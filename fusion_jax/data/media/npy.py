"""Features that the user extracted: one .npy file an example."""

from pathlib import Path

import numpy as np

from fusion_jax.data.dataset import without_padding
from fusion_jax.data.media.formats import NPY_HEADER_LOCK, BadFile


class ArrayExtractor:
    recipe: str | None = None

    def check(self, path: Path) -> None:
        _open(path)

    def decode(self, path: Path) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.array(_open(path), np.float32, ndmin=1)

    def featurise(self, content: np.ndarray) -> np.ndarray:
        return without_padding(content) if content.ndim == 2 else content


def _open(path: Path) -> np.ndarray:
    """Mapping reads only the header, and admits neither pickles nor a file that is cut short."""
    try:
        with NPY_HEADER_LOCK:
            array = np.lib.format.open_memmap(path, mode="r")
    except PermissionError:
        raise
    except Exception:  # A damaged header surfaces as anything that Python's parser raises.
        raise BadFile("damaged, or holding Python objects (save numbers with numpy.save)") from None
    if array.dtype.kind not in "biuf":
        raise BadFile(f"holding {array.dtype} (save real numbers)")
    if array.ndim > 2 or array.shape[-1:] == (0,):
        raise BadFile(f"of shape {array.shape} (reshape to (width,) or (steps, width))")
    return array
