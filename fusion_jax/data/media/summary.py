"""From a recording's frames to one vector, in the manner of eGeMAPS and ComParE.

A statistic that a clip does not define, such as the pitch of a whisper, is NaN: a missing value.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.fft
import scipy.ndimage

from fusion_jax.data.media.frames import FRAMES_PER_SECOND, Frames

_PERCENTILES = (5, 20, 50, 80, 95)
# From the rhythm of phrases, through syllables, to tremor and roughness.
_MODULATION_HZ = (0.2, 1, 2, 4, 8, 16, 32, 50)
# Keeps the logarithms and ratios of a constant track finite.
_TINY = 1e-6
# A step of more semitones than this between frames is a slip of the pitch tracker.
_LARGEST_GLIDE = 3
_PAUSE_DB = 25


def summarise(frames: Frames, spectrum: np.ndarray) -> np.ndarray:
    """Statistics of each column of `spectrum` and of 12 more tracks, then melody and timing."""
    change = np.diff(frames.log_mel, axis=0, prepend=frames.log_mel[:1])
    flux = np.sqrt(np.mean(change**2, axis=1))
    pitch = _steady_pitch(frames)
    tracks = np.column_stack(
        [spectrum, frames.energy, pitch, frames.periodicity, flux, frames.shape]
    )
    centred = tracks - tracks.mean(axis=0)
    statistics = [
        *_distribution(tracks, frames.voiced),
        *_movement(centred),
        *_modulation(centred),
    ]
    return np.concatenate([*statistics, *_melody(frames, pitch), _timing(frames)])


def _steady_pitch(frames: Frames) -> np.ndarray:
    """The contour, without the brief jumps of an octave that a tracker makes."""
    pitch = frames.pitch.copy()
    if frames.voiced.any():
        pitch[frames.voiced] = scipy.ndimage.median_filter(pitch[frames.voiced], 7, mode="nearest")
    return frames._replace(pitch=pitch).contour()


def _distribution(tracks: np.ndarray, voiced: np.ndarray) -> list[np.ndarray]:
    return [
        tracks.mean(axis=0),
        tracks.std(axis=0),
        *_percentiles(tracks, _PERCENTILES),
        _or_missing(tracks[voiced]).mean(axis=0),
        _or_missing(tracks[voiced]).std(axis=0),
        _or_missing(tracks[~voiced]).mean(axis=0),
    ]


def _movement(centred: np.ndarray) -> list[np.ndarray]:
    """How fast each track moves, whether it rises faster than it falls, and its course."""
    deltas = _or_missing(centred[2:] - centred[:-2])
    skew = np.mean(deltas**2 * deltas, axis=0) / (deltas.std(axis=0) + _TINY) ** 3
    trend = np.mean(centred * np.linspace(-1, 1, len(centred))[:, None], axis=0)
    speed = np.log(np.abs(deltas).mean(axis=0) + _TINY)
    return [speed, np.tanh(skew / 2), trend, *_course(centred, 5)]


def _modulation(centred: np.ndarray) -> list[np.ndarray]:
    """The log power of each track's swings, by their rate."""
    steps = len(centred)
    size = scipy.fft.next_fast_len(max(steps, 512), real=True)
    taper = np.sin(np.pi * (np.arange(steps) + 0.5) / steps)
    power = np.abs(scipy.fft.rfft(centred * taper[:, None], size, axis=0)) ** 2 / steps
    edges = np.searchsorted(scipy.fft.rfftfreq(size, 1 / FRAMES_PER_SECOND), _MODULATION_HZ)
    return [np.log(power[a:b].mean(axis=0) + _TINY) for a, b in itertools.pairwise(edges)]


def _melody(frames: Frames, pitch: np.ndarray) -> list[np.ndarray]:
    """Intonation relative to the clip's own median, which says less about who is speaking."""
    voiced = frames.voiced
    low, lower, median, higher, high = _percentiles(pitch[voiced], _PERCENTILES)
    tune = (pitch - median).clip(-8, 8)
    glides = np.diff(frames.pitch)
    glides = glides[np.abs(glides) < _LARGEST_GLIDE]
    return [
        np.array([low, lower, higher, high]) - median,
        _percentiles(glides, (10, 25, 50, 75, 90)),
        np.log(_percentiles(np.abs(np.diff(glides)), (25, 50, 75)) + 1e-3),
        _percentiles(frames.periodicity[voiced], (10, 50, 90)),
        _course(tune, 10),
        _course(tune[voiced], 8),
        _course(frames.energy - frames.energy.max(), 10),
    ]


def _timing(frames: Frames) -> np.ndarray:
    voiced = frames.voiced
    switches = np.flatnonzero(np.diff(voiced, prepend=False, append=False))
    stretches = switches[1::2] - switches[::2]
    measures = {
        "duration": np.log(len(voiced) / FRAMES_PER_SECOND),
        "voiced time": np.log((voiced.sum() + 1) / FRAMES_PER_SECOND),
        "voiced share": voiced.mean(),
        "pause share": np.mean(frames.energy < frames.energy.max() - _PAUSE_DB),
        "voiced stretches a second": len(stretches) / len(voiced) * FRAMES_PER_SECOND,
        "their mean length": np.log(_or_missing(stretches).mean() / FRAMES_PER_SECOND),
        "its deviation": _or_missing(stretches).std() / FRAMES_PER_SECOND,
    }
    return np.array(list(measures.values()))


def _course(values: np.ndarray, parts: int) -> np.ndarray:
    """The mean over each of some equal stretches of time."""
    return np.array([_or_missing(part).mean(axis=0) for part in np.array_split(values, parts)])


def _percentiles(values: np.ndarray, ranks: Sequence[int]) -> np.ndarray:
    return np.percentile(_or_missing(values), ranks, axis=0)


def _or_missing(values: np.ndarray) -> np.ndarray:
    """One row of NaN in place of no rows, so that any statistic of it is NaN."""
    return values if len(values) else np.full((1, *values.shape[1:]), np.nan)
