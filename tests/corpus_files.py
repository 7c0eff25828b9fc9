"""Writes small corpora in the layouts that the readers take."""

import gzip
from pathlib import Path

import kaldi_native_io
import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.config.corpus import CorpusConfig

MULTI30K_SIZES = {"train": 6, "val": 3, "test_2016_flickr": 2, "test_2017_mscoco": 4}
FBANK = "features/fbank_pitch_181506"
VIDEO = "features/resnext101-action-avgpool-300h"
_WORDS = ("up", "down", "left", "right", "slow", "fast", "hand", "foot")


def data_config(path, *modalities, **corpus) -> DataConfig:
    return DataConfig(path=path and str(path), modalities=modalities, corpus=CorpusConfig(**corpus))


def write_lines(path: Path, lines) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def write_multi30k(root: Path) -> Path:
    """Line 2 of `val` reads `en val 2` in English, and its photo is `val2.jpg`."""
    for name, size in MULTI30K_SIZES.items():
        numbers, task = range(1, size + 1), root / "data/task1"
        for language in ("en", "fr", "de"):
            lines = [f"{language} {name} {number}" for number in numbers]
            write_lines(task / f"tok/{name}.lc.norm.tok.{language}", lines)
        ending = "#77" if "mscoco" in name else ""
        write_lines(task / f"image_splits/{name}.txt", [f"{name}{n}.jpg{ending}" for n in numbers])
    return root


def write_how2(root: Path, videos=(3, 1, 1), clips=2, frames=(5, 30)) -> dict[str, np.ndarray]:
    """`videos` counts those of each split. Returns the frames of each clip of the last video."""
    rng = np.random.default_rng(0)
    (root / FBANK).mkdir(parents=True)
    (root / VIDEO).mkdir()
    for name, count in zip(("train", "val", "dev5"), videos, strict=True):
        folder = root / "data" / name
        clips_of = {
            f"-{name}_{v}": [f"-{name}_{v}_{c}" for c in range(clips)] for v in range(count)
        }
        keys = [key for keys in clips_of.values() for key in keys]
        sentences = [" ".join(rng.choice(_WORDS, rng.integers(2, 6))) for _ in keys]
        write_lines(folder / "id", keys)
        write_lines(folder / "text.en", sentences)
        write_lines(folder / "text.pt", [sentence[::-1] for sentence in sentences])
        write_lines(folder / "utt2spk", [f"{key} {key.rpartition('_')[0]}" for key in keys])
        np.save(root / VIDEO / f"{name}.npy", rng.random((len(keys), 2048), np.float32))
        feats, cmvn = (
            f"ark,scp:{root / FBANK}/{kind}_{name}.ark,{folder}/{kind}.scp"
            for kind in ("feats", "cmvn")
        )
        with (
            kaldi_native_io.CompressedMatrixWriter(feats) as feats_writer,
            kaldi_native_io.DoubleMatrixWriter(cmvn) as cmvn_writer,
        ):
            for video, keys in clips_of.items():
                mean, spread = rng.uniform(-9, 9, 43), rng.uniform(0.5, 4, 43)
                speech = {
                    key: rng.normal(mean, spread, (rng.integers(*frames), 43)) for key in keys
                }
                for key, values in speech.items():
                    feats_writer[key] = values.astype(np.float32)
                every = np.concatenate(list(speech.values()))
                sums = [[*every.sum(axis=0), len(every)], [*np.square(every).sum(axis=0), 0]]
                cmvn_writer[video] = np.array(sums)
        for index in folder.glob("*.scp"):
            index.write_text(index.read_text().replace(str(root / FBANK), "ARK_PATH"))
    return speech
