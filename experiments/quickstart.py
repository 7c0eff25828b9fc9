"""Generated text, voice and face data, fused on a photonic chip. No download.

    fusion-jax train --config=quickstart

The same words are sincere or sarcastic according to the voice, so no single modality can give the
label. The data is generated, and its score is not a result.
"""

from fusion_jax.config import (
    Config,
    DataConfig,
    EncoderConfig,
    FusionConfig,
    SubstrateConfig,
    TrainConfig,
)

CONFIG = Config(
    name="quickstart",
    data=DataConfig(reader="sarcasm"),
    encoder=EncoderConfig(kind="mlp", depth=0, latent=8, embedding=16, input_dropout=0.0),
    fusion=FusionConfig(method="low_rank", rank=4, direct=True, width=8, dropout=0.0),
    substrate=SubstrateConfig(kind="photonic", rank=2, max_mesh=8),
    train=TrainConfig(epochs=15, batch_size=64, learning_rate=1e-2),
)
