"""Multi30K: captions of photos in four languages, as the official lower-cased tokens."""

import dataclasses
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.config.corpus import CorpusConfig
from fusion_jax.data.corpora import multi30k_files as files
from fusion_jax.data.corpora.lines import check_aligned, read_aligned, read_lines
from fusion_jax.data.corpora.multi30k_images import IMAGE, find_images, no_images
from fusion_jax.data.corpora.parts import TEXT, Part, corpus_folder, join_parts
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.tables.schema import wanted_modalities
from fusion_jax.errors import UserError, suggest

logger = logging.getLogger(__name__)

# The splits, and a way to get the name of each line's photo, which only pictures need.
_Text = tuple[list[Part], Callable[[], list[str]]]


def is_multi30k(folder: Path) -> bool:
    return files.find_task_folder(folder) is not None


def read_multi30k(config: DataConfig) -> Dataset:
    """The training, validation and chosen test lines. docs/datasets.md gives the layout."""
    corpus = config.corpus
    wanted = wanted_modalities(config, (TEXT, IMAGE), "Multi30K")
    needs_images = IMAGE in wanted and bool(config.modalities or corpus.images)
    needs_images |= corpus.only_with_image
    root = corpus_folder(config, f"Multi30K's {files.TASK_FOLDER}") if config.path else None
    if needs_images and not (root or corpus.images):
        raise no_images(config)
    parts, image_names = _read_folder(root, corpus) if root else _download(corpus)
    kept, features, notes = np.arange(sum(map(len, parts))), {}, []
    if IMAGE in wanted or corpus.only_with_image:
        images = find_images(root, parts, image_names, config)
        if images and images.present[: len(parts[0])].any():
            kept = kept[images.present] if corpus.only_with_image else kept
            features = {IMAGE: images.read(kept)} if IMAGE in wanted else {}
            notes = _coverage(parts, images.present, corpus.only_with_image)
        elif needs_images:
            raise no_images(config)
        else:
            wanted.remove(IMAGE)
            notes = ["No images were found, so this is text alone."]
    dataset = join_parts("Multi30K", parts, features, (TEXT, IMAGE), wanted, kept)
    return dataclasses.replace(dataset, notes=tuple(notes), is_tokenised=True)


def read_test_set(
    config: DataConfig, name: str, folder: object = None
) -> tuple[Dataset, np.ndarray]:
    """Multi30K with any of its test sets, as a run with this config reads it, and that set's rows.

    `folder` takes the place of `data.path`.
    """
    if name not in files.TEST_SPLITS:
        choices = ["train", "valid", "test", *files.TEST_SPLITS]
        raise UserError(f"Multi30K has no split {name!r}: {suggest(name, choices)}")
    if not isinstance(folder, str | os.PathLike | None):
        raise UserError(
            f"{name} is read from a clone of {files.HOME}: give its folder as the data."
        )
    corpus = dataclasses.replace(config.corpus, test_split=name)
    path = config.path if folder is None else str(folder)
    dataset = read_multi30k(dataclasses.replace(config, path=path, corpus=corpus))
    if not (rows := np.flatnonzero(dataset.splits == "test")).size:
        raise UserError(
            f"The run reads only lines that have an image, and {name} has none: "
            f"add {name}'s features or photos beside the others."
        )
    for note in dataset.notes:
        logger.warning(note)
    return dataset, rows


def _download(corpus: CorpusConfig) -> _Text:
    if corpus.masked:
        raise UserError(
            "data.corpus.masked needs files that the official repository lacks: set data.path to "
            "a clone of it with a folder named masked, as docs/datasets.md explains."
        )
    try:
        # Imported here, as TFDS is optional and slow to load.
        from fusion_jax.data.corpora.multi30k_builder import prepared_parts

        parts, image_names = prepared_parts(corpus)
    except ImportError as error:
        raise UserError(
            f"Downloading Multi30K needs {error.name or 'TFDS'}: pip install 'fusion_jax[tfds]', "
            f"or set data.path to a clone of {files.HOME}."
        ) from None
    return parts, lambda: image_names


def _read_folder(root: Path, corpus: CorpusConfig) -> _Text:
    folder, parts = files.task_folder(root), []
    for split, name in files.split_names(corpus).items():
        paths = [_official(folder / file) for file in files.text_files(name, corpus)]
        parts.append(Part(split, name, str(paths[0]), *read_aligned(*paths)))
    if corpus.masked:
        parts = [_masked(part, root, corpus.source) for part in parts]
    return parts, lambda: _image_names(root, parts)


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
    paths = files.masked_paths(root, part.name, language)
    if not (path := next(filter(Path.is_file, paths), None)):
        raise UserError(
            f"data.corpus.masked needs {paths[0]}: copy it from {files.TASK_FOLDER}/mask of "
            f"{files.MASKED_HOME}, which has English with test_2016_flickr."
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
