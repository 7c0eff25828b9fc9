"""A run that has a trained model: scoring with it, and predicting."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from fusion_jax.config import Config
from fusion_jax.config.edit import FINAL_STAGE
from fusion_jax.data import readers
from fusion_jax.data.batching import Examples
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.featurisers import prepare_inputs
from fusion_jax.data.splits import Splits, split_rows
from fusion_jax.errors import UserError, suggest
from fusion_jax.files import read_json, write_csv
from fusion_jax.models.model import Model, Trained, Variables
from fusion_jax.tasks.base import Metrics
from fusion_jax.training.folder import Fitted, RunFolder
from fusion_jax.training.scoring import Scorer


@dataclasses.dataclass(frozen=True)
class Run:
    """A run folder, opened. It needs neither its first place nor its training data."""

    folder: RunFolder
    config: Config = dataclasses.field(repr=False)
    fitted: Fitted = dataclasses.field(repr=False)

    @property
    def workdir(self) -> Path:
        return self.folder.path

    @functools.cached_property
    def trained(self) -> Trained:
        """The checkpoint that validation selected."""
        return self.folder.load_model(FINAL_STAGE, self.fitted)

    @property
    def model(self) -> Model:
        return self.trained.model

    @property
    def variables(self) -> Variables:
        return self.trained.variables

    @property
    def results(self) -> dict[str, Any]:
        if not self.folder.is_finished:
            raise UserError(f"{self.workdir} is not finished: run its train command again.")
        return read_json(self.folder / "results.json")

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.folder.history()

    def evaluate(self, data: readers.Source | None = None, split: str | None = None) -> Metrics:
        """Scores on `data`: on all its rows, or on those of the `split` that the run's rule cuts.

        With no `data`, the run's own data is read again, and the split is `test` unless given.
        """
        dataset = self.read(data)
        rows = np.arange(len(dataset))
        if split or data is None:
            rows = self.rows(dataset, split or "test")
        task = self.fitted.task
        return task.metrics(self.outputs(dataset, rows), task.targets(dataset)[rows])

    def predict(
        self, data: readers.Source, output: str | os.PathLike | None = None
    ) -> dict[str, np.ndarray]:
        """The columns `id`, `prediction` and any probabilities, also written to a CSV `output`."""
        if output is not None:
            self._check_output(Path(output).expanduser(), data)
        # Only ids and the model's own modalities matter, so nothing else can get in the way.
        dataset = readers.read(data, self.config.data, self.fitted.featurisers, labelled=False)
        outputs = self.outputs(dataset, np.arange(len(dataset)))
        columns = {"id": dataset.ids, **self.fitted.task.predict(outputs)}
        if output is not None:
            write_predictions(Path(output).expanduser(), columns)
        return columns

    def read(self, data: readers.Source | None = None) -> Dataset:
        """`data`, or else the data that the run was trained on."""
        if data is not None:
            return readers.read(data, self.config.data, self.fitted.featurisers)
        config = self.config.data
        if config.reader == "file" and not (config.path and Path(config.path).exists()):
            where = f"is no longer at {config.path}" if config.path else "was not a file"
            raise UserError(
                f"The run's data {where}: give it with --input=FILE, or as data= in Python."
            )
        dataset = readers.read_configured(config)
        if dataset.fingerprint() != self.fitted.fingerprint:
            raise UserError(
                f"{dataset.source} has changed since training, so its test rows may have been "
                "trained on: restore it, or give the rows to score with --input=FILE."
            )
        return dataset

    def rows(self, dataset: Dataset, split: str) -> np.ndarray:
        """The numbers of the rows that the run's rule puts in this split."""
        if split not in Splits._fields:
            raise UserError(f"There is no split {split!r}: {suggest(split, Splits._fields)}")
        splits = split_rows(dataset, self.config.data, self.fitted.task.strata(dataset))
        return getattr(splits, split)

    def outputs(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """The model's raw outputs, such as logits, for these rows."""
        examples = Examples(prepare_inputs(dataset, self.fitted.featurisers))
        return finite_outputs(self.trained, examples, rows, dataset.source)

    def _check_output(self, output: Path, data: readers.Source) -> None:
        if output.suffix.lower() != ".csv":
            raise UserError(f"Predictions are written as CSV: end the name {output} with .csv.")
        precious = (data, self.config.data.path, self.folder / "test_predictions.csv")
        for path in (Path(x).expanduser() for x in precious if isinstance(x, str | os.PathLike)):
            if path.exists() and output.exists() and output.samefile(path):
                raise UserError(f"Predictions would overwrite {path}: give another --output.")


def finite_outputs(
    trained: Trained, examples: Examples, rows: np.ndarray, source: str
) -> np.ndarray:
    outputs = Scorer(trained.model, examples, rows).ideal_outputs(*trained)
    if (bad := rows[~np.isfinite(outputs).all(axis=1)]).size:
        raise UserError(
            f"{source}: the model overflows on row {bad[0]}, whose features lie far outside the "
            "training range: check them, and write missing values as NaN."
        )
    return outputs


def write_predictions(path: Path, columns: dict[str, np.ndarray]) -> None:
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def load_run(workdir: "str | os.PathLike | Run") -> Run:
    if isinstance(workdir, Run):
        return workdir
    folder = RunFolder(Path(workdir).expanduser())
    return Run(folder, folder.config(), folder.fitted())


def evaluate(
    workdir: str | os.PathLike | Run, data: readers.Source | None = None, split: str | None = None
) -> Metrics:
    """`Run.evaluate` for a run folder."""
    return load_run(workdir).evaluate(data, split)


def predict(
    workdir: str | os.PathLike | Run, data: readers.Source, output: str | os.PathLike | None = None
) -> dict[str, np.ndarray]:
    """`Run.predict` for a run folder."""
    return load_run(workdir).predict(data, output)
