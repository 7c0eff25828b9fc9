"""Runs with pretrained encoders: frozen, with adapters, and fine-tuned."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import soundfile
import tiny
from pretrained import checkpoints

import fusion_jax
from fusion_jax import UserError, pretrained
from fusion_jax.config import MediaConfig
from fusion_jax.data import frozen_states
from fusion_jax.data.dataset import Column, Dataset
from fusion_jax.encoders import base
from fusion_jax.encoders.pretrained import DEFAULT_MODELS, _default_model
from fusion_jax.files import CACHE_VARIABLE
from fusion_jax.hardware.off_chip import electronic_parts
from fusion_jax.launching import settle
from fusion_jax.layers import Encoded
from fusion_jax.noise import Noise
from fusion_jax.pretrained import network as networks
from fusion_jax.pretrained.backbone import Backbone
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.training.prepared import DataCache
from fusion_jax.training.stages import plan_stage


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))


@pytest.fixture
def encoded(monkeypatch):
    """The keys of all the windows that go through frozen layers."""
    keys, run_layers = [], networks.run_layers

    def counting(*arguments):
        for key, states in run_layers(*arguments):
            keys.append(key)
            yield key, states

    monkeypatch.setattr(networks, "run_layers", counting)
    return keys


def texts():
    data, rng = tiny.vectors(), np.random.default_rng(0)
    words = [[*rng.choice(["so", "very", "!"], rng.integers(6)), x] for x in data.pop("label")]
    data |= {"text": np.array([" ".join(x) for x in words]), "label": [x[-1] for x in words]}
    data["text"][7] = ""
    return {name: np.asarray(x) for name, x in data.items() if name != "voice"}


def config_for(tmp_path, **settings):
    source = checkpoints.write(tmp_path / "bert", "bert")
    own = {f"encoders__text__{name}": x for name, x in ({"pretrained": source} | settings).items()}
    return tiny.config(data__allow=["label_copies"], train__length_buckets=1, **own)


def dataset_of(sentences):
    return Dataset("data", np.arange(len(sentences)), {"text": Column("text", sentences)})


def states_of(sentences, backbone):
    return frozen_states.frozen_states(
        dataset_of(sentences), "text", backbone, MediaConfig(), False
    )


def test_a_frozen_run_learns_moves_and_refuses_other_weights(tmp_path, encoded):
    config = config_for(tmp_path, layers=[1, 2], layer_mix="learned")
    data = texts()
    run = fusion_jax.train(config, tmp_path / "run", data=data, changes={"train.epochs": 20})
    assert run.results["test"]["accuracy"] > 90 and "backbones" not in run.variables.params
    assert len(encoded) == len(set(data["text"]) - {""})
    assert np.ptp(run.variables.params["electronic"]["encoder_text"]["layer_logits"]) > 0
    (part,) = (x for x in electronic_parts(run.trained) if x.name == "text/backbone")
    assert part.parameters == (11 + 42) * 8 + 2 * (4 * 8 * 8 + 2 * 8 * 12)
    expected = tiny.probabilities(run.predict(data))
    shutil.rmtree(tmp_path / "cache")
    moved = run.workdir.rename(tmp_path / "moved")
    alone = fusion_jax.predict(moved, tiny.take(data, [5]))
    np.testing.assert_allclose(tiny.probabilities(alone)[0], expected[5], atol=1e-4)
    checkpoints.write(tmp_path / "bert", "bert", scale=0.9)
    with pytest.raises(UserError, match=r"is not the .*bert that the run was trained with"):
        fusion_jax.predict(moved, tiny.take(data, [5]))


@pytest.mark.parametrize("tune", ["lora", "full"])
def test_only_the_top_layers_train_and_the_run_holds_only_those(tmp_path, tune):
    config = config_for(tmp_path, tune=tune, layers=[2], tuned_layers=1, lora_rank=2)
    changes = {"train.select": "last", "train.backbone_learning_rate": 1e-3}
    run = fusion_jax.train(config, tmp_path / "run", data=texts(), changes=changes)
    tuned = tiny.flat(run.variables.params["backbones"]["text"])
    first = tiny.flat(run.model.inputs[0].backbone.first_params(config.seed))
    assert {name.split("/")[0] for name in tuned} == {"layer_02"}
    assert all(("lora" in name) == (tune == "lora") for name in tuned)
    assert all(np.abs(tuned[name] - first[name]).max() > 0 for name in first)
    assert run.evaluate(texts(), "test")["confusion"] == run.results["test"]["confusion"]


@pytest.mark.parametrize(
    ("layout", "output", "rank"),
    [("mpnet", "steps", 0), ("whisper", "vector", 2), ("dinov2", "frames", 2)],
)
def test_tuned_layers_start_as_the_frozen_ones_over_any_windows(tmp_path, layout, output, rank):
    network = pretrained.load(checkpoints.write(tmp_path, layout))
    inputs = {
        "mpnet": ["so very sad " * 20],
        "whisper": [checkpoints.sound(25_000)],
        "dinov2": [checkpoints.picture(), checkpoints.picture(30, 30)],
    }[layout]
    lower, wanted = np.split(np.concatenate(network.encode(inputs, [1, 3])), 2, axis=-1)
    backbone = Backbone(network, (3,), 1, output, rank)
    x = Encoded(np.pad(lower, ((0, 3), (0, 0)))[None], np.arange(len(lower) + 3)[None] < len(lower))
    weights = backbone.first_params(0), backbone.frozen_params()
    found = jax.jit(lambda: backbone.apply(*weights, x, BoundSubstrate({}, {}), Noise()))()
    groups = {"steps": len(wanted), "vector": 1, "frames": 2}[output]
    wanted = jax.nn.standardize(wanted.reshape(groups, -1, checkpoints.WIDTH).mean(axis=1))
    np.testing.assert_allclose(found.steps[found.mask], wanted, atol=1e-4)


def test_recordings_and_pictures_feed_a_model_of_sequences(tmp_path):
    rows = ["voice,photo,label"]
    for row in range(24):
        soundfile.write(
            tmp_path / f"{row}.wav", checkpoints.sound(3000 + 50 * row) * (row != 3), 16_000
        )
        checkpoints.picture(12 + row).save(tmp_path / f"{row}.png")
        rows.append(f"{row}.wav,{f'{row}.png' * (row != 4)},{'ab'[row % 2]}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    config = tiny.config(
        encoder__pretrained=checkpoints.write(tmp_path / "whisper", "whisper"),
        encoders__photo__pretrained=checkpoints.write(tmp_path / "vit", "vit"),
        encoders__photo__keep_steps=True,
        data__path=tmp_path / "table.csv",
    )
    inputs = DataCache().prepared(config).examples.inputs
    assert inputs["voice"].lengths.tolist() == [row != 3 for row in range(24)]
    assert inputs["photo"].lengths.tolist() == [10 * (row != 4) for row in range(24)]
    plain = DataCache().prepared(
        fusion_jax.config.override(config, {"encoders.voice.pretrained": None})
    )
    assert [bool(x.pretrained) for x in plain.preprocessing.inputs] == [True, False]


def test_an_interrupted_encoding_resumes_and_large_states_stay_on_disk(
    tmp_path, encoded, monkeypatch
):
    network = pretrained.load(checkpoints.write(tmp_path / "bert", "bert"))
    sentences, backbone = (
        ["sad " * count for count in range(60)],
        Backbone(network, (2,), 2, "steps"),
    )
    states_of(sentences[:30], backbone)
    encoded.clear()
    monkeypatch.setattr(frozen_states, "MEMORY_BYTES", 2000)
    column, steps = states_of(sentences, backbone)
    assert len({digest for digest, *_ in encoded}) == 30
    assert steps[[0, 1, 59]].tolist() == [0, 3, 63]
    np.testing.assert_allclose(column.rows[59], *network.encode(sentences[59:], [2]), atol=1e-5)
    means = states_of(sentences, dataclasses.replace(backbone, output="vector")).column.rows
    np.testing.assert_allclose(means[59], column.rows[59].mean(axis=0), atol=1e-5)
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(UserError, match=CACHE_VARIABLE):
        column.rows[59]


def test_a_transcript_in_capitals_is_read_as_one_in_lower_case(tmp_path):
    data = texts()
    batches = [
        DataCache(x).prepared(config_for(tmp_path)).examples.inputs["text"].take(np.arange(9), 0)
        for x in (data, data | {"text": np.char.upper(data["text"])})
    ]
    np.testing.assert_array_equal(*batches)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"encoders.text.layers": [4]}, "has 3 layers"),
        ({"encoders.text.layers": [1, 3], "encoders.text.tuned_layers": 1}, "from 2 up"),
        ({"encoders.face.pretrained": "some/model"}, "face holds vectors"),
        ({"encoders.face.tune": "lora"}, "face has none"),
        ({"stages.first": {"encoders.text.tune": "frozen"}}, "all stages share"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, changes, words):
    with pytest.raises(UserError, match=words):
        config = config_for(tmp_path, tune="full")
        fusion_jax.train(config, tmp_path / "run", data=texts(), changes=changes)


def test_a_model_of_another_medium_is_refused(tmp_path):
    config = config_for(tmp_path, pretrained=checkpoints.write(tmp_path / "vit", "vit"))
    with pytest.raises(UserError, match=r"text holds text, but .* is a model of image"):
        DataCache(texts()).prepared(config)


@pytest.mark.parametrize(
    ("sentence", "key"),
    [
        ("I REALLY LIKED THE ENDING OF THAT FILM", "english"),
        ("Ich fand das Ende des Films wirklich gut", "text"),
        ("Het einde van de film is echt heel goed gemaakt, vind ik", "text"),
        ("我很喜欢这部电影的结局", "text"),
    ],
)
def test_auto_picks_a_multilingual_model_unless_the_text_is_english(sentence, key):
    assert _default_model(Column("text", [sentence])) == DEFAULT_MODELS[key]


def test_layers_are_mixed_by_the_softmax_of_their_logits():
    mixed = base.mix_layers(np.array([[1.0, 2, 5, 10]]), np.log([3.0, 1]))
    np.testing.assert_allclose(mixed, [[2, 4]], rtol=1e-6)


def test_recordings_are_translated_into_single_words_through_a_frozen_encoder(tmp_path):
    rng, pitches = np.random.default_rng(0), {"grave": 200, "moyen": 900, "aigu": 3000}
    words, clips = [*pitches] * 12, [str(tmp_path / f"{k}.wav") for k in range(36)]
    for word, clip in zip(words, clips, strict=True):
        tone = np.sin(2 * np.pi * pitches[word] * np.arange(1600) / 16_000)
        soundfile.write(clip, 0.3 * tone + rng.normal(0, 0.003, 1600), 16_000)
    changes = {
        "encoder.pretrained": checkpoints.write(tmp_path / "whisper", "whisper"),
        "encoder.kind": "mlp",
        "decoder": {"width": 8, "inner_width": 8, "dropout": 0.0, "beam": 2},
        "train": {"epochs": 30, "batch_size": 8, "learning_rate": 0.03, "length_buckets": 1},
    }
    data = {"voice": clips, "label": words}
    run = fusion_jax.train("own_data:translation", tmp_path / "run", data=data, changes=changes)
    # BLEU is 0 for perfect single words, and would select the untrained model.
    assert (run.results["test"]["bleu"], run.results["test"]["bleu1"]) == (0, pytest.approx(100))
    assert [*run.predict({"voice": clips[:3]})["prediction"]] == words[:3]
    task, answers = run.preprocessing.task, np.array(["grave", "aigu", "aigu", "aigu"])
    score = task.scorer(answers, np.array(words[:4]), task.main_metrics[0])
    assert score(np.array([True, True, False, False])) == pytest.approx(50)


def test_the_decoder_attends_to_pretrained_text_even_after_another_sequence(tmp_path):
    sentences = [f"so {'very ' * k}!" for k in range(20)]
    frames = np.random.default_rng(0).normal(size=(20, 3, 2))
    data = {"frames": frames, "text": sentences, "label": [x.upper() for x in sentences]}
    changes = {
        "encoders.text.pretrained": checkpoints.write(tmp_path / "bert", "bert"),
        "data.modalities": ["frames", "text"],
    }
    config, data_cache = settle("own_data:translation", data, changes)
    layers = plan_stage(config, data_cache.prepared(config), None).layers
    assert [name for name in layers if name.endswith("/memory")] == ["text/memory"]
