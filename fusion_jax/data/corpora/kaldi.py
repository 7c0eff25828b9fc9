"""Speech in Kaldi's formats: index files, matrices in archives, and CMVN statistics."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fusion_jax.data.corpora.lines import read_lines
from fusion_jax.errors import UserError

# Kaldi would also take `command |` and run it, so nothing but this form is handed to it.
_FILE_AND_OFFSET = re.compile(r"([^|]+):([0-9]+)")
_PLACEHOLDER = "ARK_PATH/"
_SMALLEST_VARIANCE = 1e-10


class Location(NamedTuple):
    archive: Path
    offset: int


class Cmvn(NamedTuple):
    """What brings one speaker's frames to mean 0 and variance 1."""

    mean: np.ndarray
    scale: np.ndarray


def read_index(path: Path) -> dict[str, str]:
    """A file with a key and its value on each line, such as `utt2spk`."""
    index = {}
    for number, line in enumerate(read_lines(path), 1):
        if not (fields := line.strip().split(maxsplit=1)):
            continue
        if len(fields) == 1 or fields[0] in index:
            fault = "has no value" if len(fields) == 1 else "is repeated"
            raise UserError(f"{path}: {fields[0]} in line {number} {fault}: mend that line.")
        index[fields[0]] = fields[1]
    return index


def read_locations(path: Path, archives: Path) -> dict[str, Location]:
    """An `.scp` file. Archives are sought in `archives`, unless it gives their full path."""

    @functools.cache
    def find(name: str) -> tuple[Path, int]:
        # The second place serves an index that was filled in on another machine.
        for archive in (archives / name.removeprefix(_PLACEHOLDER), archives / Path(name).name):
            if archive.is_file():
                return archive.absolute(), archive.stat().st_size
        raise UserError(f"{path} needs the archive {archive.name}: put it in {archives}.")

    locations = {}
    for key, value in read_index(path).items():
        if not (fields := _FILE_AND_OFFSET.fullmatch(value)):
            raise UserError(
                f"{path}: the entry of {key} is not FILE:OFFSET, and commands are never run: "
                "write the features to an archive with Kaldi's copy-feats."
            )
        (archive, size), offset = find(fields[1]), int(fields[2])
        if offset >= size:
            raise UserError(
                f"{archive} ends at byte {size}, but {path} puts {key} at {offset}: "
                "restore the archive from a copy."
            )
        locations[key] = Location(archive, offset)
    return locations


def read_matrix(location: Location, key: str, precise: bool = False) -> np.ndarray:
    """A compressed or plain matrix, as float32, or as float64 if `precise`."""
    # Imported here, so that those who have no such files never load it.
    import kaldi_native_io

    matrix = kaldi_native_io.DoubleMatrix if precise else kaldi_native_io.FloatMatrix
    try:
        return matrix.read(f"{location.archive}:{location.offset}").numpy()
    # Its message may quote the bad bytes, and then fails as a UnicodeDecodeError.
    except (RuntimeError, ValueError, MemoryError):
        raise UserError(
            f"{location.archive} has no sound matrix for {key} at byte {location.offset}: "
            "restore the archive and its .scp file from a copy."
        ) from None


def read_cmvn(location: Location, key: str) -> Cmvn:
    """Kaldi keeps the sums and the frame count in one row, and the sums of squares in another."""
    sums = read_matrix(location, key, precise=True)
    if len(sums) != 2 or not np.isfinite(sums).all() or sums[0, -1] <= 0:
        raise UserError(
            f"{location.archive} has no CMVN statistics for {key} at byte {location.offset}: "
            "make them with Kaldi's compute-cmvn-stats."
        )
    mean, mean_square = sums[:, :-1] / sums[0, -1]
    variance = np.maximum(mean_square - mean**2, _SMALLEST_VARIANCE)
    return Cmvn(mean.astype(np.float32), (variance**-0.5).astype(np.float32))


class Utterance(NamedTuple):
    key: str
    location: Location
    cmvn: Cmvn


@dataclasses.dataclass(frozen=True)
class Speech:
    """Rows that are read from disk each time they are asked for. None is an absent row."""

    utterances: Sequence[Utterance | None]
    frame_width: int
    # How many frames make one step.
    stack: int

    @property
    def width(self) -> int:
        return self.frame_width * self.stack

    def __len__(self) -> int:
        return len(self.utterances)

    def __getitem__(self, row: int) -> np.ndarray:
        utterance = self.utterances[row]
        if utterance is None or not len(frames := read_matrix(utterance.location, utterance.key)):
            return np.zeros((0, self.width), np.float32)
        mean, scale = utterance.cmvn
        if not frames.shape[1] == len(mean) == self.frame_width:
            raise UserError(
                f"{utterance.location.archive}: {utterance.key} has frames of width "
                f"{frames.shape[1]} and CMVN statistics of width {len(mean)}: extract all the "
                f"speech at width {self.frame_width}, like the first."
            )
        # The last step is filled up with zeros, which are the speaker's mean.
        steps = np.zeros((-(-len(frames) // self.stack), self.width), np.float32)
        steps.reshape(-1, self.frame_width)[: len(frames)] = (frames - mean) * scale
        return steps
