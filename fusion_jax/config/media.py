"""The `data.media` section of a config: how recordings and pictures become numbers."""

from dataclasses import dataclass

from fusion_jax.config.types import Section


@dataclass(frozen=True)
class MediaConfig(Section):
    pass
