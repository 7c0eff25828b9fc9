"""The epoch loop. Stages that differ only in their seed go through it together."""

import collections
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import tqdm

from fusion_jax.machine import is_one_cpu
from fusion_jax.models.memory import batches_that_fit
from fusion_jax.models.model import Model
from fusion_jax.training import hosts, sharding
from fusion_jax.training.material import Material
from fusion_jax.training.stage import Stage
from fusion_jax.training.step import TrainState, train_steps, train_together

logger = logging.getLogger(__name__)

# The most weights for which seeds gain by threads, and by `vmap`.
_THREADED_WEIGHTS, _MAPPED_WEIGHTS = 1_000_000, 100_000
MOST_TOGETHER = 8
# Each takes up to a thousand of the 65,530 memory maps that Linux allows, with its scoring.
_MOST_PROGRAMS = 40
_compiled: set[tuple] = set()

# Called after each epoch, with how many runs took part.
Watcher = Callable[[int], object]
# A stage's next state, and the losses of each of its dispatches.
_Outcome = tuple[TrainState, tuple]


def cohort_size(model: Model, material: Material) -> int:
    """How many of its seeds should train together."""
    most = _THREADED_WEIGHTS if is_one_cpu() else _MAPPED_WEIGHTS
    if model.weights > most or any(x.backbone for x in model.inputs):
        return 1
    fit = batches_that_fit(model, material.examples, material.splits.train)
    return max(1, min(MOST_TOGETHER, fit))


def train_stages(stages: Sequence[Stage], watcher: Watcher | None = None) -> None:
    """Train each to its end. They must share their material, and all their config but the seed."""
    alike = collections.defaultdict(list)
    for stage in stages:
        if not stage.progress.finished:
            alike[stage.model, stage.teacher, stage.progress.epoch].append(stage)
    for group in alike.values():
        mapped = 1 if is_one_cpu() else len(group)
        shapes = {(x.rows.shape, x.steps, x.room) for x in group[0].dispatches(1)}
        _make_room({(group[0].model, mapped, shape) for shape in shapes})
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
        while active := [stage for stage in cohort if not stage.progress.finished]:
            epoch, clock = epoch + 1, time.monotonic()
            if is_one_cpu() and len(active) > 1:
                outcomes = _train_in_threads(active, epoch)
            else:
                # Under `vmap`, one that stops early is carried along: fewer would compile again.
                outcomes = _train_epoch(active if is_one_cpu() else cohort, epoch)
            seconds = (time.monotonic() - clock) / len(active)
            for stage in active:
                scores = stage.finish_epoch(*outcomes[stage], seconds)
            bar.set_postfix_str(f"validation {shown} {scores[shown]:.4g}", refresh=False)
            bar.update()
            if watcher:
                watcher(len(active))


def _train_in_threads(stages: Sequence[Stage], epoch: int) -> dict[Stage, _Outcome]:
    """A small product cannot fill a CPU's cores, and JAX runs each thread's work by itself."""
    given_up = threading.Event()
    with ThreadPoolExecutor(len(stages)) as pool:
        try:
            each = pool.map(lambda stage: _train_epoch([stage], epoch, given_up), stages)
            return {stage: outcomes[stage] for stage, outcomes in zip(stages, each, strict=True)}
        finally:
            given_up.set()


def _train_epoch(
    cohort: Sequence[Stage], epoch: int, given_up: threading.Event | None = None
) -> dict[Stage, _Outcome]:
    model, teacher, examples = cohort[0].model, cohort[0].teacher, cohort[0].material.examples
    states, courses = [x.state for x in cohort], [x.course for x in cohort]
    logs: list[list] = []
    for dispatches in zip(*(stage.dispatches(epoch) for stage in cohort), strict=True):
        if given_up and given_up.is_set():
            return {}
        # The host gathers these batches while the devices work on the last ones.
        batches = [examples.batch(x.rows, x.steps, x.room) for x in dispatches]
        # A compiled function takes a host's arrays quicker than they can be placed.
        batches = batches if is_one_cpu() else sharding.shard_rows(batches, axis=1)
        jax.block_until_ready(logs[-2:-1])
        count = dispatches[0].real
        if len(cohort) == 1:
            results = [train_steps(model, teacher, states[0], courses[0], batches[0], count)]
        else:
            results = train_together(model, teacher, states, courses, batches, count)
        states = [state for state, _ in results]
        logs.append([log for _, log in results])
    each = zip(states, zip(*sharding.fetch(logs), strict=True), strict=True)
    return dict(zip(cohort, each, strict=True))
