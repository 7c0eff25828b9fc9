"""Whisper's encoder (Radford et al., 2023), on a clip's own length and not on a padded 30 s."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax.layers.transformer import gelu
from fusion_jax.pretrained.architecture import (
    Medium,
    Stem,
    Transformer,
    Weights,
    block_shape,
    middle_layers,
    require,
)
from fusion_jax.pretrained.checkpoint import Checkpoint
from fusion_jax.pretrained.convolution import convolve, pad_to, padded_length

_RATE, _FRAME, _HOP = 16_000, 400, 160


@dataclasses.dataclass(frozen=True)
class Whisper(Transformer):
    """Pre-norm layers over two convolutions of a log-mel spectrogram, at 50 steps a second.

    Attributes:
      mel_bands: The number of bands in the spectrogram.
    """

    mel_bands: int

    medium: ClassVar[Medium] = "audio"
    anchor: ClassVar[str] = "encoder.conv1.weight"
    layer_prefix: ClassVar[str] = "encoder.layers.{}."
    final_norm: ClassVar[str] = "encoder.layer_norm"
    names: ClassVar[Mapping[str, str]] = {
        "self_query": "self_attn.q_proj",
        "self_key": "self_attn.k_proj",
        "self_value": "self_attn.v_proj",
        "self_output": "self_attn.out_proj",
        "self_norm": "self_attn_layer_norm",
        "inner": "fc1",
        "outer": "fc2",
        "inner_norm": "final_layer_norm",
    }

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        config, features = checkpoint.settings(), checkpoint.settings("preprocessor_config.json")
        require(features, sampling_rate=_RATE, n_fft=_FRAME, hop_length=_HOP)
        shape = block_shape(
            {},
            pre_norm=True,
            hidden_size=config["d_model"],
            num_attention_heads=config["encoder_attention_heads"],
            intermediate_size=config["encoder_ffn_dim"],
            hidden_act=config.get("activation_function", "gelu"),
            hidden_dropout_prob=config.get("dropout", 0.0),
        )
        depth, window = config["encoder_layers"], config["max_source_positions"]
        return cls(depth, window, shape, config["num_mel_bins"])

    def stem(self, checkpoint: Callable[[], Checkpoint]) -> Stem:
        tensors, samples = checkpoint().tensors(self.anchor), self.window * 2 * _HOP
        weights = jax.device_put({x: tensors.linear(f"encoder.{x}") for x in ("conv1", "conv2")})
        positions = tensors["encoder.embed_positions.weight"]

        def windows(sound: np.ndarray) -> Iterator[np.ndarray]:
            for start in range(0, len(sound), samples):
                frames = log_mel(sound[start : start + samples], self.mel_bands, samples)
                steps = len(frames) // 2
                padded = pad_to(frames, 2 * padded_length(steps, 2))
                yield np.asarray(_embed(weights, padded, len(frames)))[:steps] + positions[:steps]

        return windows

    def stem_cost(self) -> tuple[int, int]:
        first, second = 3 * self.mel_bands * self.shape.width, 3 * self.shape.width**2
        return first + second, 2 * first + second

    def default_layers(self, tuned: bool) -> tuple[int, ...]:
        return middle_layers(self.depth, 2 / 3 if tuned else 1 / 3, 2 / 3)


def log_mel(sound: np.ndarray, bands: int, full: int = 30 * _RATE) -> np.ndarray:
    """The [2T, bands] frames of a sound: the first of those that it has if padded to `full`."""
    count = 2 * -(-len(sound) // (2 * _HOP))
    padded = np.pad(pad_to(sound, min(count * _HOP + _FRAME, full)), _FRAME // 2, mode="reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP][:count]
    power = np.abs(np.fft.rfft(frames * np.hanning(_FRAME + 1)[:-1])) ** 2
    # By einsum, because the threads of NumPy's matrix product would compete with XLA's.
    bels = np.log10(np.maximum(np.einsum("tf,bf->tb", power, _mel_filters(bands)), 1e-10))
    return (np.maximum(bels, bels.max() - 8) / 4 + 1).astype(np.float32)


@functools.cache
def _mel_filters(bands: int) -> np.ndarray:
    """[bands, frequencies] triangles of equal area, on Slaney's scale: linear up to 1 kHz."""
    mels = np.linspace(0, 15 + 27 * np.log(_RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    hertz = np.fft.rfftfreq(_FRAME, 1 / _RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.stack([np.interp(hertz, x, (0, 2 / (x[2] - x[0]), 0)) for x in corners])


@jax.jit
def _embed(weights: Weights, frames: jax.Array, length: int) -> jax.Array:
    x = gelu(convolve(frames, weights["conv1"], padding=(1, 1)))
    x = jnp.where(jnp.arange(len(x))[:, None] < length, x, 0)
    return gelu(convolve(x, weights["conv2"], 2, (1, 1)))
