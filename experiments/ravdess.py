"""Eight emotions from voice and face on RAVDESS, with held-out actors."""

from fusion_jax.config import Config, EncoderConfig, FusionConfig, TaskConfig, TrainConfig
from fusion_jax.fusion import METHODS

CONFIG = Config(
    name="ravdess",
    encoder=EncoderConfig(width=256, latent=32, activation="gelu", dropout=0.5, input_noise=0.3),
    fusion=FusionConfig(width=32),
    task=TaskConfig(hidden=(), label_smoothing=0.1),
    train=TrainConfig(epochs=60, batch_size=64, weight_decay=0.5, select="last"),
)

VARIANTS = {method: {"fusion.method": method} for method in METHODS}
