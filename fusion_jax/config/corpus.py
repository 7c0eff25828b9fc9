"""The `data.corpus` section of a config: which parallel text to read, and how to cut it up."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from fusion_jax.config.types import Section


@dataclass(frozen=True)
class CorpusConfig(Section):
    """docs/translation.md explains each field."""

    source: str = "en"
    target: str = "fr"
    subwords: Annotated[int, Field(ge=8)] = 4000
    clean_up: bool = False
    word2vec: bool = False
    # What the readers take. docs/corpora.md explains these.
    masked: bool = False
    only_with_image: bool = False
    test_split: str = "test_2016_flickr"
    images: str | None = None
    mirror: str | None = None
    stack: Annotated[int, Field(ge=1, le=100)] = 4
