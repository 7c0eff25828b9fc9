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

from fusion_jax.config import Config, as_dict, differences, load_config, override
from fusion_jax.data import readers
from fusion_jax.data.dataset import Dataset
from fusion_jax.data.fields import plain_name
from fusion_jax.errors import UserError, listing
from fusion_jax.files import write_json
from fusion_jax.models.model import Trained
from fusion_jax.runs import Run, finite_outputs, load_run, write_predictions
from fusion_jax.training.folder import RunFolder
from fusion_jax.training.material import Material, prepare_material
from fusion_jax.training.stages import check_stages, run_stages

logger = logging.getLogger(__name__)

_FEATURE_FIELDS = re.compile(
    r"data\.(word_vectors|media\.(?!image_weights).*"
    r"|corpus\.(source|target|subwords|clean_up|word2vec|stack))"
)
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
        _check_follows(config, source)
    earlier = folder.fitted() if folder.is_started else source.fitted if source else None
    material = prepare_material(config, dataset, fingerprint, earlier)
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
    if config.task.kind == "translation":
        config = override(config, {"data.kinds.label": "text"})
    if isinstance(data, str | os.PathLike):
        config = override(config, {"data.path": data})
    elif data is not None:
        config = override(config, {"data.path": None, "data.reader": "file"})
        given = readers.read(data, config.data)
    paths = {name: operator.attrgetter(name)(config) for name in _PATH_FIELDS}
    # Links are kept: a linked file's own name and folder say how to read it.
    absolute = {
        name: os.path.normpath(Path(path).expanduser().absolute())
        for name, path in paths.items()
        if path
    }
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


def _check_follows(config: Config, source: Run) -> None:
    """Refuse what a model that starts from `source`, and keeps its featurisers, cannot honour."""
    fitted, place = source.fitted, f"The run in {source.workdir}"
    asked = {plain_name(name) for name in config.data.modalities}
    if asked and asked != fitted.featurisers.keys():
        raise UserError(f"{place} uses {listing(fitted.featurisers)}: match data.modalities to it.")
    if config.task.kind not in ("auto", fitted.task.kind):
        raise UserError(f"{place} does {fitted.task.kind}: match task.kind to it.")
    for name, (old, new) in differences(source.config, config).items():
        # Unset, the word vectors are simply the source's.
        if _FEATURE_FIELDS.fullmatch(name) and (name != "data.word_vectors" or new):
            raise UserError(f"{place} made its features with {name}={old}, not {new}: match it.")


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
