"""The epoch loop: prefetched batches go in, and checkpoints are written when they are due."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import tqdm

from fusion_jax.data.batching import Batch, Examples
from fusion_jax.data.sampler import BatchGroup
from fusion_jax.machine import is_one_cpu
from fusion_jax.threads import map_ahead
from fusion_jax.training import distributed
from fusion_jax.training.stage import Stage
from fusion_jax.training.step import train_steps

logger = logging.getLogger(__name__)

# Called after each epoch.
EpochCallback = Callable[[], object]

_PREFETCHED_GROUPS = 2
# Within an epoch, the processes agree on whether to save or stop after at least this many steps.
_STEPS_BETWEEN_CHECKS = 16
# Each takes up to a thousand of the 65,530 memory maps that Linux allows, with its scoring.
_MOST_PROGRAMS = 40
_compiled: set[tuple] = set()


def train_stage(stage: Stage, callback: EpochCallback | None = None) -> None:
    """Train a stage to its end. On SIGTERM it saves where it stands, and the process exits."""
    if stage.progress.finished:
        return
    _make_room({(stage.model, x.rows.shape, x.steps) for x in stage.batch_groups()})
    metric = stage.model.task.main_metrics[0]
    bar = tqdm.tqdm(
        desc=stage.name if stage.name != "final" else "training",
        total=stage.selection.epochs,
        initial=stage.progress.epoch,
        unit="epoch",
        # None shows it on a terminal only, and keeps log files clean.
        disable=None if logger.isEnabledFor(logging.INFO) and distributed.is_leader() else True,
    )
    with bar, _noting_sigterm() as terminated:
        while not stage.progress.finished:
            _train_epoch(stage, terminated)
            scores = stage.finish_epoch()
            _save_if_due(stage, terminated)
            if scores:
                bar.set_postfix_str(f"validation {metric} {scores[metric]:.4g}", refresh=False)
            bar.update()
            if callback:
                callback()


def _train_epoch(stage: Stage, terminated: threading.Event) -> None:
    """Take the rest of the epoch's steps."""
    groups, unchecked = stage.batch_groups()[stage.progress.groups :], 0
    logs: list[dict] = []
    clock = time.monotonic()
    for done, batches in enumerate(_prefetched(stage.prepared.examples, groups), 1):
        stage.state, log = train_steps(
            stage.model, stage.teacher, stage.state, stage.constants, batches
        )
        # The host stays at most two dispatches ahead of the devices.
        jax.block_until_ready(logs[-2:-1])
        logs.append(log)
        unchecked += len(groups[done - 1].rows)
        if unchecked >= _STEPS_BETWEEN_CHECKS and done < len(groups):
            unchecked = 0
            if distributed.in_any_process(terminated.is_set() or stage.is_checkpoint_due):
                stage.record(distributed.fetch(logs), time.monotonic() - clock)
                _save_if_due(stage, terminated)
                logs, clock = [], time.monotonic()
    stage.record(distributed.fetch(logs), time.monotonic() - clock)


def _save_if_due(stage: Stage, terminated: threading.Event) -> None:
    stops = distributed.in_any_process(terminated.is_set())
    if stops or stage.progress.finished or distributed.in_any_process(stage.is_checkpoint_due):
        stage.save()
    if stops:
        logger.warning("Saved and stopped on SIGTERM. The same command resumes the run.")
        raise SystemExit(128 + signal.SIGTERM)


def _prefetched(examples: Examples, groups: Sequence[BatchGroup]) -> Iterator[Batch]:
    """Each group's stacked batches, gathered by a thread while the devices work."""

    def gather(group: BatchGroup) -> Batch:
        batches = examples.batch(group.rows, group.steps, group.max_tokens)
        # A compiled function takes a host's arrays quicker than they can be placed.
        return batches if is_one_cpu() else distributed.shard_rows(batches, axis=1)

    return map_ahead(gather, groups, 1, _PREFETCHED_GROUPS)


@contextlib.contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    """An event that SIGTERM sets in place of ending the process."""
    terminated = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield terminated
        return
    earlier = signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    try:
        yield terminated
    finally:
        signal.signal(signal.SIGTERM, earlier or signal.SIG_DFL)
    if terminated.is_set():
        raise SystemExit(128 + signal.SIGTERM)


def _make_room(programs: set[tuple]) -> None:
    """JAX keeps all compiled code, and a process that runs out of memory maps for it crashes."""
    if len(_compiled | programs) > _MOST_PROGRAMS:
        jax.clear_caches()
        _compiled.clear()
    _compiled.update(programs)
