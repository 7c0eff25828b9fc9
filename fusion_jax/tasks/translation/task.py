"""A sentence for each row."""

import base64
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from fusion_jax.config import Config, DataConfig, TaskConfig
from fusion_jax.config.parts import registered
from fusion_jax.data import moses
from fusion_jax.data.batching import Padded, Prepared, prepare_sentences
from fusion_jax.data.dataset import Column, Dataset, Rows, rows_with_text
from fusion_jax.data.featurisers import PADDING, Featuriser, fit_featurisers
from fusion_jax.data.subwords import END, Subwords, normal_form
from fusion_jax.decoders import DECODERS, Decoder, Source
from fusion_jax.decoders.decoding import Translator, search, teacher_forced
from fusion_jax.errors import UserError, listing
from fusion_jax.noise import Noise
from fusion_jax.substrates import Substrate
from fusion_jax.tasks.base import Metrics, Task
from fusion_jax.tasks.entropy import cross_entropy, softened_divergence
from fusion_jax.tasks.translation.languages import language_of
from fusion_jax.tasks.translation.metrics import (
    are_too_short,
    bleu,
    subset_bleu,
    translation_metrics,
    typical_sentence,
)

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Translation(Task):
    """Its outputs are rows of subword numbers, and its targets are the untouched references."""

    source: str
    target: str
    # The model reads and writes lower-cased Moses tokens.
    tokenised: bool
    cleans: bool
    longest: int
    mean_steps: float
    # The target's SentencePiece model, in base64.
    subwords: str = dataclasses.field(repr=False)
    # As in `Subwords`.
    narrows: bool = False
    # Whether the source text has the same subwords.
    joint: bool = False
    # The longest n-grams that the main score counts.
    bleu_order: int = 4

    kind: ClassVar[str] = "translation"
    is_generative: ClassVar[bool] = True

    @classmethod
    def fit(cls, dataset: Dataset, rows: np.ndarray, config: DataConfig) -> Self:
        corpus, sentences = config.corpus, _references(dataset)[rows].tolist()
        subwords = _learn(sentences, dataset, rows, config)
        lengths = [len(numbers) + 1 for numbers in subwords.encode(sentences)]
        texts = _texts(dataset)
        text = texts.get("text", next(iter(texts.values()), None))
        target = language_of(sentences, corpus.target)
        return cls(
            source=language_of([] if text is None else [text[x] for x in rows], corpus.source),
            target=target,
            tokenised=dataset.is_tokenised,
            cleans=corpus.clean_up,
            longest=max(lengths),
            mean_steps=float(np.mean(lengths)),
            subwords=base64.b64encode(subwords.model.tobytes()).decode(),
            narrows=subwords.narrows,
            joint=corpus.joint_subwords,
            bleu_order=1 if are_too_short(sentences, target, dataset.is_tokenised) else 4,
        )

    @classmethod
    def fit_featurisers(
        cls, dataset: Dataset, rows: np.ndarray, config: DataConfig
    ) -> dict[str, Featuriser]:
        if config.word_vectors:
            raise UserError(
                "Translation reads subwords, which data.word_vectors does not hold: "
                "unset it, or set data.corpus.word2vec=true."
            )
        texts = _texts(dataset)
        if len(texts) > 1 and "text" not in texts and not config.modalities:
            raise UserError(
                f"{dataset.source} has text in {listing(texts)}: name the one to translate text, "
                "or put it first in data.modalities."
            )

        def fit_text(column: Column) -> Subwords:
            sentences = [column.rows[row] for row in rows]
            subwords = _learn(sentences, dataset, rows, config)
            subwords = dataclasses.replace(subwords, origin=column.origin)
            return subwords.with_word2vec(sentences) if config.corpus.word2vec else subwords

        return fit_featurisers(dataset, rows, config, fit_text)

    @functools.cached_property
    def _vocabulary(self) -> Subwords:
        return Subwords.from_model(
            np.frombuffer(base64.b64decode(self.subwords), np.uint8), self.cleans, self.narrows
        )

    @property
    def main_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.bleu_order == 1:
            return "bleu1", "chrf", "meteor_stem"
        return "bleu", "bleu_lc_nopunct", "chrf", "meteor_stem"

    @property
    def outputs(self) -> int:
        return self._vocabulary.size

    @property
    def compiled_facts(self) -> tuple:
        return self.kind, self.outputs, self.longest

    @property
    def target_steps(self) -> float:
        return self.mean_steps

    def describe(self) -> str:
        return (
            f"translation from {self.source} to {self.target} (data.corpus.source and target), "
            f"in {self.outputs} subwords"
        )

    def adapt(self, dataset: Dataset) -> Dataset:
        if dataset.is_tokenised or not self.tokenised:
            return dataset

        def tokens(sentences: Iterable[str], language: str) -> list[str]:
            return moses.to_tokens((normal_form(x, self.narrows) for x in sentences), language)

        modalities = {
            name: dataclasses.replace(column, rows=tokens(column.rows, self.source))  # type: ignore[arg-type]
            if column.kind == "text"
            else column
            for name, column in dataset.modalities.items()
        }
        labels = dataset.labels
        if labels is not None:
            labels = np.array(tokens(_references(dataset), self.target), object)
        return dataclasses.replace(dataset, modalities=modalities, labels=labels, is_tokenised=True)

    def targets(self, dataset: Dataset) -> np.ndarray:
        return _references(dataset)

    def prepare(self, dataset: Dataset) -> Prepared:
        sentences = self._vocabulary.encode(_references(dataset).tolist())
        self._vocabulary.check(sentences, f"{dataset.source}: the translation", dataset)
        _warn_of_half_pairs(dataset)
        return prepare_sentences([np.append(x, np.int32(END)) for x in sentences], PADDING)

    def blank_targets(self, steps: int) -> jax.Array:
        return jnp.zeros((1, steps), jnp.int32)

    def head_class(self, config: Config) -> type[Decoder]:
        return registered(DECODERS, "decoder.kind", config.decoder.kind)

    def head(
        self,
        source: Source,
        target: Padded | None,
        config: Config,
        substrate: Substrate,
        noise: Noise,
    ) -> jax.Array:
        """The target's [B, T, V] logits or, with no target, the best sentence's [B, T] tokens."""
        decoder = self.decoder(source, config)
        if target is None:
            return search([Translator(decoder, source, substrate, self.longest)]).tokens
        return teacher_forced(decoder, target, source, substrate, noise)

    def decoder(self, source: Source, config: Config) -> Decoder:
        """The module that `decoder.kind` names, with the source's embeddings if they are tied."""
        ties = config.decoder.tie_embeddings and source.is_text
        if ties and not self.joint:
            raise UserError(
                "decoder.tie_embeddings needs one vocabulary for both languages: "
                "set data.corpus.joint_subwords=true."
            )
        if ties and getattr(source.embedding, "shape", ()) != (self.outputs, config.decoder.width):
            raise UserError(
                f"decoder.tie_embeddings needs learned embeddings of {source.main} as wide as the "
                f"decoder: set encoder.embedding={config.decoder.width}, or unset it."
            )
        tied = source.embedding if ties else None
        return self.head_class(config)(config.decoder, self.outputs, tied, name="decoder")

    def has_vocabulary_of(self, other: "Translation") -> bool:
        """Whether each subword number means the same to both."""
        return (self._vocabulary.words, self.tokenised) == (
            other._vocabulary.words,
            other.tokenised,
        )

    def mask(self, target: Padded) -> jax.Array:
        return target.mask(jnp.shape(target.values)[1])

    def loss(self, outputs: jax.Array, targets: jax.Array, config: TaskConfig) -> jax.Array:
        return cross_entropy(outputs, targets, config.label_smoothing)

    def distillation_loss(self, outputs: jax.Array, teacher: jax.Array) -> jax.Array:
        return softened_divergence(outputs, teacher)

    def consistency_loss(self, outputs: jax.Array, others: jax.Array) -> jax.Array:
        """KL(outputs ‖ others) but for the normalisers, which cancel between the two directions."""
        return (jax.nn.softmax(outputs) * (outputs - others)).sum(axis=-1)

    def predict(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        unfinished = (outputs != PADDING).any(axis=1) & ~(outputs == END).any(axis=1)
        if unfinished.any():
            logger.warning(
                "Translation %s: stopped at the length limit, with no end.",
                listing(np.flatnonzero(unfinished) + 1),
            )
        sentences = self._vocabulary.decode(outputs)
        if not self.tokenised:
            return {"prediction": np.array(sentences, object)}
        readable = moses.to_sentences(sentences, self.target)
        return {"prediction": np.array(readable, object), "tokens": np.array(sentences, object)}

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return np.array(self._vocabulary.decode(outputs), object)

    def constant(self, targets: np.ndarray) -> np.ndarray:
        return np.array([typical_sentence(targets.tolist())], object)

    def score(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        return translation_metrics(targets.tolist(), answers.tolist(), self.target, self.tokenised)

    def scorer(
        self, answers: np.ndarray, targets: np.ndarray, metric: str
    ) -> Callable[[np.ndarray], float]:
        order = 1 if metric == "bleu1" else 4
        return subset_bleu(targets.tolist(), answers.tolist(), self.target, self.tokenised, order)

    def epoch_metrics(self, outputs: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        pairs = targets.tolist(), self._vocabulary.decode(outputs)
        orders = {"bleu": 4, self.main_metrics[0]: self.bleu_order}
        return {name: bleu(*pairs, self.target, self.tokenised, n) for name, n in orders.items()}


def _texts(dataset: Dataset) -> dict[str, Rows]:
    return {name: x.rows for name, x in dataset.modalities.items() if x.kind == "text"}


def _learn(
    sentences: list[str], dataset: Dataset, rows: np.ndarray, config: DataConfig
) -> Subwords:
    """The subwords of these sentences or, if they are joint, of all the text in these rows."""
    corpus = config.corpus
    if corpus.joint_subwords:
        sides = [*_texts(dataset).values(), _references(dataset)]
        sentences = [side[row] for side in sides for row in rows]
    return Subwords.learn(
        sentences, corpus.subwords, tokenised=dataset.is_tokenised, cleans=corpus.clean_up
    )


def _warn_of_half_pairs(dataset: Dataset) -> None:
    """Real corpora have a few lines that are empty in one language, so they are not refused."""
    is_translated = np.array([bool(line.strip()) for line in _references(dataset).tolist()])
    has_text = rows_with_text(dataset.modalities.values(), len(dataset))
    # Where the source is speech or video, no row has text.
    if has_text.any() and (half := np.flatnonzero(has_text != is_translated)).size:
        logger.warning(
            "%s: only one side of the pair is empty, and it is used as it is, in %s.",
            dataset.source,
            dataset.name_rows(half),
        )


def _references(dataset: Dataset) -> np.ndarray:
    labels = dataset.labels
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "OUT":
        raise UserError(f"{dataset.source} has no translations: give them as text, named label.")
    return labels
