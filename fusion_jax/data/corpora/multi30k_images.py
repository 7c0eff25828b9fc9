"""The photo of each line of Multi30K: as features that the user holds, or as picture files."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.data.corpora.features import join_features, open_features
from fusion_jax.data.corpora.multi30k_files import HOME
from fusion_jax.data.corpora.parts import Part, line_ids
from fusion_jax.data.dataset import Column
from fusion_jax.data.media import read_files
from fusion_jax.errors import UserError

logger = logging.getLogger(__name__)

IMAGE = "image"


@dataclasses.dataclass(frozen=True)
class Images:
    """Which lines have a photo is known at once. Reading pictures takes long, so it can wait."""

    present: np.ndarray
    # The column for these row numbers.
    read: Callable[[np.ndarray], Column]


def find_images(
    root: Path | None, parts: Sequence[Part], names: Callable[[], list[str]], config: DataConfig
) -> Images | None:
    """Features if there are any, and else pictures, whose file name on each line `names` gives.

    Fine-tuning takes only pictures.
    """
    if config.corpus.images:
        root = Path(config.corpus.images).expanduser()
        if not root.is_dir():
            raise UserError(f"There is no folder {root}: check data.corpus.images.")
    if root is None:
        return None
    folders = _folders(root)
    # A folder that is named for its own pictures wins over any features below it.
    for tier in ([root], folders) if config.corpus.images else (folders,):
        features = None if config.media.tune_images else _features(tier, parts)
        if images := features or _pictures(tier, parts, names, config):
            return images
    return None


def no_images(config: DataConfig) -> UserError:
    place = config.corpus.images or config.path
    if config.media.tune_images:
        return UserError(
            "data.media.tune_images needs the training lines' photos, and cannot use features: get "
            f"the Flickr30k photos, as {HOME} explains, and set data.corpus.images to their folder."
        )
    return UserError(
        (f"{place} has no images of the training lines" if place else "Only text is downloaded")
        + f": get the ResNet-50 features (train-resnet50-avgpool.npy and so on) or the Flickr30k "
        f"photos, as {HOME} explains, and set data.corpus.images to their folder."
    )


def _folders(root: Path) -> list[Path]:
    """Archives unpack into a folder of their own, so the search goes two levels down."""
    below = [path for depth in ("[!.]*/", "[!.]*/[!.]*/") for path in sorted(root.glob(depth))]
    return [root, *below]


def _features(folders: Sequence[Path], parts: Sequence[Part]) -> Images | None:
    for ending in ("-resnet50-avgpool.npy", ".npz"):
        candidates = [[folder / (part.name + ending) for folder in folders] for part in parts]
        paths = [next(filter(Path.is_file, row), None) for row in candidates]
        if paths[0]:
            break
    else:
        return None
    logger.info("The images are the features in %s.", paths[0].parent)
    files = [
        open_features(path, part, IMAGE) if path else None
        for path, part in zip(paths, parts, strict=True)
    ]
    column = join_features(files, parts)
    present = [np.isfinite(column.rows[row]).any() for row in range(len(column))]
    return Images(np.array(present), lambda kept: join_features(files, parts, kept))


def _pictures(
    folders: Sequence[Path],
    parts: Sequence[Part],
    names: Callable[[], list[str]],
    config: DataConfig,
) -> Images | None:
    held = {path.name: path for folder in reversed(folders) for path in folder.glob("*.jpg")}
    if not held:
        return None
    # Lines of the MSCOCO list end in the number of their caption.
    paths, ids = [held.get(name.partition("#")[0].strip()) for name in names()], line_ids(parts)
    if not any(paths):
        return None

    def read(kept: np.ndarray) -> Column:
        row_names = [ids[row] for row in kept]
        return read_files([paths[row] for row in kept], config.media, "Multi30K: image", row_names)

    return Images(np.array([path is not None for path in paths]), read)
