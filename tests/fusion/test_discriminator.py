import functools

import chex
import jax
import numpy as np
import optax
import pytest

from fusion_jax import fusion
from fusion_jax.fusion import Samples

RNG = np.random.default_rng(0)
CRITIC = fusion.init_discriminator(jax.random.key(0), 3, width=8)
# The halves, one for each device, hold different numbers of samples.
REAL = Samples(RNG.normal(2, size=(8, 3)).astype("f"), np.array([1, 1, 1, 1, 1, 0, 0, 0], bool))
FAKE = Samples(RNG.normal(size=(8, 3)).astype("f"), np.array([0, 0, 0, 1, 1, 1, 0, 1], bool))
SGD = optax.sgd(0.5)


def belief(samples):
    x = samples.vectors[samples.mask]
    for k in range(3):
        layer = CRITIC[f"layer_{k}"]
        x = (np.maximum(x, 0.2 * x) if k else x) @ layer["kernel"] + layer["bias"]
    return 1 / (1 + np.exp(-x))


def test_the_losses_are_those_of_equation_2():
    value = np.log(belief(REAL)).mean() + np.log(1 - belief(FAKE)).mean()
    assert fusion.discriminator_loss(CRITIC, REAL, FAKE).mean == pytest.approx(-value, rel=1e-5)
    minimax, other = (fusion.generator_loss(CRITIC, FAKE, x) for x in ("minimax", "non_saturating"))
    assert minimax.mean == pytest.approx(np.log(1 - belief(FAKE)).mean(), rel=1e-5)
    assert other.mean == pytest.approx(-np.log(belief(FAKE)).mean(), rel=1e-5)


def test_each_loss_reaches_only_its_own_side():
    def critic_loss(vectors):
        return fusion.discriminator_loss(CRITIC, Samples(vectors), Samples(2 * vectors)).mean

    assert not jax.grad(critic_loss)(REAL.vectors).any()
    gradients = jax.grad(lambda critic: fusion.generator_loss(critic, FAKE).mean)(CRITIC)
    assert not any(leaf.any() for leaf in jax.tree.leaves(gradients))


def both_steps(critic, shift, real, noise, axis_name=None):
    def generate(shift):
        return Samples(noise.vectors + shift, noise.mask)

    critic, _, critic_loss = fusion.discriminator_step(
        critic, SGD.init(critic), SGD, real, generate(shift), axis_name=axis_name
    )
    shift, _, loss = fusion.generator_step(
        shift, SGD.init(shift), SGD, generate, critic, axis_name=axis_name
    )
    return critic, shift, critic_loss, loss


@pytest.mark.parametrize("transform", [jax.pmap, jax.vmap])
def test_two_devices_step_as_one(transform):
    shift = np.zeros(3, "f")
    halves = jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), (REAL, FAKE))
    step = functools.partial(both_steps, axis_name="rows")
    spread = transform(step, axis_name="rows", in_axes=(None, None, 0, 0))(CRITIC, shift, *halves)
    alone = jax.jit(both_steps)(CRITIC, shift, REAL, FAKE)
    for device in range(2):
        own = jax.tree.map(lambda x, device=device: np.asarray(x)[device], spread)
        chex.assert_trees_all_close(own, alone, atol=1e-5)


def test_the_game_moves_the_fake_samples_towards_the_real_ones():
    real, noise = (Samples(RNG.normal(mean, size=(256, 3)).astype("f")) for mean in (2, 0))
    critic, shift, step = CRITIC, np.zeros(3, "f"), jax.jit(both_steps)
    shifts = []
    for _ in range(300):
        critic, shift, *_ = step(critic, shift, real, noise)
        shifts.append(shift)
    np.testing.assert_allclose(np.mean(shifts[100:], axis=0), 2, atol=0.4)
