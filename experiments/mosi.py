"""Sentiment from text and audio on CMU-MOSI."""

from typing import Any

from fusion_jax.config import Config, EncoderConfig, FusionConfig, TrainConfig

CONFIG = Config(
    name="mosi",
    encoder=EncoderConfig(width=8, latent=4, dropout=0.3, input_dropout=0.3),
    encoders={"text": {"kind": "lstm", "width": 64, "latent": 32, "word_dropout": 0.1}},
    fusion=FusionConfig(method="low_rank", direct=True),
    train=TrainConfig(epochs=25, learning_rate=2e-3),
)

VARIANTS: dict[str, dict[str, Any]] = {"lmf": {}}
