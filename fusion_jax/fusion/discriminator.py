"""The two-player game of Eq. 2: the discriminator, both losses, and a step for each side."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from fusion_jax.objectives import Loss, masked_loss

Discriminator = Mapping[str, Mapping[str, jax.Array]]
GeneratorLoss = Literal["minimax", "non_saturating"]

LEAK = 0.2


class Samples(NamedTuple):
    """(..., width) vectors for the discriminator. Rows where `mask` is false are left out."""

    vectors: jax.Array
    mask: jax.Array | None = None


def init_discriminator(key: jax.Array, in_features: int, width: int = 64) -> Discriminator:
    """An MLP with two hidden layers. It has no batch norm, which would hide a shifted mean."""
    sizes = (in_features, width, width, 1)
    return {
        f"layer_{k}": {
            "kernel": jax.random.normal(key, sizes[k : k + 2]) / sizes[k] ** 0.5,
            "bias": jnp.zeros(sizes[k + 1]),
        }
        for k, key in enumerate(jax.random.split(key, 3))
    }


def discriminator_logits(discriminator: Discriminator, x: jax.Array) -> jax.Array:
    """The log-odds that each (..., width) vector is real."""
    chex.assert_axis_dimension(x, -1, len(discriminator["layer_0"]["kernel"]))
    for k in range(len(discriminator)):
        layer = discriminator[f"layer_{k}"]
        x = (jax.nn.leaky_relu(x, LEAK) if k else x) @ layer["kernel"]
        x += jnp.broadcast_to(layer["bias"], x.shape)
    return x[..., 0]


def discriminator_loss(
    discriminator: Discriminator, real: Samples, fake: Samples, axis_name: Hashable | None = None
) -> Loss:
    """−V of Eq. 2: −E log D(real) − E log(1 − D(fake)). No gradient reaches the samples."""
    return _on_both_sides(lambda odds: jax.nn.softplus(-odds), discriminator, real, fake, axis_name)


def discriminator_accuracy(discriminator: Discriminator, real: Samples, fake: Samples) -> Loss:
    """In %, with both sides counting equally: 50 means that they cannot be told apart."""
    return _on_both_sides(lambda odds: 50.0 * (odds > 0), discriminator, real, fake, None)


def generator_loss(
    discriminator: Discriminator, fake: Samples, kind: GeneratorLoss = "non_saturating"
) -> Loss:
    """−E log D(fake), or Eq. 2's E log(1 − D(fake)). No gradient reaches the discriminator.

    Eq. 2's has no lower bound, so a generator that is ahead can gain by growing without limit.
    """
    odds = _odds(jax.lax.stop_gradient(discriminator), fake)
    terms = {"minimax": -jax.nn.softplus(odds), "non_saturating": jax.nn.softplus(-odds)}
    return masked_loss(terms[kind], fake.mask)


def discriminator_step(
    discriminator: Discriminator,
    opt_state: optax.OptState,
    optimiser: optax.GradientTransformation,
    real: Samples,
    fake: Samples,
    *,
    axis_name: Hashable | None = None,
) -> tuple[Discriminator, optax.OptState, jax.Array]:
    """One update of the discriminator: its new parameters, optimiser state, and the loss before.

    With `axis_name`, the samples of all devices on that axis form one batch.
    """
    return _step(
        lambda params: discriminator_loss(params, real, fake, axis_name),
        discriminator,
        opt_state,
        optimiser,
        axis_name,
    )


def generator_step(
    params: Any,
    opt_state: optax.OptState,
    optimiser: optax.GradientTransformation,
    generate: Callable[[Any], Samples],
    discriminator: Discriminator,
    *,
    kind: GeneratorLoss = "non_saturating",
    axis_name: Hashable | None = None,
) -> tuple[Any, optax.OptState, jax.Array]:
    """One update of the `params` from which `generate` makes the fake samples."""
    return _step(
        lambda params: generator_loss(discriminator, generate(params), kind),
        params,
        opt_state,
        optimiser,
        axis_name,
    )


def _odds(discriminator: Discriminator, samples: Samples) -> jax.Array:
    vectors = samples.vectors
    if samples.mask is not None:
        # Whatever a left-out row holds, NaN included, must not reach the gradient.
        vectors = jnp.where(samples.mask[..., None], vectors, 0)
    return discriminator_logits(discriminator, vectors)


def _on_both_sides(
    term: Callable[[jax.Array], jax.Array],
    discriminator: Discriminator,
    real: Samples,
    fake: Samples,
    axis_name: Hashable | None,
) -> Loss:
    """A loss whose mean is the sum of each side's mean, however unequal their counts.

    `term` takes the log-odds of the true side.
    """
    sides = [
        masked_loss(term(sign * _odds(discriminator, jax.lax.stop_gradient(side))), side.mask)
        for sign, side in ((1, real), (-1, fake))
    ]
    counts = [_across(side.count, axis_name) for side in sides]
    shares = [sum(counts) / jnp.maximum(count, 1) for count in counts]
    total = sides[0].total * shares[0] + sides[1].total * shares[1]
    return Loss(total, sides[0].count + sides[1].count)


def _step(
    loss_of: Callable[[Any], Loss],
    params: Any,
    opt_state: optax.OptState,
    optimiser: optax.GradientTransformation,
    axis_name: Hashable | None,
) -> tuple[Any, optax.OptState, jax.Array]:
    def own_share(params: Any) -> jax.Array:
        loss = loss_of(params)
        return Loss(loss.total, _across(loss.count, axis_name)).mean

    value, gradients = _across(jax.value_and_grad(own_share)(params), axis_name)
    updates, opt_state = optimiser.update(gradients, opt_state, params)
    return optax.apply_updates(params, updates), opt_state, value


def _across(values: Any, axis_name: Hashable | None) -> Any:
    return values if axis_name is None else jax.lax.psum(values, axis_name)
