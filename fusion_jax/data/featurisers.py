"""From a column as read to the numbers that a model takes.

A featuriser is fitted on training rows and saved in the run, so new data is treated alike.
"""

import collections
import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fusion_jax.config import DataConfig
from fusion_jax.data.arrays import plain_name
from fusion_jax.data.batching import Prepared, pad_sequences
from fusion_jax.data.dataset import Column, Dataset, Kind
from fusion_jax.data.text import read_word_vectors, spellings, tokenise
from fusion_jax.errors import UserError, listing, suggest

logger = logging.getLogger(__name__)

MAX_STEPS = 20_000
PADDING, UNKNOWN, FIRST_WORD = 0, 1, 2


@dataclasses.dataclass(frozen=True)
class Scaler:
    """Standardises vectors or sequences. A missing entry takes the training mean."""

    kind: Kind
    mean: np.ndarray
    scale: np.ndarray

    @property
    def width(self) -> int:
        return len(self.mean)

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray) -> "Scaler":
        count, total, spread = np.zeros((3, column.width))
        for block in column.blocks(rows):
            count += np.isfinite(block).sum(axis=0)
            total += block.sum(axis=0, where=np.isfinite(block), dtype=np.float64)
        mean = total / np.maximum(count, 1)
        for block in column.blocks(rows):
            spread += np.square(block - mean).sum(axis=0, where=np.isfinite(block))
        deviation = np.sqrt(spread / np.maximum(count, 1))
        # An entry that never varied in training taught the model nothing: it is switched off.
        scale = np.divide(1, deviation, np.zeros(column.width), where=deviation > 1e-30)
        return cls(column.kind, mean.astype(np.float32), scale.astype(np.float32))

    def prepare(self, column: Column) -> Prepared:
        everything = np.arange(len(column))
        if self.kind == "vector":
            present = [np.isfinite(block).any(axis=1) for block in column.blocks(everything)]
            return Prepared(
                np.concatenate(present).astype(np.int32),
                lambda rows, _: self._standardise(column.rows[rows]),
                is_sequence=False,
            )
        lengths = [len(steps) * np.isfinite(steps).any() for steps in column.blocks(everything)]
        pad = functools.partial(pad_sequences, column.rows, fill=np.float32(np.nan))
        return Prepared(
            np.array(lengths, np.int32), lambda rows, steps: self._standardise(pad(rows, steps))
        )

    def _standardise(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = (values - self.mean) * self.scale
        scaled[~np.isfinite(scaled)] = 0
        return scaled


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Numbers the words of text. `vectors` has a row for each number, where a file gave them."""

    words: tuple[str, ...]
    vectors: np.ndarray | None = None
    kind: Kind = "text"

    @property
    def size(self) -> int:
        return FIRST_WORD + len(self.words)

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray, config: DataConfig) -> "Vocabulary":
        if config.word_vectors is None:
            counts = collections.Counter(w for row in rows for w in tokenise(column.rows[row]))
            return cls(tuple(sorted(w for w, n in counts.items() if n >= config.min_word_count)))
        # Looking a word up fits nothing, so the words of all splits get their vectors.
        words = {word for row in range(len(column)) for word in tokenise(column.rows[row])}
        wanted = {form for word in words for form in spellings(word)}
        found = read_word_vectors(Path(config.word_vectors), wanted, config.spare_words)
        if not wanted & found.keys():
            raise UserError(f"{config.word_vectors} has none of the text's words: check the file.")
        vectors = np.pad(np.stack(list(found.values())), ((FIRST_WORD, 0), (0, 0)))
        return cls(tuple(found), vectors)

    def prepare(self, column: Column) -> Prepared:
        numbers = {word: number for number, word in enumerate(self.words, FIRST_WORD)}

        @functools.cache
        def number_of(word: str) -> int:
            return next((numbers[form] for form in spellings(word) if form in numbers), UNKNOWN)

        sentences = [
            np.array([number_of(word) for word in tokenise(column.rows[row])], np.int32)
            for row in range(len(column))
        ]
        return Prepared(
            np.array([len(sentence) for sentence in sentences], np.int32),
            functools.partial(pad_sequences, sentences, fill=np.int32(PADDING)),
        )


Featuriser = Scaler | Vocabulary


def fit_featurisers(
    dataset: Dataset, rows: np.ndarray, config: DataConfig
) -> dict[str, Featuriser]:
    """A featuriser for each modality in use: text first, then by name, unless the config says."""
    columns = dataset.modalities
    names = [plain_name(name) for name in config.modalities] or sorted(
        columns, key=lambda name: (columns[name].kind != "text", name)
    )
    for name in names:
        if name not in columns:
            raise UserError(
                f"data.modalities names {name}, which {dataset.source} lacks: "
                + suggest(name, columns)
            )
    return {
        name: Vocabulary.fit(columns[name], rows, config)
        if columns[name].kind == "text"
        else Scaler.fit(columns[name], rows)
        for name in names
    }


def prepare_inputs(dataset: Dataset, featurisers: Mapping[str, Featuriser]) -> dict[str, Prepared]:
    """The data set's modalities, checked against what the featurisers were fitted on."""
    prepared = {}
    for name, featuriser in featurisers.items():
        place = f"{dataset.source}: {name}"
        column = dataset.modalities.get(name)
        if column is None:
            raise UserError(
                f"{dataset.source} has {listing(dataset.modalities)} but no {name}: add it. "
                "Where it is absent, fill it with NaN, or with empty text."
            )
        if describe(column) != describe(featuriser):
            raise UserError(
                f"{place} holds {describe(column)}, but the run was trained on "
                f"{describe(featuriser)}: give it the same features."
            )
        prepared[name] = featuriser.prepare(column)
        lengths = prepared[name].lengths
        if lengths.max() > MAX_STEPS:
            raise UserError(
                f"{place} has {lengths.max()} steps in row {lengths.argmax()}, and the limit is "
                f"{MAX_STEPS}: cut it into shorter examples, or lower the frame rate."
            )
        logger.info("  %s: %s", name, ", ".join(_findings(column, prepared[name])))
    return prepared


def describe(column: Column | Featuriser) -> str:
    if isinstance(column, Vocabulary) or column.kind == "text":
        return "text"
    return f"{column.kind}s of width {column.width}"


def _findings(column: Column, prepared: Prepared) -> list[str]:
    findings = [describe(column)]
    if prepared.is_sequence:
        findings.append(f"up to {prepared.lengths.max()} steps")
    if absent := np.count_nonzero(prepared.lengths == 0):
        findings.append(f"absent from {absent} rows")
    if column.kind != "text":
        blocks = column.blocks(np.arange(len(column)))
        if missing := sum(np.count_nonzero(~np.isfinite(block)) for block in blocks):
            findings.append(f"{missing} NaN or infinite entries taken as missing")
    return findings


def to_state(featuriser: Featuriser) -> dict[str, Any]:
    """The featuriser's fields: arrays, and values that JSON can hold."""
    return {x.name: getattr(featuriser, x.name) for x in dataclasses.fields(featuriser)}


def from_state(state: Mapping[str, Any]) -> Featuriser:
    if state["kind"] == "text":
        return Vocabulary(tuple(state["words"]), state["vectors"])
    return Scaler(**state)
