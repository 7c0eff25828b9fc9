"""The `data` section of a config."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from fusion_jax.config.corpus import CorpusConfig
from fusion_jax.config.media import MediaConfig
from fusion_jax.config.types import Count, Section, Seed, Size


@dataclass(frozen=True)
class DataConfig(Section):
    reader: str = "file"
    path: str | None = None
    modalities: tuple[str, ...] = ()
    kinds: dict[str, Literal["vector", "sequence", "text", "ignore"]] = field(default_factory=dict)
    fold: str | None = None
    split_seed: Seed = 0
    valid_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    word_vectors: str | None = None
    spare_words: Count = 20_000
    min_word_count: Size = 2
    media: MediaConfig = field(default_factory=MediaConfig)
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
