"""Your own table, .npz file or feature pickle, with no code.

    fusion-jax train --config=own_data --config.data.path=FILE.csv

The task and each modality's encoder follow from the data: see docs/own_data.md.
"""

from fusion_jax.config import Config, EncoderConfig
from fusion_jax.fusion import METHODS

# Latents of 32 keep tensor fusion of up to four modalities within memory.
CONFIG = Config(name="own_data", encoder=EncoderConfig(latent=32))

VARIANTS = {method: {"fusion.method": method} for method in METHODS}
