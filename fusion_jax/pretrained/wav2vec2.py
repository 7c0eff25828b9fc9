"""wav2vec 2.0 (Baevski et al., 2020) and HuBERT (Hsu et al., 2021), base and large."""

import dataclasses
import functools
import math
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
    layer_norm,
    middle_layers,
    require,
)
from fusion_jax.pretrained.checkpoint import Checkpoint, Tensors
from fusion_jax.pretrained.convolution import convolve, pad_to, padded_length

# 20 s, which is about the longest that these models were trained on.
_WINDOW = 1000
_POSITIONS = "encoder.pos_conv_embed.conv"


@dataclasses.dataclass(frozen=True)
class Wav2vec2(Transformer):
    """Layers over strided convolutions of the waveform, and a convolution that marks positions.

    Attributes:
      convolutions: The channels, the width and the stride of each.
      norm_each: Whether each has a layer norm (large), or only the first a norm over time (base).
      standardise: Whether the waveform is brought to zero mean and unit variance.
      position_weights: The entries of the convolution that marks positions.
    """

    convolutions: tuple[tuple[int, int, int], ...]
    norm_each: bool
    standardise: bool
    position_weights: int

    medium: ClassVar[Medium] = "audio"
    anchor: ClassVar[str] = "feature_projection.projection.weight"
    layer_prefix: ClassVar[str] = "encoder.layers.{}."
    final_norm: ClassVar[str] = "encoder.layer_norm"
    names: ClassVar[Mapping[str, str]] = {
        "self_query": "attention.q_proj",
        "self_key": "attention.k_proj",
        "self_value": "attention.v_proj",
        "self_output": "attention.out_proj",
        "self_norm": "layer_norm",
        "inner": "feed_forward.intermediate_dense",
        "outer": "feed_forward.output_dense",
        "inner_norm": "final_layer_norm",
    }

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> Self:
        config, features = checkpoint.settings(), checkpoint.settings("preprocessor_config.json")
        require(config, feat_extract_activation="gelu", adapter_attn_dim=None)
        require(config, conv_pos_batch_norm=False)
        require(features, sampling_rate=16_000)
        pre_norm, dropout = config["do_stable_layer_norm"], config.get("hidden_dropout", 0.0)
        sizes = config["conv_dim"], config["conv_kernel"], config["conv_stride"]
        taps, groups = config["num_conv_pos_embeddings"], config["num_conv_pos_embedding_groups"]
        return cls(
            depth=config["num_hidden_layers"],
            window=_WINDOW,
            shape=block_shape(config, pre_norm, hidden_dropout_prob=dropout),
            convolutions=tuple(zip(*sizes, strict=True)),
            norm_each=config["feat_extract_norm"] == "layer",
            standardise=features["do_normalize"],
            position_weights=config["hidden_size"] ** 2 * taps // groups,
        )

    def stem(self, checkpoint: Callable[[], Checkpoint]) -> Stem:
        weights = jax.device_put(self._load_stem(checkpoint().tensors(self.anchor)))
        least, hop = self._samples(1), self._samples(2) - self._samples(1)

        def windows(sound: np.ndarray) -> Iterator[np.ndarray]:
            if self.standardise:
                sound = (sound - sound.mean()) / np.sqrt(sound.var() + 1e-7)
            sound = pad_to(sound, max(len(sound), least))
            for start in range(0, len(sound) - least + 1, hop * self.window):
                part = sound[start : start + self._samples(self.window + 1) - 1]
                steps = (len(part) - least) // hop + 1
                padded = pad_to(part, self._samples(padded_length(steps, 4) + 1) - 1)
                yield np.asarray(_embed(self, weights, padded, len(part)))[:steps]

        return windows

    def stem_cost(self) -> tuple[int, int]:
        channels, widths, strides = zip(*self.convolutions, strict=True)
        sizes = [math.prod(x) for x in zip((1, *channels), channels, widths, strict=False)]
        rest = channels[-1] * self.shape.width + self.position_weights
        products = sum(size * math.prod(strides[k + 1 :]) for k, size in enumerate(sizes))
        return sum(sizes) + rest, products + rest

    def default_layers(self, tuned: bool) -> tuple[int, ...]:
        return middle_layers(self.depth, 1 / 2 if tuned else 1 / 6, 1 / 2)

    def _samples(self, steps: int) -> int:
        """The fewest samples that give this many steps."""
        for _, width, stride in reversed(self.convolutions):
            steps = (steps - 1) * stride + width
        return steps

    def _load_stem(self, tensors: Tensors) -> Weights:
        layers = [f"feature_extractor.conv_layers.{k}" for k in range(len(self.convolutions))]
        norms = {k: f"{name}.layer_norm" for k, name in enumerate(layers)}
        norms |= {len(layers): "feature_projection.layer_norm"}
        # The weight norm's two tensors were renamed in PyTorch 2.1.
        old, new = ("weight_g", "weight_v"), [f"parametrizations.weight.original{k}" for k in "01"]
        names = old if f"{_POSITIONS}.weight_g" in tensors else new
        size, way = (tensors[f"{_POSITIONS}.{name}"] for name in names)
        way = way / np.sqrt(np.square(way, dtype=float).sum(axis=(0, 1), keepdims=True))
        return {
            "convolutions": [tensors.linear(f"{name}.conv") for name in layers],
            "norms": {k: tensors.norm(x) for k, x in norms.items() if f"{x}.weight" in tensors},
            "projection": tensors.linear("feature_projection.projection"),
            "positions": {
                "matrix": (size * way).astype(np.float32),
                "bias": tensors[f"{_POSITIONS}.bias"],
            },
            "last_norm": None if self.shape.pre_norm else tensors.norm(self.final_norm),
        }


@functools.partial(jax.jit, static_argnums=0)
def _embed(model: Wav2vec2, weights: Weights, sound: jax.Array, length: int) -> jax.Array:
    """The [T, D] state 0 of a waveform whose first `length` samples are real."""
    x, norms, epsilon = sound[:, None], weights["norms"], model.shape.epsilon
    for k, (_, width, stride) in enumerate(model.convolutions):
        x, length = convolve(x, weights["convolutions"][k], stride), (length - width) // stride + 1
        is_real = jnp.arange(len(x))[:, None] < length
        if model.norm_each:
            x = layer_norm(x, norms[k], 1e-5)
        elif k == 0:
            x -= x.mean(axis=0, keepdims=True, where=is_real)
            x *= jax.lax.rsqrt((x**2).mean(axis=0, keepdims=True, where=is_real) + 1e-5)
            x = x * norms[k]["scale"][None] + norms[k]["bias"][None]
        x = gelu(x)
    if (last := len(model.convolutions)) in norms:
        x = layer_norm(x, norms[last], epsilon)
    projection = weights["projection"]
    x = jnp.dot(x, projection["matrix"].T, precision="highest") + projection["bias"][None]
    x, taps = jnp.where(is_real, x, 0), weights["positions"]["matrix"].shape[-1]
    x += gelu(convolve(x, weights["positions"], padding=(taps // 2, (taps - 1) // 2)))
    return layer_norm(x, weights["last_norm"], epsilon) if weights["last_norm"] else x
