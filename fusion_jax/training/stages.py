"""A run's stages in order, each starting from the one before."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from typing import Any

from fusion_jax.config import Config
from fusion_jax.config.edit import FINAL_STAGE, stage_config
from fusion_jax.errors import UserError
from fusion_jax.models import ranks
from fusion_jax.models.building import check_names, initialise, plan_model
from fusion_jax.models.hardware import simulation_fault
from fusion_jax.models.losses import training_chip
from fusion_jax.models.memory import check_batch_fits
from fusion_jax.models.model import Model
from fusion_jax.models.network import has_fixed_vectors
from fusion_jax.substrates.planning import layer_config
from fusion_jax.training import tensorboard
from fusion_jax.training.cohort import Watcher, cohort_size, train_stages
from fusion_jax.training.folder import SOURCE_STAGE, RunFolder
from fusion_jax.training.material import Material
from fusion_jax.training.stage import Stage, check_selection, saved_progress

logger = logging.getLogger(__name__)


def stage_configs(config: Config) -> dict[str, Config]:
    """Each stage's whole config. Learned ranks are cut on the way into the next stage."""
    stages = {name: stage_config(config, name) for name in config.stages}
    last = dataclasses.replace(config, stages={})
    if last.train.rank_prior:
        stages["_ranks"] = last
        last = dataclasses.replace(last, train=dataclasses.replace(last.train, rank_prior=0.0))
    return stages | {FINAL_STAGE: last}


def check_stages(
    config: Config, material: Material, modalities: Collection[str], source: Model | None
) -> None:
    """Plan every stage now, so that a fault in the last does not cost the training before it."""
    for name, stage in stage_configs(config).items():
        try:
            model = plan_model(stage, material.fitted.inputs, material.fitted.task, source)
            check_names(model, modalities)
            check_selection(model, material)
            check_batch_fits(model, material.examples, material.splits.train)
            if (spec := training_chip(model)) and (
                fault := simulation_fault(model, spec, gradient=True)
            ):
                raise UserError(
                    f"train.chip is too large to simulate: {fault}. Lower substrate.rank."
                )
            if stage.train.tensorboard:
                tensorboard.check_installed()
            if stage.train.rank_prior:
                ranks.check_has_ranks(model)
            if source is None:
                _check_needs_no_source(model)
            else:
                _check_keeps_word_vectors(model, source)
        except UserError as error:
            where = f"In stages.{name}: " if name in config.stages else ""
            raise UserError(f"{where}{error}") from None
        source = model


def _check_needs_no_source(model: Model) -> None:
    config = model.config
    split = (name for name, layer in model.layers.items() if layer.kind != "dense")
    rewires = any(layer_config(config.substrate, name).learn_wiring for name in split)
    if config.train.distil or rewires:
        raise UserError(
            f"{'train.distil' if config.train.distil else 'learn_wiring'} needs a trained model "
            "to learn from: set train.init_from, or put a stage before this one."
        )


def _check_keeps_word_vectors(model: Model, source: Model) -> None:
    for x in model.inputs:
        if has_fixed_vectors(x, model.config) and not has_fixed_vectors(x, source.config):
            raise UserError(
                f"The model before this one tuned the word vectors of {x.name}, which would be "
                "lost: set encoder.tune_word_vectors=true here too."
            )


class Itinerary:
    """One run's way through its stages. Those that are finished are only loaded."""

    def __init__(self, folder: RunFolder, config: Config, material: Material) -> None:
        self.folder, self.config, self._material = folder, config, material
        self.summaries: dict[str, dict[str, Any]] = {}
        source = config.train.init_from
        self.latest = folder.load_model(SOURCE_STAGE, material.fitted) if source else None
        # The first model is the least compressed, so it teaches all the others.
        self._teacher = self.latest

    def enter(self, name: str) -> Stage:
        config, fitted = stage_configs(self.config)[name], self._material.fitted
        if resumed := saved_progress(self.folder, name):
            start = self.folder.load_model(name, fitted, resumed[0].best_epoch)
            logger.info("Resuming stage %s after epoch %d.", name, resumed[0].epoch)
        else:
            source = self.latest.model if self.latest else None
            model = plan_model(config, fitted.inputs, fitted.task, source)
            start = initialise(model, fitted.featurisers, self.latest)
            logger.info(
                "%s%s fusion on the %s substrate, %s weights.",
                f"Stage {name}: " if name != FINAL_STAGE or self.summaries else "Model: ",
                config.fusion.method,
                config.substrate.kind,
                f"{model.weights:,}",
            )
        lesson = self._teacher if config.train.distil else None
        return Stage(self.folder, name, self._material, start, lesson, resumed)

    def leave(self, stage: Stage) -> None:
        trained, progress = stage.best, stage.progress
        self.summaries[stage.name] = {
            "weights": trained.model.weights,
            "epochs": progress.epoch,
            "best_epoch": progress.best_epoch,
            "seconds": round(progress.seconds, 2),
        }
        self.latest = ranks.prune(trained) if trained.model.config.train.rank_prior else trained
        self._teacher = self._teacher or trained


def seeds_together(config: Config, material: Material) -> int:
    """It goes by the first stage, whose model is the least compressed."""
    first = next(iter(stage_configs(config).values()))
    return cohort_size(plan_model(first, material.fitted.inputs, material.fitted.task), material)


def run_stages(runs: Sequence[Itinerary], watcher: Watcher | None = None) -> None:
    """Take runs that differ only in their seed through all their stages, side by side."""
    for name in stage_configs(runs[0].config):
        stages = [run.enter(name) for run in runs]
        train_stages(stages, watcher)
        for run, stage in zip(runs, stages, strict=True):
            run.leave(stage)
