"""A run's stages in order, each starting from the one before."""

import dataclasses
import logging
from collections.abc import Collection
from typing import Any

from fusion_jax.config import Config
from fusion_jax.config.edit import FINAL_STAGE, stage_config
from fusion_jax.errors import UserError
from fusion_jax.models import ranks
from fusion_jax.models.building import check_names, initialise, plan_model
from fusion_jax.models.hardware import simulation_fault
from fusion_jax.models.losses import training_chip
from fusion_jax.models.memory import check_batch_fits
from fusion_jax.models.model import Model, Trained
from fusion_jax.models.network import has_fixed_vectors
from fusion_jax.substrates.planning import layer_config
from fusion_jax.training.folder import SOURCE_STAGE, RunFolder
from fusion_jax.training.loop import Stage, check_selection, saved_progress
from fusion_jax.training.material import Material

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


def run_stages(
    folder: RunFolder, config: Config, material: Material
) -> tuple[Trained, dict[str, dict[str, Any]]]:
    """The final model, and a summary of each stage. Stages that are finished are only loaded."""
    fitted = material.fitted
    previous = folder.load_model(SOURCE_STAGE, fitted) if config.train.init_from else None
    # The first model is the least compressed, so it teaches all the others.
    teacher, summaries = previous, {}
    for name, stage in stage_configs(config).items():
        if resumed := saved_progress(folder, name):
            start = folder.load_model(name, fitted, resumed[0].best_epoch)
            logger.info("Resuming stage %s after epoch %d.", name, resumed[0].epoch)
        else:
            model = plan_model(stage, fitted.inputs, fitted.task, previous and previous.model)
            start = initialise(model, fitted.featurisers, previous)
            logger.info(
                "%s%s fusion on the %s substrate, %s weights.",
                f"Stage {name}: " if config.stages or config.train.rank_prior else "Model: ",
                stage.fusion.method,
                stage.substrate.kind,
                f"{model.weights:,}",
            )
        lesson = teacher if stage.train.distil else None
        trained, progress = Stage(folder, name, material, start, lesson).run(resumed)
        summaries[name] = {
            "weights": trained.model.weights,
            "epochs": progress.epoch,
            "best_epoch": progress.best_epoch,
            "seconds": round(progress.seconds, 2),
        }
        previous = ranks.prune(trained) if stage.train.rank_prior else trained
        teacher = teacher or trained
    return trained, summaries
