"""The real inputs of the encoder rows, which both sides read alike."""

from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image

SENTENCES, RECORDINGS, PHOTOS = "mosi/features.npz", "ravdess", "multi30k/images"
SOURCES = {"text": SENTENCES, "audio": RECORDINGS, "image": PHOTOS}


def inputs(data: Path, medium: str, fraction: float) -> list[Any]:
    """MOSI's sentences, the samples of a fraction of RAVDESS's clips, or Multi30K's photos."""
    if medium == "text":
        with np.load(data / SENTENCES) as file:
            return [text.lower() for text in file["text"]]
    if medium == "image":
        return [Image.open(x).convert("RGB") for x in sorted((data / PHOTOS).glob("*.jpg"))]
    return [*map(read_sound, recordings(data, fraction / 2))]


def recordings(data: Path, fraction: float) -> list[Path]:
    """Draw a fraction of RAVDESS's clips at random, the same ones in every process."""
    clips = sorted((data / RECORDINGS).glob("Actor_*/*"))
    order = np.random.default_rng(0).permutation(len(clips))
    return [clips[at] for at in order[: max(round(fraction * len(clips)), 1)]]


def read_sound(path: Path) -> np.ndarray:
    """The samples of a recording, which must be at 16 kHz."""
    sound, rate = soundfile.read(path, dtype="float32")
    if rate != 16_000 or sound.ndim != 1:
        raise ValueError(f"{path} is not mono at 16 kHz: convert the clips first.")
    return sound
