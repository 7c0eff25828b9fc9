"""The compiled update: many steps to a dispatch, each stepping every parameter group."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fusion_jax.data.batching import Batch
from fusion_jax.machine import compiled
from fusion_jax.models.losses import Moment, losses, model_state, parameter_groups
from fusion_jax.models.model import Model, Variables
from fusion_jax.objectives import MODEL_LOSS, Loss, ParameterGroup
from fusion_jax.training.bundles import Bundles, bundle

_WARM_UP, _LAST_RATE = 0.05, 0.02


class TrainState(NamedTuple):
    step: Any
    params: Bundles
    # The running average of `params`, which is what gets scored and kept.
    average: Bundles
    optimisers: dict[str, optax.OptState]


class Course(NamedTuple):
    """What stays the same through a stage, and is no part of the compiled code."""

    seed: Any
    steps: Any
    training_rows: Any
    fixed: dict[str, Any]
    teacher: Variables | None = None


def first_state(model: Model, params: dict[str, Any]) -> TrainState:
    """From parameters on the host."""
    bundles = bundle(params, parameter_groups(model))
    return TrainState(np.int32(0), bundles, bundles, _first_optimisers(model, bundles))


@functools.partial(jax.jit, static_argnums=0)
def _first_optimisers(model: Model, params: Bundles) -> dict[str, optax.OptState]:
    return {x.name: x.optimiser.init(params.of([x.name])) for x in _groups(model, params)}


def _steps(
    model: Model,
    teacher: Model | None,
    state: TrainState,
    course: Course,
    batches: Batch,
    count: jax.Array,
) -> tuple[TrainState, dict[str, Loss]]:
    """Step through the first `count` of the stacked batches, and return each step's losses."""
    size = jnp.shape(batches.mask)[0]
    fold_in = functools.partial(jax.random.fold_in, jax.random.key(course.seed))
    # All at once, because each key takes a hundred tiny kernels.
    inputs = batches, jax.vmap(fold_in)(state.step + jnp.arange(size))

    def advance(state: TrainState, at: Any) -> tuple[TrainState, dict[str, Loss]]:
        return _step(model, teacher, state, course, *jax.tree.map(lambda x: x[at], inputs))

    # Traced once, for the losses' names here and for the loop below.
    advance = jax.jit(advance)
    _, named = jax.eval_shape(advance, state, count)

    def record(at: jax.Array, carry: tuple[TrainState, Any]) -> tuple[TrainState, Any]:
        state, named = advance(carry[0], at)
        return state, jax.tree.map(lambda log, loss: log.at[at].set(loss), carry[1], named)

    log = jax.tree.map(lambda _: jnp.zeros(size), named)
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
    model: Model,
    teacher: Model | None,
    state: TrainState,
    course: Course,
    batch: Batch,
    key: jax.Array,
) -> tuple[TrainState, dict[str, Loss]]:
    train, params, optimisers = model.config.train, state.params, dict(state.optimisers)
    moment = Moment(key, (state.step + 0.5) / course.steps, course.training_rows)
    lesson = (teacher, course.teacher) if teacher and course.teacher else None
    gradientless, groups = model_state(model, params.tree()), _groups(model, params)

    def objective(own: Bundles, loss: str) -> tuple[jax.Array, dict[str, Loss]]:
        variables = Variables(params.replace(own).tree(), course.fixed)
        named = losses(model, variables, gradientless, batch, moment, lesson)
        return named[loss].mean, named

    for loss in sorted({group.loss for group in groups}, key=lambda x: (x == MODEL_LOSS, x)):
        stepping = {x.name: x.optimiser for x in groups if x.loss == loss}
        gradients, named = jax.grad(objective, has_aux=True)(params.of(stepping), loss)
        shrink = train.clip_norm / jnp.maximum(optax.tree.norm(gradients), train.clip_norm)
        for name, optimiser in stepping.items():
            own, clipped = params.of([name]), optax.tree.scale(shrink, gradients.of([name]))
            updates, optimisers[name] = optimiser.update(clipped, optimisers[name], own)
            params = params.replace(optax.tree.add_scale(own, _schedule(moment.progress), updates))
    # Early on the average is short, so that it does not dwell on the first weights.
    decay = jnp.minimum(train.average, state.step / (state.step + 9))
    average = optax.incremental_update(params, state.average, 1 - decay)
    return TrainState(state.step + 1, params, average, optimisers), named


def _schedule(progress: jax.Array) -> jax.Array:
    """The share of each group's learning rate: a linear warm-up, then a cosine."""
    cosine = _LAST_RATE + (1 - _LAST_RATE) * jnp.cos(jnp.pi / 2 * progress) ** 2
    return jnp.minimum(progress / _WARM_UP, 1) * cosine


def _groups(model: Model, params: Bundles) -> list[ParameterGroup]:
    """Those that own any parameter."""
    return [group for group in parameter_groups(model) if group.name in params.groups]
