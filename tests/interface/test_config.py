import dataclasses
import json
import runpy

import pytest
import tiny

from fusion_jax import UserError, load_config, override
from fusion_jax.config import Config, as_dict, differences, from_dict, list_experiments


def variants():
    for name in list_experiments():
        own = runpy.run_path(str(tiny.ROOT / "experiments" / f"{name}.py")).get("VARIANTS", {})
        yield from (name, *(f"{name}:{variant}" for variant in own))


@pytest.mark.parametrize("name", list(variants()))
def test_every_experiment_survives_json(name):
    config = load_config(name)
    assert config.name == name
    assert from_dict(json.loads(json.dumps(as_dict(config)))) == config


def test_text_from_a_command_line_takes_each_fields_type():
    changes = {
        "seed": "3",
        "data.fold": "2",
        "data.modalities": "('text', \"face\")",
        "task.hidden": "8, 4",
        "fusion.direct": "true",
        "substrate.rank": "None",
        "encoders.text.width": "12",
        "substrate.layers.text/latent.ranks": "[1,2,1]",
        "stages.first.train.learning_rate": "1e-2",
        "train.chip_errors": '{"phase_bits": 6}',
    }
    config = override(Config(), changes)
    assert (config.seed, config.data.fold, config.fusion.direct) == (3, "2", True)
    assert (config.data.modalities, config.task.hidden) == (("text", "face"), (8, 4))
    assert config.encoders == {"text": {"width": 12}}
    assert config.substrate.layers["text/latent"].ranks == (1, 2, 1)
    assert config.stages == {"first": {"train.learning_rate": 0.01}}
    assert config.train.chip_errors == {"phase_bits": 6}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.seed = 4


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("train.epoch", 3, "no field train.epoch: did you mean train.epochs"),
        ("epochs", 3, "did you mean train.epochs"),
        ("trian.epochs", 3, "did you mean train"),
        ("seed.value", 3, "no field seed.value"),
        ("encoders.text.widht", 3, "did you mean encoders.text.width"),
        ("train.epochs", "many", "train.epochs is 'many', but it should be a valid integer"),
        ("train.learning_rate", "nan", "finite"),
        ("encoder.dropout", 1, "less than 1"),
        ("substrate.kind", "optical", "'dense', 'tensor_train' or 'photonic'"),
        ("stages.first.train.epoch", 1, "In stages.first: The config has no field train.epoch"),
        ("stages.first.data.fold", 1, "all stages share"),
        ("stages", {"../up": {}}, "name a stage in lower-case"),
    ],
)
def test_a_bad_field_is_named_with_its_mend(name, value, message):
    with pytest.raises(UserError, match=message):
        override(Config(), {name: value})


def test_differences_include_the_order_of_stages_and_layer_patterns():
    assert differences(Config(), Config(seed=2)) == {"seed": (0, 2)}
    for field, part in (("stages", {"seed": 1}), ("substrate.layers", {"rank": 1})):
        first, second = (override(Config(), {field: dict.fromkeys(x, part)}) for x in ("ab", "ba"))
        assert list(differences(first, second)) == [field]


def test_a_users_file_with_variants(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "from fusion_jax import Config\nCONFIG = Config()\nVARIANTS = {'b': {'seed': 2}}"
    )
    assert load_config(f"{path}:b").seed == 2
    with pytest.raises(UserError, match="no variant 'c': choose from b"):
        load_config(f"{path}:c")
    path.write_text("from fusion_jax import Config\nCONFIG = Config(sead=1)")
    with pytest.raises(UserError, match=r"mine.py, line 2: .*sead"):
        load_config(path)
