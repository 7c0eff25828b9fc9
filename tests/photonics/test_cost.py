import dataclasses
import json

import hypothesis
import hypothesis.strategies as st
import jax
import pytest
from photonics.cases import dense_shape, programmed, train_shape

from fusion_jax import photonics
from fusion_jax.errors import UserError
from fusion_jax.photonics import PRESETS, ChipSpec, DeviceFigures, ProductUse, chip_cost
from fusion_jax.photonics.core import core_circuit
from fusion_jax.tensor_train import TTShape


def use(name, shape, **options):
    return photonics.LayerUse(name, shape, shape.in_size, shape.out_size, **options)


def cost_of(shapes, spec=None):
    return chip_cost([use(str(k), shape) for k, shape in enumerate(shapes)], spec=spec)


def test_the_448_mzi_layer():
    cost = cost_of([TTShape((4, 8, 4, 8), (8, 4, 8, 4), (1, 2, 1, 2, 1))])
    assert (cost.mzis_paper_rule, cost.meshes_paper_rule, cost.wavelengths) == (448, {8: 16}, 32)
    assert (cost.mzis, cost.meshes, cost.stages, cost.largest_mesh) == (1024, {8: 32}, 68, 8)
    assert cost.oeo_conversions == 1024
    assert cost_of([dense_shape(1024, 1024)]).mzis_paper_rule // 448 == 1169


def test_the_lmf_row_of_the_tomfn_paper():
    sizes = [(74, 32), (35, 32), *[(32, 32)] * 4, (64, 32), (300, 256), (64, 256), (64, 64)]
    cost = cost_of([dense_shape(*size) for size in sizes])
    assert (cost.weights, cost.mzis_paper_rule, cost.stages_paper_rule) == (106_912, 86_802, 921)
    assert (cost.mzis, cost.attenuators) == (127_554, 608)
    assert (cost.wavelengths, cost.oeo_conversions) == (1, 0)


def test_a_model_within_the_tomfn_budget():
    modes = [
        *[((3, 4, 4, 7), (7, 4, 4, 3))] * 3,
        ((3, 4, 4, 7), (4, 2, 2, 2)),
        ((2, 4, 2, 5), (4, 2, 2, 2)),
        *[((2, 2, 2, 4), (2, 1, 2, 1))] * 2,
    ]
    cost = cost_of([train_shape(ins, outs, 2) for ins, outs in modes])
    assert (cost.mzis_paper_rule, cost.weights) == (1434, 916)


@hypothesis.given(st.integers(1, 12), st.integers(1, 12))
def test_counts_are_those_of_the_simulated_circuit(inputs, outputs):
    built = core_circuit(outputs, inputs).built
    assert cost_of([dense_shape(inputs, outputs)]).mzis == len(built) - inputs - outputs


@pytest.mark.parametrize(("loss_db", "total", "reaches"), [(0.2, 13.6, True), (0.99, 67.32, False)])
def test_whether_the_light_reaches_the_detector(loss_db, total, reaches):
    shape = train_shape((8, 8, 8, 8), (8, 8, 8, 8), 1)
    cost = cost_of([shape], ChipSpec(mzi_loss_db=loss_db))
    (layer,) = cost.layers
    assert (layer.loss_db, layer.received_dbm) == pytest.approx((total, 10 - total))
    assert layer.reaches_detector == cost.reaches_detectors == reaches
    enough = ChipSpec(
        mzi_loss_db=loss_db, launch_power_mw=1.001 * 10 ** (cost.needed_launch_dbm / 10)
    )
    assert cost_of([shape], enough).layers[0].received_dbm == pytest.approx(-25, abs=0.01)


def branching_model(spec=None, devices=None):
    layers = [
        use("head", dense_shape(4, 2), after=("product",)),
        use("text", dense_shape(10, 4), uses=20, per_token=True),
        use("audio", dense_shape(6, 4)),
    ]
    return chip_cost(layers, [ProductUse("product", 3, 4, after=("text", "audio"))], spec, devices)


def test_depth_power_and_energy_worked_by_hand():
    cost = branching_model()
    assert (cost.stages, cost.stages_paper_rule, cost.oeo_conversions) == (15 + 7, 20, 4)
    text = {
        "lasers": 14 * 10 / 0.2,
        "dacs": 10 * 50 * 10 / 14,
        "modulators": 10 * (1.2 + 0.42),
        "routers": 0,
        "phase_shifters": 0,
        "detectors": 4 * 1.1,
        "tias": 4 * 3,
        "adcs": 4 * 14.8,
    }
    assert cost.layers[1].power_mw == pytest.approx(text)
    product = 16 * 50 + 12 * 50 * 10 / 14 + 16 * 1.62 + 8 * 4.1 + 4 * 14.8
    assert sum(cost.products[0].power_mw.values()) == pytest.approx(product)
    token_nj = sum(text.values()) * 1e-3 / 10e9 * 1e9
    assert cost.energy_per_token_nj == pytest.approx(token_nj)
    assert cost.energy_per_symbol_nj == pytest.approx(cost.total_power_w / 10)
    assert cost.energy_per_example_nj == pytest.approx(cost.energy_per_symbol_nj + 19 * token_nj)
    assert cost.macs_per_joule == pytest.approx((8 + 800 + 24) / cost.energy_per_example_nj * 1e9)


def test_the_spec_drives_the_cost():
    base = branching_model().power_mw
    found = branching_model(ChipSpec(launch_power_mw=1.0, dac_bits=6, bandwidth_ghz=5.0)).power_mw
    ratios = [found[kind] / base[kind] for kind in ("lasers", "dacs", "adcs")]
    assert ratios == pytest.approx([1 / 10, 1 / 8, 1 / 2])


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(DeviceFigures)])
def test_every_device_figure_counts_and_names_its_source(name):
    def report(devices):
        cost = chip_cost([use("a", train_shape((2, 2), (2, 2), 2))], (), PRESETS["harsh"], devices)
        return json.loads(json.dumps(dataclasses.asdict(cost), allow_nan=False))

    before = report(DeviceFigures())
    after = report(DeviceFigures(**{name: getattr(DeviceFigures, name) + 0.5}))
    assert before.pop("devices")[name]["source"] != "set by the user"
    assert after.pop("devices")[name]["source"] == "set by the user"
    assert after != before


def test_a_lone_factor_costs_nothing():
    assert chip_cost([], [ProductUse("product", 1, 8)]).total_power_w == 0


def test_faults_are_explained():
    shape = dense_shape(2, 2)
    for layers, message in [
        ([use("a", shape), use("a", shape)], "Two parts of the chip are named a"),
        ([use("text", shape), use("b", shape, after=("txt",))], "did you mean text"),
        ([use("a", shape, after=("b",)), use("b", shape, after=("a",))], "feed one another"),
        ([use("a", shape, uses=-1)], "a has -1 uses"),
        ([photonics.LayerUse("a", shape, 3, 2)], "maps 3 features to 2"),
    ]:
        with pytest.raises(UserError, match=message):
            chip_cost(layers)
    with pytest.raises(UserError, match="laser_efficiency is 20"):
        DeviceFigures(laser_efficiency=20)


def test_simulation_size_predicts_the_compiler_s_memory():
    shapes = {"layer": train_shape((4, 4, 4), (4, 4, 4), 4)}
    chip = photonics.sample_chip(jax.random.key(0), PRESETS["full"], shapes)
    realise = jax.jit(lambda phases, chip: photonics.realise_layers(phases, shapes, chip))
    used = realise.lower(programmed(shapes), chip).compile().memory_analysis().temp_size_in_bytes
    size = photonics.simulation_size(shapes, chip.spec)
    assert 1 / 3 < size.memory_bytes / used < 3
    assert photonics.simulation_size(shapes, PRESETS["typical"]).seconds < size.seconds / 4


def test_a_vast_layer_is_sized_without_building_it():
    size = photonics.simulation_size({"tensor": dense_shape(33**3, 64)}, PRESETS["typical"])
    assert size.memory_bytes > 2**36 and size.programming_seconds > 3600
