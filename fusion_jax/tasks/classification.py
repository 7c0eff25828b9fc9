"""One class for each row."""

import collections
import dataclasses
import re
from typing import Any, ClassVar, Self

import jax
import numpy as np

from fusion_jax.config import DataConfig, TaskConfig
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.splits import Splits
from fusion_jax.errors import UserError, listing
from fusion_jax.tasks.base import Metrics, Task, labels_of
from fusion_jax.tasks.entropy import cross_entropy, softened_divergence
from fusion_jax.tasks.metrics import class_metrics

# The confusion matrix grows with its square.
MAX_CLASSES = 2000


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    classes: list[Any]

    kind: ClassVar[str] = "classification"
    headline: ClassVar[tuple[str, ...]] = ("accuracy", "macro_f1")

    @classmethod
    def fit(cls, dataset: Dataset, rows: np.ndarray, config: DataConfig) -> Self:
        labels = _plain_labels(dataset)
        spellings: dict[str, Any] = {}
        for label, _ in collections.Counter(labels[row] for row in rows).most_common():
            spellings.setdefault(_key(label), label)
        if not 2 <= len(spellings) <= MAX_CLASSES:
            raise UserError(
                f"{dataset.source}: the training labels have {len(spellings)} different values, "
                f"and classification takes 2 to {MAX_CLASSES}: check label, or set task.kind."
            )
        classes = sorted(
            spellings.values(), key=lambda x: x.casefold() if isinstance(x, str) else x
        )
        return cls(classes)

    @classmethod
    def strata(cls, dataset: Dataset) -> np.ndarray:
        return np.array([_key(label) for label in _plain_labels(dataset)])

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def label_names(self) -> list[Any]:
        return self.classes

    def name_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[targets]

    def describe(self) -> str:
        return f"classification into {listing(self.classes, most=12)}"

    def class_counts(self, targets: np.ndarray, splits: Splits) -> dict[str, np.ndarray]:
        counts = np.stack([np.bincount(targets[x], minlength=self.outputs) for x in splits], 1)
        return dict(zip(map(str, self.classes), counts, strict=True))

    def targets(self, dataset: Dataset) -> np.ndarray:
        numbers = {_key(label): number for number, label in enumerate(self.classes)}
        labels = _plain_labels(dataset)
        targets = np.array([numbers.get(_key(label), -1) for label in labels], np.int32)
        if (rows := np.flatnonzero(targets < 0)).size:
            hint = "" if isinstance(self.classes[0], str) else ", or set task.kind=regression"
            raise UserError(
                f"{dataset.source}: no training row has the label of "
                f"{dataset.name_rows(rows, labels)}. The classes are {listing(self.classes)}: "
                f"mend or remove those rows{hint}."
            )
        return targets

    def loss(self, outputs: jax.Array, targets: jax.Array, config: TaskConfig) -> jax.Array:
        return cross_entropy(outputs, targets, config.label_smoothing)

    def imitation_loss(self, outputs: jax.Array, teacher: jax.Array) -> jax.Array:
        return softened_divergence(outputs, teacher)

    def predict(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        columns = {f"p_{name}": p for name, p in zip(self.classes, probabilities.T, strict=True)}
        return {"prediction": self.name_targets(self.decide(outputs)), **columns}

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.argmax(axis=1)

    def constant(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets).argmax(axis=0, keepdims=True)

    def score(self, answers: np.ndarray, targets: np.ndarray) -> Metrics:
        return class_metrics(targets, answers, self.outputs)


def _plain_labels(dataset: Dataset) -> list[Any]:
    labels = labels_of(dataset)
    if labels.ndim == 2:
        is_one_hot = ((labels == 0) | (labels == 1)).all(axis=1) & (labels.sum(axis=1) == 1)
        if (rows := np.flatnonzero(~is_one_hot)).size:
            raise UserError(
                f"{dataset.source}: classification needs one label a row, unlike "
                f"{dataset.name_rows(rows)}: mend label, or set task.kind=multilabel."
            )
        labels = labels.argmax(axis=1)
        labels = np.array(dataset.label_names)[labels] if dataset.label_names else labels
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)
    return labels.tolist()


def _key(label: Any) -> str:
    """A class is the same however a file spells it: "Sad" and "sad", 1 and 1.0, True and 1."""
    word = " ".join(str(label).casefold().split())
    return {"false": "0", "true": "1"}.get(word, re.sub(r"^(-?\d+)\.0$", r"\1", word))
