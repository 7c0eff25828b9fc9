"""How2's 300 hours of instructional videos: subtitles, translations, speech and video features."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.config.corpus import CorpusConfig
from fusion_jax.data.corpora import kaldi
from fusion_jax.data.corpora.features import join_features, open_features
from fusion_jax.data.corpora.lines import check_aligned, read_aligned, read_lines
from fusion_jax.data.corpora.parts import TEXT, Part, corpus_folder, join_parts
from fusion_jax.data.dataset import Column, Dataset
from fusion_jax.data.tables.schema import wanted_modalities
from fusion_jax.errors import UserError, listing

logger = logging.getLogger(__name__)

SPLITS = {"train": "train", "valid": "val", "test": "dev5"}
FEATURE_FOLDERS = {
    "speech": "features/fbank_pitch_181506",
    "video": "features/resnext101-action-avgpool-300h",
}
_RELEASE = "how2-300h-v1"
_PUBLISHED_BLEU = (
    "How2's published baselines were scored in lower case and without punctuation: "
    "compare them with bleu_lc_nopunct, not with bleu."
)


@dataclasses.dataclass(frozen=True)
class _Split(Part):
    folder: Path
    # The video of each utterance id, in the order of the lines. Kaldi calls it the speaker.
    videos: Mapping[str, str]


def is_how2(folder: Path) -> bool:
    places = (_RELEASE, *(f"data/{name}" for name in SPLITS.values()))
    return any((folder / place).is_dir() for place in places)


def read_how2(config: DataConfig) -> Dataset:
    """The text is held in memory, and the features stay on disk. See docs/datasets.md."""
    wanted = wanted_modalities(config, (TEXT, *FEATURE_FOLDERS), "How2")
    root = corpus_folder(config, f"the data and features folders of {_RELEASE}")
    root = root / _RELEASE if (root / _RELEASE).is_dir() else root
    splits, notes = [], []
    for split, name in SPLITS.items():
        if (root / "data" / name).is_dir():
            splits.append(_read_split(split, root / "data" / name, config.corpus))
        elif split == "train":
            raise UserError(f"{root} has no data/train: set data.path to How2's {_RELEASE}.")
        else:
            notes.append(f"There is no data/{name}, so the {split} split is cut from training.")
    features = {}
    for name in (name for name in FEATURE_FOLDERS if name in wanted):
        folder = root / FEATURE_FOLDERS[name]
        if not folder.is_dir() and config.modalities:
            raise UserError(
                f"There is no {folder}: unpack How2's {name} features there, "
                f"or take {name} out of data.modalities."
            )
        if not folder.is_dir():
            wanted.remove(name)
            notes.append(f"There is no {FEATURE_FOLDERS[name]}, so {name} is not used.")
        elif name == "speech":
            features[name] = _speech(splits, folder, config.corpus.stack)
        else:
            files = [open_features(folder / f"{x.name}.npy", x, name) for x in splits]
            features[name] = join_features(files, splits)
    return dataclasses.replace(
        join_parts(root, splits, features, (TEXT, *FEATURE_FOLDERS), wanted),
        ids=np.array([key for split in splits for key in split.videos], object),
        groups=np.array([video for split in splits for video in split.videos.values()], object),
        notes=(*notes, _PUBLISHED_BLEU),
        ids_are_positions=False,
    )


def _read_split(split: str, folder: Path, corpus: CorpusConfig) -> _Split:
    paths = {field: folder / f"text.{getattr(corpus, field)}" for field in ("source", "target")}
    for field, path in paths.items():
        if not path.is_file():
            raise UserError(
                f"There is no {path}: add it, or set data.corpus.{field} (How2 has en and pt)."
            )
    sources, targets = read_aligned(*paths.values())
    keys = [line.strip() for line in read_lines(folder / "id")]
    check_aligned(folder / "id", keys, paths["source"], sources)
    video_of = kaldi.read_index(folder / "utt2spk")
    if lacking := [key for key in keys if key not in video_of]:
        raise UserError(f"{folder / 'utt2spk'} lacks {listing(lacking)}: restore it from a copy.")
    videos = {key: video_of[key] for key in keys}
    if len(videos) < len(keys):
        names, counts = np.unique(keys, return_counts=True)
        raise UserError(f"{folder / 'id'} repeats {listing(names[counts > 1])}: make ids unique.")
    return _Split(split, folder.name, str(paths["source"]), sources, targets, folder, videos)


def _speech(splits: Sequence[_Split], archives: Path, stack: int) -> Column:
    utterances = [utterance for split in splits for utterance in _utterances(split, archives)]
    width = next(len(utterance.cmvn.mean) for utterance in utterances if utterance)
    speech = kaldi.Speech(utterances, width, stack)
    return Column("sequence", speech, speech.width)


def _utterances(split: _Split, archives: Path) -> list[kaldi.Utterance | None]:
    """Speech is absent from a line that the index lacks."""
    index, cmvn_index = split.folder / "feats.scp", split.folder / "cmvn.scp"
    frames, sums = kaldi.read_locations(index, archives), kaldi.read_locations(cmvn_index, archives)
    videos = {video for key, video in split.videos.items() if key in frames}
    if not videos:
        raise UserError(f"{index} has none of the ids of its split: restore it from a copy.")
    if lacking := sorted(videos - sums.keys()):
        raise UserError(f"{cmvn_index} lacks {listing(lacking)}: restore it from a copy.")
    if spare := [key for key in frames if key not in split.videos]:
        logger.warning("%s: %s have no text, and so are left out.", index, listing(spare))
    cmvn = {video: kaldi.read_cmvn(sums[video], video) for video in sorted(videos)}
    return [
        kaldi.Utterance(key, frames[key], cmvn[video]) if key in frames else None
        for key, video in split.videos.items()
    ]
