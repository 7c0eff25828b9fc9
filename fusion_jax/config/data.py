"""The `data` section of a config."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from fusion_jax.config.corpus import CorpusConfig
from fusion_jax.config.media import MediaConfig
from fusion_jax.config.types import Count, Section, Seed, Size

ColumnKind = Literal["vector", "sequence", "text", "category", "ignore"]
Check = Literal[
    "copies",
    "dialogues",
    "group_spellings",
    "label_copies",
    "segments",
    "shared_ids",
    "uneven_groups",
    "wild_labels",
    "word_vectors",
]
CHECKS: tuple[Check, ...] = get_args(Check)
MAX_FOLDS = 200


def _split_names(names: Any) -> Any:
    return names.split(",") if isinstance(names, str) else names


def _check_folds(folds: Any) -> Any:
    if folds not in (None, "groups") and str(folds) not in map(str, range(2, MAX_FOLDS + 1)):
        raise PydanticCustomError("folds", f"should be a number from 2 to {MAX_FOLDS}, or groups")
    return folds


# A list, or names with commas between them, as a flag gives them.
Names = Annotated[list[str], BeforeValidator(_split_names), Field(min_length=1)]


@dataclass(frozen=True)
class DataConfig(Section):
    """Which data to read, and how to split it. docs/own_data.md describes the files."""

    reader: str = "file"
    """`file` reads `data.path`. `sarcasm` generates the quickstart's data. `parallel`, `multi30k`
    and `how2` read the corpora for translation of docs/datasets.md."""
    path: str | None = None
    """The file or folder that holds the data."""
    modalities: tuple[str, ...] = ()
    """The modalities to use, in order. The others are not read. A loose column that is named here
    is a modality of its own. Unset, all are used, and text comes first, led by `text`."""
    columns: dict[str, Names] = field(default_factory=dict)
    """For a modality or a metadata role, the columns that make it, as names or globs."""
    kinds: dict[str, ColumnKind] = field(default_factory=dict)
    """For a column or modality, how to read it: as `vector`, `sequence`, `text` or `category`, or
    to `ignore` it. Only `ignore` takes a glob."""
    allow: tuple[Check, ...] = ()
    """The checks of docs/own_data.md#checks-for-leaks to waive, by name."""
    fold: str | None = None
    """The fold to test on. It takes the place of a `split` column."""
    folds: Annotated[int | Literal["groups"] | None, BeforeValidator(_check_folds)] = None
    """Cut this many grouped, stratified folds, or with `groups` one for each group. They take the
    place of any `split` or `fold` column. See docs/compare.md#folds."""
    split_seed: Seed = 0
    """The seed of the cuts between the splits, so that every `seed` sees the same rows."""
    valid_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    """The share of what is left for training that goes to a validation split that is cut."""
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of the groups, or of the rows, that goes to a test split that is cut."""
    context: Count = 0
    """How many earlier turns of its dialogue a row sees. See docs/own_data.md#dialogues."""
    word_vectors: str | None = None
    """A GloVe or word2vec text file, plain or `.gz`. Without it, embeddings are learned."""
    spare_words: Count = 20_000
    """How many of the first words of `data.word_vectors` to keep for new text, beside those in the
    data."""
    min_word_count: Size = 2
    """Without word vectors, training words that are rarer than this count as unknown."""
    iemocap_classes: Literal["four", "eight"] = "four"
    """Whether IEMOCAP has `four` or `eight` classes. See docs/datasets.md#iemocap."""
    media: MediaConfig = field(default_factory=MediaConfig)
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
