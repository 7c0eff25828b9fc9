"""Joining small parameters changes neither a step nor a checkpoint."""

import chex
import jax
import numpy as np
import optax
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import fusion_jax
from fusion_jax.objectives import ParameterGroup, adamw
from fusion_jax.training import bundles, checkpoints

SHAPES = st.sampled_from([(), (1,), (3,), (0,), (2, 3), (1, 2, 2, 1), (200, 200)])
TREES = st.dictionaries(
    st.sampled_from(["a", "a b", "b"]), st.dictionaries(st.sampled_from("xyz"), SHAPES)
)


def drawn(shapes, seed):
    rng = np.random.default_rng(seed)
    return {a: {b: rng.normal(size=x).astype("f") for b, x in y.items()} for a, y in shapes.items()}


@given(TREES)
def test_a_tree_comes_back_whole_and_is_saved_as_it_would_be_alone(shapes):
    groups = [ParameterGroup(x, x, optax.sgd(1), elementwise=True) for x in ("*/x", "*")]
    params = drawn(shapes, 0)
    joined = bundles.bundle(params, groups)
    chex.assert_trees_all_equal(joined.tree(), params)
    leaves = jax.tree.leaves(bundles.parted([np.int32(7), joined]))
    chex.assert_trees_all_equal(leaves, jax.tree.leaves([np.int32(7), params]))
    blank = jax.tree.map(np.zeros_like, joined)
    chex.assert_trees_all_equal(bundles.rejoined([0, blank], leaves), [np.int32(7), joined])


@pytest.mark.parametrize(
    ("optimiser", "elementwise", "arrays"),
    [(adamw(0.1, 0.5), True, 3), (optax.lamb(0.1), False, 5)],
)
def test_a_step_is_that_of_the_optimiser_on_the_plain_tree(optimiser, elementwise, arrays):
    shapes = {"a": {"x": (2, 3), "y": (3,), "z": (200, 200)}, "b": {"x": (1, 2, 2), "y": ()}}
    plain, group = (
        [drawn(shapes, x) for x in (0, 1)],
        ParameterGroup("all", "*", optimiser, elementwise=elementwise),
    )
    joined = [bundles.bundle(x, [group]) for x in plain]
    assert len(joined[0].arrays) == arrays
    expected, found = (optimiser.update(g, optimiser.init(x), x)[0] for x, g in (plain, joined))
    chex.assert_trees_all_close(found.tree(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("optimiser", "elementwise"),
    [
        (optax.masked(optax.adam(0.1), lambda x: jax.tree.map(lambda y: y.ndim > 1, x)), True),
        (optax.adafactor(0.1), False),
        (optax.sm3(0.1), False),
    ],
)
def test_a_state_that_is_not_shaped_like_its_parameters_is_saved_and_restored(
    optimiser, elementwise
):
    params = drawn({"a": {"w": (2, 2), "x": (2, 3), "y": (3,), "z": (4,)}}, 0)
    joined = bundles.bundle(
        params, [ParameterGroup("all", "*", optimiser, elementwise=elementwise)]
    )
    first = optimiser.init(joined)
    first, later = jax.device_get((first, optimiser.update(joined, first, joined)[1]))
    chex.assert_trees_all_equal(
        bundles.rejoined(first, jax.tree.leaves(bundles.parted(later))), later
    )


def test_parameters_keep_their_types():
    params = {"a": np.ones(2, np.float16), "b": np.ones(2, np.float32)}
    joined = bundles.bundle(params, [ParameterGroup("all", "*", optax.sgd(1), elementwise=True)])
    chex.assert_trees_all_equal_dtypes(joined.tree(), params)


def test_a_checkpoint_does_not_depend_on_what_was_joined(tmp_path, monkeypatch):
    saved, config = [], tiny.config(fusion__method="adversarial", train__epochs=1)
    for name, small in (("joined", bundles._SMALL), ("apart", -1)):
        monkeypatch.setattr(bundles, "_SMALL", small)
        run = fusion_jax.train(config, tmp_path / name, data=tiny.vectors())
        saved.append(checkpoints.load(run.folder.stage("final"), "latest", 1)[0])
    chex.assert_trees_all_close(*saved, atol=1e-4)
