import jax
import jax.experimental
import numpy as np
import pytest
from photonics.cases import dense_shape, programmed, relative_error, train_shape

from fusion_jax import photonics
from fusion_jax.errors import UserError
from fusion_jax.photonics import PRESETS, ChipSpec

KEY = jax.random.key(0)


def test_tuning_wins_back_most_of_what_correction_leaves_on_harsh_chips():
    shapes = {"layer": train_shape((3, 2, 3), (2, 3, 2), 3)}
    phases = programmed(shapes)
    ideal = photonics.ideal_matrices(phases, shapes)["layer"]

    @jax.jit
    @jax.vmap
    def before_and_after(key):
        chip = photonics.sample_chip(key, PRESETS["harsh"], shapes)
        tuned = photonics.tune_chip(phases, shapes, chip, KEY, correct=True, steps=25)

        def matrix(trims):
            layers = photonics.realise_layers(phases, shapes, chip, correct=True, trims=trims)
            return layers["layer"].matrix

        return jax.vmap(matrix)(jax.tree.map(lambda x: jax.numpy.stack([0 * x, x]), tuned))

    for before, after in np.asarray(before_and_after(jax.random.split(KEY, 2))):
        assert relative_error(after, ideal) < 0.5 * relative_error(before, ideal)


def test_the_tuner_needs_nothing_but_readings():
    """The readings pass through a host callback, which no gradient can cross."""
    shapes = {"layer": dense_shape(5, 4)}
    phases, spec = programmed(shapes), ChipSpec(0.05, 0.05, shot_noise=1.0, mzi_loss_db=0.2)
    chip = photonics.sample_chip(jax.random.key(1), spec, shapes)
    bench, readings = photonics.black_box(phases, shapes, chip), []

    def record(outputs):
        readings.append(outputs)
        return outputs

    def measure(trims, inputs, key):
        outputs = bench(trims, inputs, key)
        return jax.experimental.io_callback(record, outputs, outputs)

    trims = jax.jit(lambda: photonics.tune_black_box(measure, phases, shapes, spec, KEY))()
    ideal = photonics.ideal_matrices(phases, shapes)["layer"]
    before, after = (
        relative_error(
            photonics.realise_layers(phases, shapes, chip, trims=t)["layer"].matrix, ideal
        )
        for t in (jax.tree.map(np.zeros_like, trims), trims)
    )
    assert len(readings) == 40
    assert after < before / 4


def test_too_few_steps_are_refused():
    shapes = {"layer": dense_shape(2, 2)}
    chip = photonics.sample_chip(KEY, ChipSpec(), shapes)
    with pytest.raises(UserError, match="give 2 or more"):
        photonics.tune_chip(programmed(shapes), shapes, chip, KEY, steps=1)
