"""Each gradient that is written out, against automatic differentiation of the plain formula."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tiny

import fusion_jax
from fusion_jax.matmul import apply_matrix
from fusion_jax.models.recurrence import lstm, lstm_cell
from fusion_jax.tasks.entropy import cross_entropy

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def assert_same_gradients(found, expected, *arguments, atol=1e-5):
    def both(function):
        def objective(*arguments):
            return jnp.sin(function(*arguments)).sum()

        return jax.jit(jax.value_and_grad(objective, range(len(arguments))))(*arguments)

    chex.assert_trees_all_close(both(found), both(expected), atol=atol, rtol=atol)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_lstm(reverse):
    mask = np.arange(4) < np.array([[4], [2], [0]])

    def share(matrix, hidden, step):
        # Not linear, and not the same at each step, as on a noisy chip.
        return jnp.tanh(hidden @ matrix) * (1 + jnp.reshape(step, (*jnp.shape(step), 1, 1)))

    def found(gates, matrix, first):
        return lstm(gates, mask, lambda *x: share(matrix, *x), reverse=reverse, first=first)

    def plain(gates, matrix, first):
        state, states = (first, first), {}
        for step in range(4)[:: -1 if reverse else 1]:
            state = lstm_cell(gates[:, step] + share(matrix, state[0], step), state[1])
            state = [x * mask[:, step, None] for x in state]
            states[step] = state[0]
        return jnp.stack([states[step] for step in range(4)], axis=1)

    assert_same_gradients(found, plain, normal(3, 4, 8), normal(2, 8), normal(3, 2))


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_cross_entropy(smoothing):
    targets = RNG.integers(7, size=(3, 2))
    wanted = optax.smooth_labels(jax.nn.one_hot(targets, 7), smoothing)
    assert_same_gradients(
        lambda x: cross_entropy(x, targets, smoothing),
        lambda x: optax.softmax_cross_entropy(x, wanted),
        5 * normal(3, 2, 7),
    )


@pytest.mark.parametrize(("precision", "atol"), [("float32", 1e-4), ("bfloat16", 0.08)])
@pytest.mark.parametrize("sizes", [(1, 1, 1), (1, 5, 3), (6, 3, 1), (40, 48, 64), (40, 64, 48)])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_linear_layer(precision, atol, sizes, mapped):
    rows, inputs, outputs = sizes
    seeds, transform = ((2,), jax.vmap) if mapped else ((), lambda x: x)
    assert_same_gradients(
        transform(lambda x, matrix: apply_matrix(x, matrix, precision)),
        transform(lambda x, matrix: x @ matrix.T),
        normal(*seeds, rows, inputs),
        normal(*seeds, outputs, inputs) / inputs,
        atol=atol,
    )


def test_bfloat16_trains_to_nearly_the_same_loss(tmp_path):
    losses = [
        fusion_jax.train(tiny.config(train__precision=x), tmp_path / x, data=tiny.mixed()).history[
            -1
        ]["train"]["task"]
        for x in ("float32", "bfloat16")
    ]
    assert 0 < abs(losses[0] - losses[1]) < 0.02
