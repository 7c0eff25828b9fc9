"""From an audio file to one channel at one rate."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile

from fusion_jax.data.media.formats import BadFile

RATE = 16_000
MAX_RATE = 1_000_000
DECODER = f"libsndfile {soundfile.__libsndfile_version__}"

_BLOCK_SECONDS = 10
_DAMAGED = "damaged, cut short or not audio (restore them, or leave the cell empty)"
# libsndfile reads what is left of a file that was cut short, and only says so in its log.
_SHORTFALL = re.compile(r"\b(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)")
_BROKEN_PAGE = ("lacks an end-of-stream bit", "Junk after the last page")
# Programs that write to a pipe cannot know the size, and declare about 2 GiB or 4 GiB.
_OPEN_ENDED = 0x7F000000
_UNKNOWN_LENGTH = 2**63 - 1


def check_recording(path: Path, max_seconds: int) -> None:
    """Refuse from the header alone."""
    with _opened(path) as file:
        if file.samplerate > MAX_RATE:
            raise BadFile(f"sampled above {MAX_RATE:,} Hz (resample them)")
        if _is_cut_short(file.extra_info) or file.frames == _UNKNOWN_LENGTH:
            raise BadFile(_DAMAGED)
        if file.frames > max_seconds * file.samplerate:
            raise BadFile(f"longer than {max_seconds} seconds (cut them into shorter examples)")


def read_recording(path: Path) -> np.ndarray:
    """The mean of the channels at `RATE`, where full scale is 1."""
    with _opened(path) as file:
        blocks = _resampled(_mono_blocks(file), file.samplerate)
        return np.concatenate([np.zeros(0, np.float32), *(x.astype(np.float32) for x in blocks)])


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    # libsndfile's own errors do not tell a file that is forbidden from one that is damaged.
    path.open("rb").close()
    try:
        with soundfile.SoundFile(str(path) if os.name == "nt" else os.fsencode(path)) as file:
            yield file
    except soundfile.SoundFileError:
        raise BadFile(_DAMAGED) from None


def _is_cut_short(log: str) -> bool:
    sizes = _SHORTFALL.findall(log)
    is_short = any(int(found) < int(declared) < _OPEN_ENDED for declared, found in sizes)
    return is_short or all(words in log for words in _BROKEN_PAGE)


def _mono_blocks(file: soundfile.SoundFile) -> Iterator[np.ndarray]:
    unread = file.frames
    while len(block := file.read(_BLOCK_SECONDS * file.samplerate, "float32", always_2d=True)):
        if not np.isfinite(block).all():
            raise BadFile("with NaN or infinite samples (export them again)")
        unread -= len(block)
        yield block.mean(axis=1, dtype=np.float64)
    # Decoders skip over damage. Only an MP3's length may be an estimate.
    if unread > 0 and file.format != "MP3":
        raise BadFile(_DAMAGED)


def _resampled(blocks: Iterator[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    """Equals resampling the whole at once, because each block sees the edges of its neighbours."""
    common = math.gcd(RATE, rate)
    up, down = RATE // common, rate // common
    # SciPy's filter reaches ten samples of the lower rate to either side.
    margin = down * math.ceil(10 * max(1, rate / RATE) / down)
    nothing = before = np.zeros(0)
    for block, after in itertools.pairwise(itertools.chain(blocks, [nothing])):
        joined = np.concatenate([before, block, after[:margin]])
        start = len(before) * up // down
        yield scipy.signal.resample_poly(joined, up, down)[start:][: -(-len(block) * up // down)]
        before = block[-margin:]
