"""The kinds of media file, and what a reader of one kind provides."""

import threading
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

Medium = Literal["audio", "image", "array"]

_SUFFIXES: dict[Medium, str] = {
    "audio": ".wav .wave .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .au .snd .caf .w64 .rf64 "
    ".sph .nist .voc .avr .htk .svx .8svx .iff .paf .pvf .sds .sf .ircam .wve .xi .sd2",
    "image": ".jpg .jpeg .jfif .png .bmp .gif .tif .tiff .webp .avif .ppm .pgm .pbm .jp2",
    "array": ".npy",
}
MEDIA = {suffix: medium for medium, words in _SUFFIXES.items() for suffix in words.split()}
# These cannot be decoded. Knowing them keeps a column of such paths from being taken for text.
_TO_CONVERT = ".m4a .aac .wma .amr .mp4 .mov .avi .mkv .webm .flv .heic .heif"

SUFFIXES = frozenset([*MEDIA, *_TO_CONVERT.split()])

# NumPy reads an .npy header with `ast`, which in Python 3.11 can fail on two threads at once.
NPY_HEADER_LOCK = threading.Lock()


class BadFile(Exception):
    """What is wrong with a file and how to mend it, in words that fit any number of files."""


class Extractor(Protocol):
    """Turns the files of one medium into features. Its methods run on many threads at once."""

    # All that the features depend on but the file's bytes, or None if they are not to be cached.
    recipe: str | None

    def check(self, path: Path) -> None:
        """Raise `BadFile` for what the header alone gives away."""

    def decode(self, path: Path) -> np.ndarray:
        """The file's content, or `BadFile`."""

    def featurise(self, content: np.ndarray) -> np.ndarray:
        """A (width,) vector or a (steps, width) sequence of float32."""


def medium_of(path: Path) -> Medium:
    if (medium := MEDIA.get(path.suffix.lower())) is None:
        raise BadFile("in a format that is not read (convert to .wav, .flac, .jpg, .png or .npy)")
    return medium
