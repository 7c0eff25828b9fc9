"""The epoch loop. Stages that differ only in their seed go through it together, under `vmap`."""

import collections
import logging
import time
from collections.abc import Callable, Sequence

import jax
import tqdm

from fusion_jax.machine import is_one_cpu
from fusion_jax.models.losses import training_chip
from fusion_jax.models.model import Model
from fusion_jax.training import hosts, sharding
from fusion_jax.training.stage import Stage
from fusion_jax.training.step import train_steps, train_together

logger = logging.getLogger(__name__)

# With more weights than this, seeds train quicker one after another.
_SMALL_MODEL, MOST_TOGETHER = 100_000, 8
# Each takes up to a thousand of the 65,530 memory maps that Linux allows, with its scoring.
_MOST_PROGRAMS = 40
_compiled: set[tuple] = set()

# Called after each epoch, with how many runs took part.
Watcher = Callable[[int], object]


def cohort_size(model: Model) -> int:
    """How many of its seeds should train together."""
    is_small = model.weights <= _SMALL_MODEL and not any(x.backbone for x in model.inputs)
    return MOST_TOGETHER if is_small else 1


def train_stages(stages: Sequence[Stage], watcher: Watcher | None = None) -> None:
    """Train each to its end. They must share their material, and all their config but the seed."""
    alike = collections.defaultdict(list)
    for stage in stages:
        if not stage.progress.finished:
            alike[stage.model, stage.teacher, stage.progress.epoch].append(stage)
    for group in alike.values():
        _make_room({(group[0].model, len(group), x.steps) for x in group[0].buckets})
        _train_cohort(group, watcher)


def _make_room(programs: set[tuple]) -> None:
    """JAX keeps all compiled code, and a process that runs out of memory maps for it crashes."""
    if len(_compiled | programs) > _MOST_PROGRAMS:
        jax.clear_caches()
        _compiled.clear()
    _compiled.update(programs)


def _train_cohort(cohort: Sequence[Stage], watcher: Watcher | None) -> None:
    first = cohort[0]
    epoch, shown = first.progress.epoch, first.model.task.headline[0]
    with tqdm.tqdm(
        desc=first.name if first.name != "final" else "training",
        total=first.model.config.train.epochs,
        initial=epoch,
        unit="epoch",
        # None shows it on a terminal only, and keeps log files clean.
        disable=None if logger.isEnabledFor(logging.INFO) and hosts.is_leader() else True,
    ) as bar:
        # One that stops early is carried along, as a smaller cohort would compile again.
        while active := [at for at, stage in enumerate(cohort) if not stage.progress.finished]:
            epoch, clock = epoch + 1, time.monotonic()
            states, logs = _train_epoch(cohort, epoch)
            seconds = (time.monotonic() - clock) / len(active)
            for at in active:
                scores = cohort[at].finish_epoch(states[at], logs[at], seconds)
            bar.set_postfix_str(f"validation {shown} {scores[shown]:.4g}", refresh=False)
            bar.update()
            if watcher:
                watcher(len(active))


def _train_epoch(cohort: Sequence[Stage], epoch: int) -> tuple[list, list]:
    """Each stage's next state, and the losses of each of its dispatches."""
    model, teacher, examples = cohort[0].model, cohort[0].teacher, cohort[0].material.examples
    states, courses, logs = [x.state for x in cohort], [x.course for x in cohort], []
    packs = is_one_cpu() and len(cohort) == 1 and not training_chip(model)
    for dispatches in zip(*(stage.dispatches(epoch) for stage in cohort), strict=True):
        # The host gathers these batches while the devices work on the last ones.
        batches = [examples.batch(x.rows, x.steps, x.room if packs else ()) for x in dispatches]
        batches = sharding.shard_rows(batches, axis=1)
        jax.block_until_ready(states[0].step)
        count = dispatches[0].real
        if len(cohort) == 1:
            results = [train_steps(model, teacher, states[0], courses[0], batches[0], count)]
        else:
            results = train_together(model, teacher, states, courses, batches, count)
        states = [state for state, _ in results]
        logs.append([log for _, log in results])
    return states, list(zip(*sharding.fetch(logs), strict=True))
