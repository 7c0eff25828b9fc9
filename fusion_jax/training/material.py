"""From a data set to what the trainer works on."""

import dataclasses
import logging

import numpy as np

from fusion_jax.config import Config
from fusion_jax.data import readers
from fusion_jax.data.batching import Examples
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.featurisers import prepare_inputs
from fusion_jax.data.splits import Splits, split_rows
from fusion_jax.data.summary import log_reading
from fusion_jax.errors import UserError
from fusion_jax.models.building import describe_input
from fusion_jax.tasks import choose_task
from fusion_jax.training.folder import Fitted

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Material:
    """What a stage trains and validates on."""

    fitted: Fitted
    examples: Examples
    targets: np.ndarray
    splits: Splits


class Supply:
    """The data behind any number of configs, which is read and featurised once for each form."""

    def __init__(self, data: readers.Source | None = None) -> None:
        self._data, self.is_in_memory = data, data is not None
        self._datasets: dict[str, tuple[Dataset, str]] = {}
        self._materials: dict[str, Material] = {}

    def dataset(self, config: Config) -> tuple[Dataset, str]:
        """The data set as this config reads it, and its fingerprint."""
        key = repr(dataclasses.replace(config.data, fold=None))
        if key not in self._datasets:
            if self._data is None:
                dataset = readers.read_configured(config.data)
            else:
                dataset = readers.read(self._data, config.data)
            self._datasets[key] = dataset, dataset.fingerprint()
        return self._datasets[key]

    def material(self, config: Config, earlier: Fitted | None = None) -> Material:
        if earlier:
            return prepare_material(config, *self.dataset(config), earlier)
        key = repr((config.data, config.task.kind))
        if key not in self._materials:
            self._materials[key] = prepare_material(config, *self.dataset(config))
        return self._materials[key]


def prepare_material(
    config: Config, dataset: Dataset, fingerprint: str, earlier: Fitted | None = None
) -> Material:
    """Split and featurise. A run that resumes, or starts from another, keeps what that fitted."""
    kind = type(earlier.task) if earlier else choose_task(dataset, config.task)
    dataset = earlier.task.adapt(dataset) if earlier else dataset
    splits = split_rows(dataset, config.data, kind.strata(dataset))
    if earlier:
        task, featurisers = earlier.task, earlier.featurisers
    else:
        task = kind.fit(dataset, splits.train, config.data)
        featurisers = kind.fit_featurisers(dataset, splits.train, config.data)
    targets = task.targets(dataset)
    log_reading(dataset, splits, task.describe(), task.class_counts(targets, splits))
    inputs = prepare_inputs(dataset, featurisers)
    for name in dataset.modalities.keys() - inputs.keys():
        logger.info("  %s: not used", name)
    for name, column in inputs.items():
        if not column.lengths[splits.train].any():
            raise UserError(
                f"{dataset.source}: {name} is absent from every training row: "
                "fill it, or leave it out of data.modalities."
            )
    described = tuple(
        describe_input(name, featurisers[name], column.lengths[splits.train])
        for name, column in inputs.items()
    )
    seen, held = (
        dataset.row_digests(rows, featurisers)
        for rows in (np.union1d(splits.train, splits.valid), splits.test)
    )
    if earlier:
        _check_unseen(dataset, splits.test[np.isin(held, earlier.seen_rows)], len(held))
        seen = np.union1d(seen, earlier.seen_rows)
    # A row that the data itself has on both sides is no leak of a later run's making.
    fitted = Fitted(featurisers, described, task, fingerprint, np.setdiff1d(seen, held))
    return Material(fitted, Examples(inputs, task.prepare(dataset)), targets, splits)


def _check_unseen(dataset: Dataset, leaked: np.ndarray, test_rows: int) -> None:
    """Two data sets may share a short sentence by chance, but not one row in a hundred."""
    fault = (
        f"The run in train.init_from learned from {leaked.size} rows of {dataset.source} that are "
        f"now test rows ({dataset.name_rows(leaked[:3])})"
    )
    if leaked.size > test_rows / 100:
        raise UserError(f"{fault}: use its data.fold and data.split_seed, or give a split.")
    if leaked.size:
        logger.warning("%s.", fault)
