"""The layout of the official Multi30K repository."""

from pathlib import Path

from fusion_jax.config.corpus import CorpusConfig
from fusion_jax.errors import UserError, listing, suggest

HOME = "https://github.com/multi30k/dataset"
MASKED_HOME = "https://github.com/toshohirasawa/multi30k"
COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
TASK_FOLDER = "data/task1"
LANGUAGES = ("en", "fr", "de", "cs")
# Each test set, with the languages that it was translated into.
TEST_SPLITS = {
    "test_2016_flickr": LANGUAGES,
    "test_2017_flickr": ("en", "fr", "de"),
    "test_2017_mscoco": ("en", "fr", "de"),
    "test_2018_flickr": LANGUAGES,
}


def split_names(corpus: CorpusConfig) -> dict[str, str]:
    """Multi30K's name for each of our splits."""
    if corpus.test_split not in TEST_SPLITS:
        mend = suggest(corpus.test_split, TEST_SPLITS)
        raise UserError(f"data.corpus.test_split is {corpus.test_split!r}: {mend}")
    languages = TEST_SPLITS[corpus.test_split]
    for field, language in (("source", corpus.source), ("target", corpus.target)):
        if language not in languages:
            raise UserError(
                f"data.corpus.{field} is {language!r}, but Multi30K's {corpus.test_split} is in "
                f"{listing(languages)}: choose one of those."
            )
    if corpus.source == corpus.target:
        raise UserError(f"data.corpus.source and target are both {corpus.source}: change one.")
    return {"train": "train", "valid": "val", "test": corpus.test_split}


def text_files(name: str, corpus: CorpusConfig) -> list[str]:
    return [f"tok/{name}.lc.norm.tok.{language}" for language in (corpus.source, corpus.target)]


def image_list(name: str) -> str:
    return f"image_splits/{name}.txt"


def masked_paths(root: Path, name: str, language: str) -> list[Path]:
    """The second is the file's place in the fork that publishes it."""
    file = f"{name}.lc.norm.tok.entity.{language}"
    return [root / "masked" / file, task_folder(root) / "mask" / file]


def find_task_folder(root: Path) -> Path | None:
    """Users also point at `data`, or at `task1` itself."""
    return next(
        (x for x in (root / TASK_FOLDER, root / "task1", root) if (x / "tok").is_dir()), None
    )


def task_folder(root: Path) -> Path:
    if folder := find_task_folder(root):
        return folder
    raise UserError(
        f"{root} has no {TASK_FOLDER}/tok: set data.path to a clone of {HOME}, "
        "or unset it to download the text."
    )
