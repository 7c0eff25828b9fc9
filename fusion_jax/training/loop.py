"""Training one stage: epochs, selection on validation data, and checkpoints."""

import dataclasses
import functools
import logging
import math
import time
from typing import Any

import jax
import numpy as np
import tqdm

from fusion_jax.data.batching import Bucket, epoch_dispatches, make_buckets
from fusion_jax.errors import UserError, suggest
from fusion_jax.models.losses import training_chip
from fusion_jax.models.model import Model, Trained
from fusion_jax.training import checkpoints, sharding
from fusion_jax.training.folder import RunFolder
from fusion_jax.training.material import Material
from fusion_jax.training.scoring import Scorer, forward_on_chips
from fusion_jax.training.step import Course, TrainState, first_state, train_steps

logger = logging.getLogger(__name__)

_LOWER_IS_BETTER = ("loss", "mae", "rmse")
_VALIDATION_CHIPS = 8


@dataclasses.dataclass(frozen=True)
class Progress:
    """Saved with the latest checkpoint. Epoch 0 is the model as it started."""

    epoch: int = 0
    best_epoch: int = 0
    # What selection compares, in order: higher is better.
    best_merit: tuple[float, ...] = ()
    seconds: float = 0.0
    finished: bool = False


def saved_progress(folder: RunFolder, stage: str) -> tuple[Progress, list[np.ndarray]] | None:
    """Where the stage stood at its latest checkpoint, and the arrays of its state."""
    if not (saved := checkpoints.epochs(folder.stage(stage), "latest")):
        return None
    leaves, facts = checkpoints.load(folder.stage(stage), "latest", saved[-1])
    facts["best_merit"] = tuple(facts["best_merit"])
    return Progress(**facts), leaves


def check_selection(model: Model, material: Material) -> None:
    select, targets = model.config.train.select, material.targets[material.splits.valid]
    blank = np.zeros((len(targets), 1 if model.task.searches else model.task.outputs), int)
    choices = ["last", *model.task.epoch_metrics(blank, targets)]
    choices += [] if model.task.searches else ["loss"]
    if select not in (None, *choices):
        raise UserError(f"train.select is {select!r}: {suggest(str(select), choices)}")


class Stage:
    """One stage's training, from `start` or from where it was stopped."""

    def __init__(
        self,
        folder: RunFolder,
        name: str,
        material: Material,
        start: Trained,
        teacher: Trained | None,
    ) -> None:
        self._folder, self._name, self._material = folder, name, material
        self._model, self._train = start.model, start.model.config.train
        # A wide search at every epoch would cost more than it changes the choice.
        self._greedy = start.model.with_beam(1)
        self._teacher = teacher.model if teacher else None
        rows, size = material.splits.train, self._train.batch_size
        self._buckets: list[Bucket] = make_buckets(
            material.examples, rows, size, self._train.length_buckets
        )
        steps = self._train.epochs * sum(math.ceil(len(x.rows) / size) for x in self._buckets)
        course = Course(
            seed=np.int32(start.model.config.seed),
            steps=np.int32(steps),
            training_rows=np.int32(len(rows)),
            fixed=start.variables.fixed,
            teacher=teacher.variables if teacher else None,
        )
        self._course = sharding.replicate(course)
        self._variables = start.variables._replace(fixed=self._course.fixed)
        self._scorer = Scorer(start.model, material.examples, material.splits.valid)
        # While ranks are being learned, an early epoch that scores well has not shrunk yet.
        default = "last" if self._train.rank_prior else start.model.task.headline[0]
        self._select = self._train.select or default

    def run(self, resumed: tuple[Progress, list[np.ndarray]] | None) -> tuple[Trained, Progress]:
        """The selected model. When resuming, `start` was the best one so far."""
        state = first_state(self._model, sharding.replicate(self._variables.params))
        best, progress = self._variables.params, Progress()
        if resumed:
            progress, state = resumed[0], jax.tree.unflatten(jax.tree.structure(state), resumed[1])
        state = sharding.replicate(state)
        kept = {"latest": progress.epoch, "best": progress.best_epoch} if resumed else {}
        checkpoints.keep_only(self._folder.stage(self._name), **kept)
        self._folder.rewind_history(self._name, progress.epoch if resumed else None)
        if not resumed:
            progress = self._judge(progress, self._validate(state), {})
        saved_at = clock = time.monotonic()
        with self._bar(progress) as bar:
            while not progress.finished:
                trained, losses = self._train_epoch(state, progress.epoch + 1)
                scores = self._validate(trained)
                if not np.isfinite([*losses.values(), *scores.values()]).all():
                    self._save(state, best, progress)
                    raise UserError(
                        f"The loss is not finite in epoch {progress.epoch + 1}, so the run "
                        f"stopped. {self._folder.path} keeps the last good checkpoint. "
                        "Lower train.learning_rate, and train into another --workdir."
                    )
                state, earlier, clock = trained, clock, time.monotonic()
                seconds = progress.seconds + clock - earlier
                progress = dataclasses.replace(progress, epoch=progress.epoch + 1, seconds=seconds)
                progress = self._judge(progress, scores, losses)
                best = state.average if progress.best_epoch == progress.epoch else best
                if clock - saved_at >= self._train.checkpoint_seconds:
                    self._save(state, best, progress)
                    saved_at = time.monotonic()
                shown = self._model.task.headline[0]
                bar.set_postfix_str(f"validation {shown} {scores[shown]:.4g}", refresh=False)
                bar.update()
        self._save(state, best, progress)
        return Trained(self._model, self._variables._replace(params=jax.device_get(best))), progress

    def _train_epoch(self, state: TrainState, epoch: int) -> tuple[TrainState, dict[str, float]]:
        examples, logs = self._material.examples, []
        for dispatch in epoch_dispatches(
            examples,
            self._buckets,
            seed=self._model.config.seed,
            epoch=epoch,
            batch_size=self._train.batch_size,
            steps_per_dispatch=self._train.steps_per_dispatch,
            devices=sharding.device_count(),
            process=sharding.process(),
        ):
            # The host gathers these batches while the devices work on the last ones.
            batches = sharding.shard_rows(examples.batch(dispatch.rows, dispatch.steps), axis=1)
            jax.block_until_ready(state.step)
            state, log = train_steps(
                self._model, self._teacher, state, self._course, batches, dispatch.real
            )
            logs.append(log)
        sums = jax.tree.map(lambda *parts: sum(map(np.sum, parts)), *jax.device_get(logs))
        return state, {name: float(total / max(count, 1)) for name, (total, count) in sums.items()}

    def _validate(self, state: TrainState) -> dict[str, float]:
        """Scores on the validation rows: a model that trains on chips is judged on chips too."""
        model, variables = self._greedy, self._variables._replace(params=state.average)
        if spec := training_chip(model):
            keys = jax.random.split(jax.random.key(model.config.seed), _VALIDATION_CHIPS)
            forward = functools.partial(forward_on_chips, model, variables, spec, keys)
            outputs = self._scorer.outputs(forward)
        else:
            outputs = self._scorer.ideal_outputs(model, variables)[None]
        if not np.isfinite(outputs).all():
            return {"loss": math.nan}
        rows, target = self._material.splits.valid, self._material.examples.target
        assert target is not None
        each = [model.task.epoch_metrics(x, self._material.targets[rows]) for x in outputs]
        scores = {name: float(np.mean([x[name] for x in each])) for name in each[0]}
        if model.task.searches:
            return scores
        return {"loss": float(_mean_loss(model, outputs, target.take(rows, 0))), **scores}

    def _judge(
        self, progress: Progress, scores: dict[str, float], losses: dict[str, float]
    ) -> Progress:
        """Log the epoch, and decide whether it is the best and whether to go on."""
        if math.isnan(loss := scores.get("loss", 0.0)):
            raise UserError("The untrained model's outputs are not finite: check the features.")
        epoch = progress.epoch
        record = {"stage": self._name, "epoch": epoch, "train": losses, "valid": scores}
        self._folder.log_epoch(record)
        sign = -1 if self._select in _LOWER_IS_BETTER else 1
        merit = (epoch if self._select == "last" else sign * scores[self._select], -loss)
        if merit > progress.best_merit:
            progress = dataclasses.replace(progress, best_epoch=epoch, best_merit=merit)
        is_stale = epoch - progress.best_epoch >= self._train.patience
        return dataclasses.replace(progress, finished=is_stale or epoch >= self._train.epochs)

    def _save(self, state: TrainState, best: dict[str, Any], progress: Progress) -> None:
        trained = Trained(self._model, self._variables._replace(params=best))
        self._folder.save_model(self._name, progress.best_epoch, trained)
        folder, facts = self._folder.stage(self._name), dataclasses.asdict(progress)
        checkpoints.save(folder, "latest", progress.epoch, jax.tree.leaves(state), facts)
        checkpoints.keep_only(folder, latest=progress.epoch, best=progress.best_epoch)

    def _bar(self, progress: Progress) -> tqdm.tqdm:
        return tqdm.tqdm(
            desc=self._name if self._name != "final" else "training",
            total=self._train.epochs,
            initial=progress.epoch,
            unit="epoch",
            # None shows it on a terminal only, and keeps log files clean.
            disable=None if logger.isEnabledFor(logging.INFO) else True,
        )


@functools.partial(jax.jit, static_argnums=0)
def _mean_loss(model: Model, outputs: jax.Array, targets: jax.Array) -> jax.Array:
    return jax.vmap(lambda x: model.task.loss(x, targets, model.config.task))(outputs).mean()
