"""What a model predicts: its head, its loss, its predictions and its metrics."""

from fusion_jax.config import TaskConfig
from fusion_jax.data.dataset import Dataset
from fusion_jax.tasks.base import Task, has_names, labels_of
from fusion_jax.tasks.classification import Classification
from fusion_jax.tasks.multilabel import SEPARATOR, Multilabel
from fusion_jax.tasks.regression import Regression
from fusion_jax.tasks.translation import Translation

TASKS: dict[str, type[Task]] = {
    task.kind: task for task in (Classification, Multilabel, Regression, Translation)
}


def choose_task(dataset: Dataset, config: TaskConfig) -> type[Task]:
    """The task that the config names, or else the one that the labels imply."""
    labels = labels_of(dataset, may_be_blank=True)
    if config.kind != "auto":
        return TASKS[config.kind]
    if has_names(labels) and any(SEPARATOR in label for label in labels.tolist()):
        return Multilabel
    if labels.ndim == 2:
        return Multilabel if ((labels == 0) | (labels == 1)).all() else Regression
    return Regression if labels.dtype.kind == "f" else Classification


__all__ = [
    "TASKS",
    "Classification",
    "Multilabel",
    "Regression",
    "Task",
    "Translation",
    "choose_task",
]
