"""Frames and their statistics, against closed forms and SciPy."""

import numpy as np
import pytest
import scipy.signal
from data.media.samples import noise, voice

from fusion_jax.data.media.frames import Frames, analyse
from fusion_jax.data.media.summary import summarise

TIME = np.arange(16_000) / 16_000


def hertz(frames):
    return 27.5 * 2 ** (frames.pitch / 12)


def test_log_mel_and_cepstra_equal_a_reference_from_scipy():
    # Long enough to be analysed in more than one part.
    signal = voice(seconds=11) + 0.01 * noise(176_000) + 0.05
    bins, _, density = scipy.signal.spectrogram(
        np.pad(signal, 200), 16_000, "hann", nperseg=400, noverlap=240, nfft=512
    )
    mel = 2595 * np.log10(1 + bins / 700)
    edges = np.linspace(*2595 * np.log10(1 + np.array([20, 7600]) / 700), 26)
    filters = np.array([np.interp(mel, edges[k : k + 3], [0, 1, 0]) for k in range(24)])
    expected = 10 * np.log10(filters @ density * bins[1] + 1e-12).T[:1100]
    frames = analyse(signal, 24)
    np.testing.assert_allclose(frames.log_mel, expected, atol=1e-8)
    cosines = np.cos(np.pi * np.outer(np.arange(24) + 0.5, np.arange(13)) / 24)
    cosines /= np.linalg.norm(cosines, axis=0)
    np.testing.assert_allclose(frames.cepstra(13), expected @ cosines, atol=1e-7)


def test_a_sine_has_its_mean_square_as_energy_and_its_frequency_as_centroid():
    frames = analyse(0.1 * np.sin(2 * np.pi * 1000 * TIME), 20)
    np.testing.assert_allclose(frames.energy[2:-2], 10 * np.log10(0.1**2 / 2), atol=1e-3)
    np.testing.assert_allclose(np.expm1(frames.shape[2:-2, 0]), 1000, atol=0.1)


@pytest.mark.parametrize("pitch", [62, 110, 233.3, 440, 780])
def test_pitch_of_a_steady_voice(pitch):
    frames = analyse(voice(pitch, seconds=1), 20)
    np.testing.assert_allclose(hertz(frames)[20:80], pitch, rtol=0.005)
    assert frames.periodicity[20:80].min() > 0.9


def test_pitch_follows_a_glide_through_noise():
    frames = analyse(voice(120, seconds=1, glide=100) + 0.03 * noise(16_000), 20)
    np.testing.assert_allclose(hertz(frames)[20:80], 120 + np.arange(20, 80), rtol=0.015)


def test_pitch_is_heard_without_its_fundamental():
    signal = sum(np.sin(2 * np.pi * 100 * k * TIME) for k in (3, 4, 5)) / 10
    np.testing.assert_allclose(hertz(analyse(signal, 20))[3:-3], 100, rtol=0.001)


@pytest.mark.parametrize("signal", [noise(16_000), np.zeros(16_000), np.full(16_000, 0.3)])
def test_noise_silence_and_an_offset_are_unvoiced(signal):
    assert not analyse(signal, 20).voiced.any()


def test_trimming_drops_quiet_ends_and_keeps_pauses():
    tone, pause = 0.3 * np.sin(2 * np.pi * 200 * TIME[:3200]), 1e-4 * noise(8000)
    frames = analyse(np.concatenate([pause, tone, pause, tone, pause]), 20)
    assert len(frames.energy) == 190
    assert 90 <= len(frames.trimmed(40).energy) <= 94


def test_statistics_of_known_tracks():
    steps = np.arange(200)
    tracks = np.column_stack([0.5 * steps, np.sin(2 * np.pi * 6 * steps / 100)])
    pitch = np.where(steps < 50, 30.0, np.nan)
    frames = Frames(tracks, np.zeros(200), pitch, np.ones(200), np.zeros((200, 8)))
    summary = summarise(frames, tracks)
    ramp, wave = summary[: 25 * 14].reshape(25, 14).T[:2]
    spread = 0.5 * np.sqrt((np.array([200, 50]) ** 2 - 1) / 12)
    percentiles = 0.995 * np.array([5, 20, 50, 80, 95])
    np.testing.assert_allclose(ramp[:10], [49.75, spread[0], *percentiles, 12.25, spread[1], 62.25])
    np.testing.assert_allclose(ramp[10:18], [0, 1, 16.75, -40, -20, 0, 20, 40], atol=1e-5)
    # The fourth band of modulation runs from 4 to 8 Hz.
    assert wave[18:].argmax() == 3
    timing = [np.log(2), np.log(0.51), 0.25, 0, 0.5, np.log(0.5), 0]
    np.testing.assert_allclose(summary[-7:], timing)
