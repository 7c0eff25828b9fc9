"""From a config to a finished run folder."""

import hashlib
import json
import logging
import operator
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fusion_jax.config import Config, as_dict, load_config, override
from fusion_jax.data import readers
from fusion_jax.data.batching import Examples
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.featurisers import prepare_inputs
from fusion_jax.data.fields import plain_name
from fusion_jax.data.splits import split_rows
from fusion_jax.data.summary import log_reading
from fusion_jax.errors import UserError, listing
from fusion_jax.files import write_json
from fusion_jax.models.building import describe_input
from fusion_jax.models.model import Trained
from fusion_jax.runs import Run, finite_outputs, load_run, write_predictions
from fusion_jax.tasks import choose_task
from fusion_jax.training.folder import Fitted, RunFolder
from fusion_jax.training.loop import Material
from fusion_jax.training.stages import check_stages, run_stages

logger = logging.getLogger(__name__)

_PATH_FIELDS = (
    "data.path",
    "data.word_vectors",
    "data.media.image_weights",
    "data.corpus.images",
    "train.init_from",
)


def train(
    config: Config | str | os.PathLike,
    workdir: str | os.PathLike | None = None,
    *,
    data: readers.Source | None = None,
    changes: Mapping[str, Any] | None = None,
) -> Run:
    """Train, score the test split once, and return the run.

    The same call resumes a run that was stopped, and only opens one that is finished.

    Args:
        config: A config, or what `load_config` takes, such as `"ravdess:low_rank"`.
        workdir: By default a folder under `runs/` that is named after the config.
        data: A file, a dict of arrays or a `Dataset`, in place of `data.path`.
        changes: Config fields by dotted name, such as `{"fusion.method": "tensor"}`.
    """
    config = config if isinstance(config, Config) else load_config(config)
    config, given = _settle(override(config, changes or {}), data)
    folder = RunFolder(Path(workdir).expanduser() if workdir else _default_folder(config, given))
    folder.check_takes(config)
    if folder.is_finished and given is None and not _has_data(config):
        return _already_finished(folder)
    dataset = readers.read_configured(config.data) if given is None else given
    fingerprint = dataset.fingerprint()
    _check_same_data(folder, dataset, fingerprint)
    if folder.is_finished:
        return _already_finished(folder)
    # Bad input is found before anything is written.
    source = None
    if config.train.init_from and not folder.is_started:
        source = load_run(config.train.init_from)
    material = _prepare(
        config, dataset, fingerprint, load_run(folder.path) if folder.is_started else source
    )
    if not folder.is_started:
        names = [*dataset.modalities, *dataset.unused]
        check_stages(config, material, names, source.model if source else None)
    with folder.locked():
        # Another process may have come and gone meanwhile.
        folder.check_takes(config)
        _check_same_data(folder, dataset, fingerprint)
        if not folder.is_started:
            folder.start(config, material.fitted, source.trained if source else None)
        if not folder.is_finished:
            trained, stages = run_stages(folder, config, material)
            _score(folder, trained, material, dataset, stages)
    return load_run(folder.path)


def _settle(config: Config, data: readers.Source | None) -> tuple[Config, Dataset | None]:
    """The config with absolute paths, and the data set if it came from memory."""
    given = None
    if isinstance(data, str | os.PathLike):
        config = override(config, {"data.path": data})
    elif data is not None:
        config = override(config, {"data.path": None, "data.reader": "file"})
        given = readers.read(data, config.data)
    paths = {name: operator.attrgetter(name)(config) for name in _PATH_FIELDS}
    absolute = {name: Path(path).expanduser().resolve() for name, path in paths.items() if path}
    return override(config, absolute), given


def _has_data(config: Config) -> bool:
    return config.data.path is not None and Path(config.data.path).exists()


def _default_folder(config: Config, given: Dataset | None) -> Path:
    identity = json.dumps([as_dict(config), None if given is None else given.fingerprint()])
    name = re.sub(r"\W+", "-", config.name)
    return Path("runs") / f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _check_same_data(folder: RunFolder, dataset: Dataset, fingerprint: str) -> None:
    if folder.is_started and folder.fitted().fingerprint != fingerprint:
        raise UserError(
            f"{dataset.source} has changed since the run in {folder.path} began: "
            "use another --workdir."
        )


def _already_finished(folder: RunFolder) -> Run:
    logger.info("%s is finished already, and stays as it is.", folder.path)
    return load_run(folder.path)


def _prepare(config: Config, dataset: Dataset, fingerprint: str, earlier: Run | None) -> Material:
    """Split and featurise. A run that resumes, or starts from another, keeps what that fitted."""
    kind = type(earlier.fitted.task) if earlier else choose_task(dataset, config.task)
    dataset = earlier.fitted.task.adapt(dataset) if earlier else dataset
    splits = split_rows(dataset, config.data, kind.strata(dataset))
    if earlier:
        _check_follows(config, earlier)
        task, featurisers = earlier.fitted.task, earlier.fitted.featurisers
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
    seen = dataset.row_digests(np.union1d(splits.train, splits.valid), featurisers)
    if earlier:
        _check_unseen(earlier, dataset, splits.test)
        seen = np.union1d(seen, earlier.fitted.seen_rows)
    fitted = Fitted(featurisers, described, task, fingerprint, seen)
    return Material(fitted, Examples(inputs, task.prepare(dataset)), targets, splits)


def _check_unseen(earlier: Run, dataset: Dataset, test: np.ndarray) -> None:
    fitted = earlier.fitted
    leaked = test[np.isin(dataset.row_digests(test, fitted.featurisers), fitted.seen_rows)]
    if leaked.size:
        raise UserError(
            f"The run in {earlier.workdir} learned from {leaked.size} rows of {dataset.source} "
            "that are now test rows: use its data.fold and data.split_seed."
        )


def _check_follows(config: Config, earlier: Run) -> None:
    """Refuse what a model that starts from `earlier` cannot honour."""
    fitted, place = earlier.fitted, f"The run in {earlier.workdir}"
    asked = {plain_name(name) for name in config.data.modalities}
    if asked and asked != fitted.featurisers.keys():
        raise UserError(f"{place} uses {listing(fitted.featurisers)}: match data.modalities to it.")
    if config.task.kind not in ("auto", fitted.task.kind):
        raise UserError(f"{place} does {fitted.task.kind}: match task.kind to it.")


def _score(
    folder: RunFolder,
    trained: Trained,
    material: Material,
    dataset: Dataset,
    stages: dict[str, dict[str, Any]],
) -> None:
    """`results.json` comes last: it marks the run as finished."""
    task, splits = trained.model.task, material.splits
    results: dict[str, Any] = {
        "task": task.kind,
        "labels": task.label_names,
        "weights": trained.model.weights,
    }
    for name, rows in (("valid", splits.valid), ("test", splits.test)):
        outputs = finite_outputs(trained, material.examples, rows, dataset)
        results[name] = task.metrics(outputs, material.targets[rows])
    truth = task.name_targets(material.targets[rows])
    columns = {"id": dataset.ids[rows], **task.predict(outputs), "label": truth}
    write_predictions(folder / "test_predictions.csv", columns)
    results["rows"] = {name: len(rows) for name, rows in splits._asdict().items()}
    write_json(folder / "results.json", results | {"stages": stages, "notes": dataset.notes})
