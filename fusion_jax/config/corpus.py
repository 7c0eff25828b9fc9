"""The `data.corpus` section of a config: which parallel text to read, and how to cut it up."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from fusion_jax.config.types import Section


@dataclass(frozen=True)
class CorpusConfig(Section):
    """The text of a translation task. docs/translation.md describes the files."""

    source: str = "en"
    """The language to translate from, as the file names spell it."""
    target: str = "fr"
    """The language to translate into, as the file names spell it."""
    subwords: Annotated[int, Field(ge=8)] = 4000
    """The most SentencePiece (BPE) pieces in each language. A Han character is always a piece of
    its own."""
    joint_subwords: bool = False
    """Learn one set of `subwords` pieces from both languages, so that a name or a word that they
    share is cut alike in both."""
    clean_up: bool = False
    """Clean the text as the Dynamic Fusion paper does: lower case, and no punctuation or accents.
    It never touches the references, so it costs much BLEU in French."""
    word2vec: bool = False
    """Take 300-wide source embeddings from word2vec on the training text, as the Dynamic Fusion
    paper does. It needs the `word2vec` extra. They stay fixed unless `encoder.tune_word_vectors` is
    set."""
    masked: bool = False
    """Take Multi30K's source in which depictable nouns are replaced by `[v]`."""
    only_with_image: bool = False
    """Keep only Multi30K's lines that have an image. It applies to text-only runs too, so that a
    control sees the same lines."""
    test_split: str = "test_2016_flickr"
    """Multi30K's test set: `test_2016_flickr`, `test_2017_flickr`, `test_2017_mscoco` or
    `test_2018_flickr`."""
    images: str | None = None
    """The folder of Multi30K's image features or photos. Unset, they are looked for under
    `data.path`."""
    mirror: str | None = None
    """The URL of a copy of the root of Multi30K's repository, to download from in place of the
    official one."""
    stack: Annotated[int, Field(ge=1, le=100)] = 4
    """The number of 10 ms frames of How2's speech, from 1 to 100, that make one step."""
