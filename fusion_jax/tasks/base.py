"""What every task supplies."""

import abc
from typing import Any, ClassVar, Self

import jax
import numpy as np

from fusion_jax.config import TaskConfig
from fusion_jax.data.batching import Prepared
from fusion_jax.data.dataset import Dataset
from fusion_jax.errors import UserError, listing
from fusion_jax.substrates import Substrate

Metrics = dict[str, Any]


class Task(abc.ABC):
    """A task is a frozen dataclass of what it learned from the training labels, all of it JSON.

    `targets` are the labels as numbers, one row an example, and `outputs` are the model's.
    """

    kind: ClassVar[str]
    # The first selects the checkpoint; all are printed.
    headline: ClassVar[tuple[str, ...]]

    @classmethod
    @abc.abstractmethod
    def fit(cls, dataset: Dataset, rows: np.ndarray) -> Self: ...

    @classmethod
    def strata(cls, dataset: Dataset) -> np.ndarray | None:
        """Each row's class, where a split should keep the classes in balance."""
        return None

    @property
    @abc.abstractmethod
    def outputs(self) -> int: ...

    @abc.abstractmethod
    def describe(self) -> str: ...

    @abc.abstractmethod
    def targets(self, dataset: Dataset) -> np.ndarray: ...

    @abc.abstractmethod
    def loss(self, outputs: jax.Array, targets: jax.Array, config: TaskConfig) -> jax.Array:
        """One term for each row."""

    @abc.abstractmethod
    def imitation_loss(self, outputs: jax.Array, teacher: jax.Array) -> jax.Array:
        """One term for each row: how far the outputs are from a teacher's."""

    @abc.abstractmethod
    def predict(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of a prediction file, `prediction` first."""

    @abc.abstractmethod
    def metrics(self, outputs: np.ndarray, targets: np.ndarray) -> Metrics: ...

    def head(self, fused: jax.Array, config: TaskConfig, substrate: Substrate) -> jax.Array:
        for k, width in enumerate(config.hidden):
            fused = jax.nn.relu(substrate.linear(f"head/hidden_{k}", fused, width))
        return substrate.linear("head/output", fused, self.outputs)

    def prepare(self, dataset: Dataset) -> Prepared:
        targets = self.targets(dataset)
        return Prepared(np.ones(len(targets), np.int32), lambda rows, _: targets[rows], False)


def labels_of(dataset: Dataset) -> np.ndarray:
    """The labels, of which none may be missing."""
    labels = dataset.labels
    if labels is None:
        raise UserError(f"{dataset.source} has no array named label: add it, or rename yours.")
    missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else labels.astype(str) == ""
    if (rows := np.flatnonzero(missing.reshape(len(labels), -1).any(axis=1))).size:
        raise UserError(
            f"{dataset.source}: label is missing in row {listing(rows)}: fill or remove those rows."
        )
    return labels


def label_matrix(dataset: Dataset, width: int | None = None) -> np.ndarray:
    """The labels as an (N, width) matrix of numbers."""
    labels = labels_of(dataset)
    try:
        matrix = labels.astype(np.float64).reshape(len(labels), -1)
    except ValueError as error:
        raise UserError(f"{dataset.source}: label must hold numbers ({error}).") from None
    if width not in (None, matrix.shape[1]):
        raise UserError(
            f"{dataset.source}: label has {matrix.shape[1]} columns, but the run predicts {width}."
        )
    return matrix
