"""English to French captions on Multi30K, with or without the photo.

    fusion-jax train --config=multi30k:transformer
    fusion-jax train --config=multi30k:masked_transfusion --config.data.path=multi30k

With no `data.path` the text is downloaded; docs/datasets.md says where images and masked text go.
`transformer` takes about 40 minutes on 2 cores, and the LSTM `text` about 11.
docs/results.md has the scores.
"""

from typing import Any

from fusion_jax.config import (
    Config,
    DataConfig,
    EncoderConfig,
    FusionConfig,
    TaskConfig,
    TrainConfig,
)

CONFIG = Config(
    name="multi30k",
    data=DataConfig(reader="multi30k", modalities=("text",)),
    # 128 in each direction makes the BiLSTM's states as wide as the decoder's.
    encoder=EncoderConfig(width=128, embedding=256, pooling="mean", input_dropout=0.25),
    fusion=FusionConfig(width=256, dropout=0.1),
    task=TaskConfig(kind="translation", label_smoothing=0.1),
    train=TrainConfig(
        epochs=18, batch_size=64, learning_rate=3e-3, weight_decay=0.1, length_buckets=6
    ),
)

_MASKED = {
    "data.corpus.masked": True,
    "data.corpus.only_with_image": True,
    "data.corpus.subwords": 2000,
    "train.epochs": 10,
    "train.weight_decay": 0.05,
    "train.batch_size": 48,
    "train.length_buckets": 3,
}
_IMAGE = {"depth": 0, "latent": 128, "input_dropout": 0.3}
_MODELS: dict[str, dict[str, Any]] = {
    "text": {},
    **{
        method: {
            "data.modalities": ("text", "image"),
            "fusion.method": method,
            # With the text whole, the photo is mostly noise, so it gets a narrow and unsure voice.
            "encoders.image": {**_IMAGE, "latent": 32, "modality_dropout": 0.3},
        }
        for method in ("concat", "transfusion", "adversarial")
    },
}

_TRANSFORMER = {
    "data.corpus.joint_subwords": True,
    "encoder": {
        "kind": "transformer",
        "width": 128,
        "embedding": 128,
        "depth": 4,
        "heads": 4,
        "pooling": "mean",
        "latent": None,
        "dropout": 0.15,
        "input_dropout": 0.15,
    },
    "decoder": {
        "kind": "transformer",
        "width": 128,
        "inner_width": 256,
        "tie_embeddings": True,
        "dropout": 0.15,
        "settings": {"transformer": {"depth": 3}},
    },
    "train": {
        "epochs": 36,
        "batch_size": 96,
        "learning_rate": 0.008,
        "muon_learning_rate": 0.006,
        "consistency": 1.5,
        "weight_decay": 0.1,
        "clip_norm": 1.0,
        "schedule": "linear",
        "average": 0.998,
        "precision": "bfloat16",
        "length_buckets": 7,
    },
}

VARIANTS = (
    _MODELS
    | {"transformer": _TRANSFORMER}
    | {
        f"masked_{name}": fields | _MASKED | ({"encoders.image": _IMAGE} if fields else {})
        for name, fields in _MODELS.items()
    }
)
