"""Any number of yes-or-no labels for each row."""

import dataclasses
from typing import ClassVar, Self

import jax
import numpy as np
import optax

from fusion_jax.config import DataConfig, TaskConfig
from fusion_jax.data.dataset import Dataset
from fusion_jax.errors import UserError, listing
from fusion_jax.tasks.base import Metrics, Task, label_matrix
from fusion_jax.tasks.metrics import multilabel_metrics


@dataclasses.dataclass(frozen=True)
class Multilabel(Task):
    names: list[str]

    kind: ClassVar[str] = "multilabel"
    headline: ClassVar[tuple[str, ...]] = ("macro_f1", "micro_f1", "accuracy")

    @classmethod
    def fit(cls, dataset: Dataset, rows: np.ndarray, config: DataConfig) -> Self:
        return cls([str(column) for column in range(label_matrix(dataset).shape[1])])

    @property
    def outputs(self) -> int:
        return len(self.names)

    def describe(self) -> str:
        return f"multi-label, with {self.outputs} labels"

    def targets(self, dataset: Dataset) -> np.ndarray:
        matrix = label_matrix(dataset, self.outputs)
        if (rows := np.flatnonzero(((matrix != 0) & (matrix != 1)).any(axis=1))).size:
            raise UserError(
                f"{dataset.source}: label holds more than 0 and 1 in row {listing(rows)}: "
                "mend those rows, or set task.kind=regression."
            )
        return matrix.astype(np.float32)

    def loss(self, outputs: jax.Array, targets: jax.Array, config: TaskConfig) -> jax.Array:
        wanted = targets + config.label_smoothing * (0.5 - targets)
        return optax.sigmoid_binary_cross_entropy(outputs, wanted).mean(axis=-1)

    def imitation_loss(self, outputs: jax.Array, teacher: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(outputs, jax.nn.sigmoid(teacher)).mean(axis=-1)

    def predict(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        names = np.array(self.names)
        probabilities = np.exp(-np.logaddexp(0, -outputs))
        return {
            "prediction": np.array([";".join(names[row > 0]) for row in outputs]),
            **{f"p_{name}": p for name, p in zip(self.names, probabilities.T, strict=True)},
        }

    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics:
        return multilabel_metrics(targets > 0.5, outputs > 0)
