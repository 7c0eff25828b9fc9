import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from photonics.cases import dense_shape, programmed, relative_error

from fusion_jax import photonics
from fusion_jax.errors import UserError
from fusion_jax.photonics import PRESETS, ChipSpec

KEY = jax.random.key(0)
NOISY = ChipSpec(shot_noise=1.0, thermal_noise=1.0, launch_power_mw=0.1, bandwidth_ghz=1000.0)
TRANSFER = np.array([[0.6 + 0.5j, -0.2, 0.1j], [0.1, 0.3 - 0.4j, 0.5]])
LAYER = photonics.RealisedLayer(jnp.asarray(TRANSFER), jnp.asarray(3.0), jnp.zeros(()))
X = np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32)

detect = jax.jit(photonics.detect)
product = jax.jit(photonics.homodyne_product, static_argnames="name")


def product_chip(spec, factors, width):
    return photonics.sample_chip(KEY, spec, {}, {"": (factors, width)})


def test_ideal_detection_is_the_real_part():
    np.testing.assert_allclose(detect(LAYER, X, ChipSpec()), X @ (3 * TRANSFER.real).T, atol=1e-5)


def test_detector_noise_follows_the_field_and_is_amplified_by_gain_and_range():
    spec = ChipSpec(shot_noise=1.0, thermal_noise=1.0)
    x = np.array([4.0, -2.0, 1.0])
    y = np.asarray(detect(LAYER, np.tile(x, (40_000, 1)), spec, KEY), float)
    field = TRANSFER @ x / 4
    variance = spec.shot_variance * (np.abs(field) ** 2 + 1) + spec.thermal_variance
    np.testing.assert_allclose(y.mean(0), 12 * field.real, atol=1e-4)
    np.testing.assert_allclose(y.var(0), 12**2 * variance, rtol=0.03)


def test_loss_amplifies_the_noise():
    shapes = {"layer": dense_shape(3, 2)}
    phases = programmed(shapes)

    @jax.jit
    def noise(loss_db):
        spec = ChipSpec(thermal_noise=1.0, mzi_loss_db=loss_db, launch_power_mw=0.1)
        layer = photonics.realise_layers(phases, shapes, photonics.sample_chip(KEY, spec, shapes))
        ideal = X @ photonics.ideal_matrices(phases, shapes)["layer"].T
        return photonics.detect(layer["layer"], X, spec, KEY) - ideal

    # The core is 3 + 2 + 1 stages deep.
    assert relative_error(noise(20 / 6), 10 * noise(0.0)) < 1e-3


def test_converters_round_within_each_vector_s_range():
    x = np.array([[8.0, 3.0, -1.0]])
    wanted = np.array([[8.0, 8 / 3, 0.0]]) @ (3 * TRANSFER.real).T
    np.testing.assert_allclose(detect(LAYER, x, ChipSpec(dac_bits=3)), wanted, rtol=1e-6)
    # The outputs are 12.6 and 3.6. A full scale of 1.5 gives steps of 4 up to 12.
    adc = ChipSpec(adc_bits=3)
    np.testing.assert_allclose(detect(LAYER, x, adc, None, 1.5), [[12, 4]], rtol=1e-6)
    np.testing.assert_allclose(detect(LAYER, x, adc, None, 0.75), [[6, 4]], rtol=1e-6)
    np.testing.assert_allclose(detect(LAYER, x, adc), [[12.6, 4.2]], rtol=1e-6)


def test_converters_pass_gradients_straight_through():
    def total(x, spec):
        return photonics.detect(LAYER, x, spec).sum()

    gradient = jax.jit(jax.grad(total))(X, ChipSpec(dac_bits=3, adc_bits=3))
    wanted = np.broadcast_to(3 * TRANSFER.real.sum(0), X.shape)
    np.testing.assert_allclose(gradient, wanted, rtol=1e-5)


@hypothesis.given(st.floats(-1, 1, width=32), st.integers(2, 12))
def test_quantising_errs_by_half_a_step_at_most_and_is_symmetric(x, bits):
    found, mirrored = np.asarray(jax.jit(photonics.quantise)(np.array([x, -x]), bits))
    assert abs(found - x) <= 0.5 / (2 ** (bits - 1) - 1) + 1e-6
    assert found == -mirrored


def test_rows_of_zeros_give_zeros_and_finite_gradients():
    spec = PRESETS["full"]
    chip = product_chip(spec, 3, 2)

    def run(x):
        y = photonics.detect(LAYER, x, spec, KEY)
        z = photonics.homodyne_product([y, y + 1, y], chip, key=KEY)
        return y.sum() + z.sum(), (y, z)

    for x in (np.zeros((2, 3)), np.array([[0.0, 0, 0], [1, 2, 3]])):
        with jax.numpy_rank_promotion("raise"):
            gradient, outputs = jax.jit(jax.grad(run, has_aux=True))(x)
        assert np.isfinite(gradient).all()
        assert not np.asarray(outputs)[:, 0].any()


@pytest.mark.parametrize("count", [1, 2, 4])
def test_an_ideal_product_is_exact(count):
    factors = list(X[:count])
    for chip in (None, product_chip(ChipSpec(), count, 3)):
        np.testing.assert_allclose(product(factors, chip), X[:count].prod(0), rtol=1e-5)


@pytest.mark.parametrize("spec", [NOISY, ChipSpec(shot_noise=3e5)], ids=["physical", "shot"])
def test_mean_and_variance_of_a_cascade(spec):
    x, y, z = np.array([[1, 0.5, 0.0], [-0.7, 1, 0.4], [0.9, -0.3, 1]])
    factors = [np.tile(factor, (60_000, 1)) for factor in (x, y, z)]
    found = np.asarray(product(factors, product_chip(spec, 3, 3), key=KEY), float)
    ks, kt = spec.shot_variance, spec.thermal_variance
    first = ks * (x**2 + y**2) + kt
    np.testing.assert_allclose(found.mean(0), x * y * z, atol=5e-3)
    np.testing.assert_allclose(
        found.var(0), z**2 * first + ks * (x**2 * y**2 + first + z**2) + kt, rtol=0.03
    )


def test_oscillator_errors_shrink_the_mean_product():
    chip = product_chip(ChipSpec(oscillator_error_rad=0.4), 3, 20_000)
    assert product([np.ones(20_000)] * 3, chip).mean() == pytest.approx(np.exp(-0.16), rel=0.005)


def test_a_product_s_converters():
    factors = [np.array([2.0, 0.9]), np.array([3.0, 3.0])]
    found = product(factors, product_chip(ChipSpec(dac_bits=3), 2, 2))
    np.testing.assert_allclose(found, [6, 2], rtol=1e-6)
    found = product(factors, product_chip(ChipSpec(adc_bits=4), 2, 2))
    np.testing.assert_allclose(found, [6, 18 / 7], rtol=1e-6)


def test_faults_are_explained():
    chip = product_chip(NOISY, 2, 3)
    with pytest.raises(UserError, match="pass a key"):
        detect(LAYER, X, NOISY)
    with pytest.raises(UserError, match="pass a key"):
        product([X, X], chip)
    with pytest.raises(UserError, match="no product 'fusion'"):
        product([X, X], chip, "fusion", KEY)
    with pytest.raises(UserError, match="not built for 3 factors of width 3"):
        product([X, X, X], chip, key=KEY)
    with pytest.raises(UserError, match="no factors"):
        product([])
    with pytest.raises(UserError, match="must be 1 or more"):
        product_chip(NOISY, 0, 3)
