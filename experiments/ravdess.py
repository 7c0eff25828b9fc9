"""Eight emotions from voice and face on RAVDESS, with held-out actors.

    fusion-jax train --config=ravdess:low_rank --config.data.path=RAVDESS --config.data.fold=0
    fusion-jax compare --config=ravdess:low_rank --config.data.path=RAVDESS

`data.path` is the folder of recordings (docs/datasets.md), or an .npz of features. There is a
variant for each fusion, and `learned_ranks`. `pretrained` hears the recordings through a frozen
Whisper. A fold takes a few seconds on 2 cores, once the features are cached, and docs/results.md
has the scores over all five.
"""

from typing import Any

from fusion_jax.config import (
    Config,
    DataConfig,
    EncoderConfig,
    FusionConfig,
    MediaConfig,
    TaskConfig,
    TrainConfig,
)
from fusion_jax.fusion import METHODS

CONFIG = Config(
    name="ravdess",
    data=DataConfig(media=MediaConfig(spectrum="mfcc")),
    encoder=EncoderConfig(width=256, latent=32, activation="gelu", dropout=0.5, input_noise=0.3),
    fusion=FusionConfig(width=32),
    task=TaskConfig(hidden=(), label_smoothing=0.1),
    train=TrainConfig(epochs=60, batch_size=64, weight_decay=0.5, select="last"),
)

_LOW_RANK = {"fusion.method": "low_rank", "fusion.direct": True}

VARIANTS: dict[str, dict[str, Any]] = {
    **{method: {"fusion.method": method} for method in METHODS},
    "low_rank": _LOW_RANK,
    "pretrained": {
        "encoders.voice": {
            "pretrained": "openai/whisper-small",
            "layer_mix": "learned",
            "input_dropout": 0.3,
        },
        "fusion.method": "late",
        "fusion.unimodal_weight": 1.0,
        "train.epochs": 30,
        "train.refit": True,
    },
    "learned_ranks": {
        **_LOW_RANK,
        "substrate": {"kind": "tensor_train", "rank": 6},
        "stages.ranks": {
            "substrate.kind": "tensor_train",
            "train.rank_prior": 0.12,
            "train.epochs": 150,
            "train.learning_rate": 1e-2,
            "train.weight_decay": 0.0,
        },
    },
}
