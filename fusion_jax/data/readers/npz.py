"""NumPy's `.npz` archives."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from fusion_jax.errors import UserError


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays in the file. Pickled ones are refused, because loading them can run code."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not an .npz file: give one that numpy.savez wrote.")
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        for name in archive:
            try:
                arrays[name] = archive[name]
            except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                mend = (
                    "it holds Python objects. Save text with .astype(str), "
                    f"and sequences padded, with {name}_length."
                    if "allow_pickle" in str(error)
                    else f"it is damaged ({error}). Save the file again."
                )
                raise UserError(f"{path}: cannot read {name}: {mend}") from None
    return arrays
