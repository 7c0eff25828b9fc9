"""Multi30K: captions of photos in four languages, as the official lower-cased tokens."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.data.corpora import multi30k_files as files
from fusion_jax.data.corpora.lines import check_aligned, read_aligned, read_lines
from fusion_jax.data.corpora.multi30k_images import IMAGE, find_images, no_images
from fusion_jax.data.corpora.parts import TEXT, Part, corpus_folder, join_parts, wanted_modalities
from fusion_jax.data.dataset import Dataset
from fusion_jax.errors import UserError


def read_multi30k(config: DataConfig) -> Dataset:
    """The training, validation and chosen test lines. docs/corpora.md gives the layout."""
    corpus = config.corpus
    wanted = wanted_modalities(config, (TEXT, IMAGE), "Multi30K")
    root = corpus_folder(config, f"Multi30K's {files.TASK_FOLDER}")
    parts = _local_parts(root, config)
    if corpus.masked:
        parts = [_masked(part, root, corpus.source) for part in parts]
    kept, features, notes = np.arange(sum(map(len, parts))), {}, []
    if IMAGE in wanted or corpus.only_with_image:
        images = find_images(root, parts, lambda: _image_names(root, parts), config)
        if images and images.present[: len(parts[0])].any():
            kept = kept[images.present] if corpus.only_with_image else kept
            features = {IMAGE: images.read(kept)} if IMAGE in wanted else {}
            notes = _coverage(parts, images.present, corpus.only_with_image)
        elif config.modalities or corpus.only_with_image or corpus.images:
            raise no_images(config)
        else:
            wanted.remove(IMAGE)
            notes = ["No images were found, so this is text alone."]
    dataset = join_parts("Multi30K", parts, features, wanted, kept)
    return dataclasses.replace(dataset, notes=tuple(notes), is_tokenised=True)


def _local_parts(root: Path, config: DataConfig) -> list[Part]:
    folder, pair, parts = files.task_folder(root), (config.corpus.source, config.corpus.target), []
    for split, name in files.split_names(config.corpus).items():
        paths = [_official(folder / files.text_file(name, language)) for language in pair]
        parts.append(Part(split, name, str(paths[0]), *read_aligned(*paths)))
    return parts


def _image_names(root: Path, parts: Sequence[Part]) -> list[str]:
    names = []
    for part in parts:
        path = _official(files.task_folder(root) / files.image_list(part.name))
        lines = read_lines(path)
        check_aligned(path, lines, part.place, part)
        names += lines
    return names


def _official(path: Path) -> Path:
    if not path.is_file():
        raise UserError(f"There is no {path}: copy it from {files.HOME}.")
    return path


def _masked(part: Part, root: Path, language: str) -> Part:
    path = root / files.masked_file(part.name, language)
    if not path.is_file():
        raise UserError(
            f"data.corpus.masked needs {path}: add it (third_party/multi30k.md says where the "
            "masked English comes from), or unset that field."
        )
    lines = read_lines(path)
    check_aligned(path, lines, part.place, part)
    return dataclasses.replace(part, sources=lines)


def _coverage(parts: Sequence[Part], present: np.ndarray, are_dropped: bool) -> list[str]:
    """A note on the lines with no image, since scores on a subset compare only with each other."""
    if present.all():
        return []
    by_part = np.split(present, np.cumsum([len(part) for part in parts])[:-1])
    counts = [(part, has.sum()) for part, has in zip(parts, by_part, strict=True)]
    shares = ", ".join(f"{count} of {len(part)} in {part.name}" for part, count in counts)
    if not are_dropped:
        return [f"Not every line has an image: {shares}."]
    return [f"Only the lines with an image are used: {shares}."] + [
        f"{part.name} has none, so the {part.split} split is cut from the training lines."
        for part, count in counts
        if not count
    ]
