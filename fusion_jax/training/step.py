"""The compiled update: many steps to a dispatch, each stepping every parameter group."""

import fnmatch
import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from fusion_jax.data.batching import Batch
from fusion_jax.machine import compiled
from fusion_jax.models.losses import Moment, losses, model_state, parameter_groups
from fusion_jax.models.model import Model, Variables
from fusion_jax.objectives import MODEL_LOSS, Loss, ParameterGroup

_WARM_UP, _LAST_RATE = 0.05, 0.02

Path = tuple[str, ...]


class TrainState(NamedTuple):
    step: jax.Array
    params: dict[str, Any]
    # The running average of `params`, which is what gets scored and kept.
    average: dict[str, Any]
    optimisers: dict[str, optax.OptState]


class Course(NamedTuple):
    """What stays the same through a stage, and is no part of the compiled code."""

    seed: Any
    steps: Any
    training_rows: Any
    fixed: dict[str, Any]
    teacher: Variables | None = None


@functools.partial(jax.jit, static_argnums=0)
def first_state(model: Model, params: dict[str, Any]) -> TrainState:
    flat = traverse_util.flatten_dict(params)
    optimisers = {
        group.name: group.optimiser.init([flat[path] for path in paths])
        for group, paths in _members(model, flat)
    }
    return TrainState(jnp.zeros((), jnp.int32), params, params, optimisers)


def _steps(
    model: Model,
    teacher: Model | None,
    state: TrainState,
    course: Course,
    batches: Batch,
    count: jax.Array,
) -> tuple[TrainState, dict[str, Loss]]:
    """Step through the first `count` of the stacked batches, and return each step's losses."""

    def advance(state: TrainState, batch: Batch) -> tuple[TrainState, dict[str, Loss]]:
        return _step(model, teacher, state, course, batch)

    # Traced once, for the losses' names here and for the loop below.
    advance = jax.jit(advance)
    _, named = jax.eval_shape(advance, state, jax.tree.map(lambda x: x[0], batches))

    def record(at: jax.Array, carry: tuple[TrainState, Any]) -> tuple[TrainState, Any]:
        state, named = advance(carry[0], jax.tree.map(lambda x: x[at], batches))
        return state, jax.tree.map(lambda log, loss: log.at[at].set(loss), carry[1], named)

    log = jax.tree.map(lambda _: jnp.zeros(jnp.shape(batches.mask)[0]), named)
    return jax.lax.fori_loop(0, count, record, (state, log))


train_steps = compiled(0, 1)(_steps)


@compiled(0, 1)
def train_together(
    model: Model,
    teacher: Model | None,
    states: list[TrainState],
    courses: list[Course],
    batches: list[Batch],
    count: jax.Array,
) -> list[tuple[TrainState, dict[str, Loss]]]:
    """`train_steps` for several seeds at once. They share one copy of the word vectors."""
    shared = courses[0]

    def one_seed(state: TrainState, seed: jax.Array, lesson: Any, batches: Batch) -> Any:
        course = shared._replace(
            seed=seed, teacher=shared.teacher and shared.teacher._replace(params=lesson)
        )
        return _steps(model, teacher, state, course, batches, count)

    each = [
        (state, course.seed, course.teacher and course.teacher.params, own)
        for state, course, own in zip(states, courses, batches, strict=True)
    ]
    results = jax.vmap(one_seed)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *each))
    return [jax.tree.map(operator.itemgetter(at), results) for at in range(len(states))]


def _step(
    model: Model, teacher: Model | None, state: TrainState, course: Course, batch: Batch
) -> tuple[TrainState, dict[str, Loss]]:
    train = model.config.train
    key = jax.random.fold_in(jax.random.key(course.seed), state.step)
    moment = Moment(key, (state.step + 0.5) / course.steps, course.training_rows)
    lesson = (teacher, course.teacher) if teacher and course.teacher else None
    gradientless = model_state(model, state.params)
    flat = traverse_util.flatten_dict(state.params, keep_empty_nodes=True)
    members, optimisers = _members(model, flat), dict(state.optimisers)

    def objective(own: dict[Path, Any], loss: str) -> tuple[jax.Array, dict[str, Loss]]:
        variables = Variables(traverse_util.unflatten_dict(flat | own), course.fixed)
        named = losses(model, variables, gradientless, batch, moment, lesson)
        return named[loss].mean, named

    for loss in sorted({group.loss for group, _ in members}, key=lambda x: (x == MODEL_LOSS, x)):
        groups = [(group, paths) for group, paths in members if group.loss == loss]
        own = {path: flat[path] for _, paths in groups for path in paths}
        gradients, named = jax.grad(objective, has_aux=True)(own, loss)
        shrink = train.clip_norm / jnp.maximum(optax.tree.norm(gradients), train.clip_norm)
        for group, paths in groups:
            updates, optimisers[group.name] = group.optimiser.update(
                [shrink * gradients[path] for path in paths],
                optimisers[group.name],
                [flat[path] for path in paths],
            )
            for path, update in zip(paths, updates, strict=True):
                flat[path] = flat[path] + _schedule(moment.progress) * update
    params = traverse_util.unflatten_dict(flat)
    # Early on the average is short, so that it does not dwell on the first weights.
    decay = jnp.minimum(train.average, state.step / (state.step + 9))
    average = optax.incremental_update(params, state.average, 1 - decay)
    return TrainState(state.step + 1, params, average, optimisers), named


def _schedule(progress: jax.Array) -> jax.Array:
    """The share of each group's learning rate: a linear warm-up, then a cosine."""
    cosine = _LAST_RATE + (1 - _LAST_RATE) * jnp.cos(jnp.pi / 2 * progress) ** 2
    return jnp.minimum(progress / _WARM_UP, 1) * cosine


def _members(model: Model, flat: dict[Path, Any]) -> list[tuple[ParameterGroup, list[Path]]]:
    """The groups that own any parameter, with their paths. Each parameter is in exactly one."""
    left: Iterable[Path] = sorted(p for p, x in flat.items() if x is not traverse_util.empty_node)
    members = []
    for group in parameter_groups(model):
        paths = [path for path in left if fnmatch.fnmatchcase("/".join(path), group.pattern)]
        left = [path for path in left if path not in paths]
        if paths:
            members.append((group, paths))
    return members
