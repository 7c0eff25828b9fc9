"""The Transformer as a translator: its gates, tied embeddings, ensembles and n best."""

import csv
import dataclasses
import functools

import jax
import numpy as np
import pytest
import tiny
from scipy import special

import fusion_jax
from fusion_jax import UserError, cli, decoders, fusion
from fusion_jax.data.batching import Padded
from fusion_jax.decoders.decoding import Translator, search, teacher_forced
from fusion_jax.launching import settle
from fusion_jax.layers import Encoded
from fusion_jax.models.building import initialise
from fusion_jax.noise import Noise
from fusion_jax.substrates import weights
from fusion_jax.substrates.bound import BoundSubstrate
from fusion_jax.substrates.discovery import Probe
from fusion_jax.training.stages import plan_stage

LEXICON = {"dog": "chien", "cat": "chat", "runs": "court", "eats": "mange", "big": "grand"}
SMALL = {
    "data.corpus.joint_subwords": True,
    "encoder": {"width": 16, "embedding": 16, "latent": 4, "dropout": 0, "input_dropout": 0.02},
    "encoders": {"text": {"kind": "transformer"}, "video": {"kind": "mlp"}},
    "decoder": {"kind": "transformer", "width": 16, "inner_width": 16, "dropout": 0, "beam": 3},
    "decoder.settings.transformer": {"depth": 1, "heads": 2},
    "decoder.gated_attention": True,
    "decoder.tie_embeddings": True,
    "fusion": {"width": 4, "dropout": 0, "rank": 2},
    "train": {"epochs": 25, "batch_size": 32, "learning_rate": 0.02, "length_buckets": 1},
    "train.weight_decay": 0,
}


def corpus(rows=400):
    """Word for word, and then a colour that one frame of the video shows. Some rows have none."""
    rng = np.random.default_rng(0)
    words = [rng.choice(list(LEXICON), rng.integers(2, 5)) for _ in range(rows)]
    colour, has_video = rng.integers(3, size=rows), rng.random(rows) < 0.8
    video = np.ones((rows, 3, 3))
    video[np.arange(rows), rng.integers(3, size=rows), colour] = 2
    endings = np.where(has_video, np.array(["rouge", "vert", "bleu"])[colour], "gris")
    return {
        "text": np.array([" ".join(x) for x in words]),
        "video": np.where(has_video[:, None, None], video, np.nan),
        "label": np.array(
            [" ".join([*map(LEXICON.get, x), end]) for x, end in zip(words, endings, strict=True)]
        ),
        "split": np.resize(["train"] * 8 + ["valid", "test"], rows),
    }


DATA = corpus()
TEST = tiny.take(DATA, DATA["split"] == "test")


def train(folder, changes=(), data=DATA):
    return fusion_jax.train(
        "own_data:translation", folder, data=data, changes=SMALL | dict(changes)
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    changes = {"train.consistency": 0.5, "train.muon_learning_rate": 0.02}
    return train(tmp_path_factory.mktemp("transformer"), changes)


def test_it_learns_from_both_modalities_and_every_parameter_moves(run):
    assert np.mean(run.predict(TEST)["prediction"] == TEST["label"]) > 0.9
    assert run.history[-1]["train"]["consistency"] > 0
    first = tiny.flat(initialise(run.model, run.preprocessing.featurisers).variables.params)
    last = tiny.flat(run.variables.params)
    assert [name for name in first if np.abs(first[name] - last[name]).max() < 1e-4] == []
    assert [name for name in last if "embedding" in name] == ["electronic/encoder_text/embedding"]


def test_the_reported_opening_is_that_of_the_gate(run):
    assert run.evaluate(DATA) == run.results["test"]
    assert 0 < run.results["test"]["gate_video"] < 1
    fixed = fusion_jax.load_run(run.workdir)
    gate = fixed.variables.params["layers"]["decoder/block_0/gates/video_gate"]
    gate.update(matrix=0 * gate["matrix"], bias=0 * gate["bias"] + special.logit(0.25))
    assert fixed.evaluate(DATA)["gate_video"] == pytest.approx(0.25)
    assert "gate_video" not in run.evaluate(TEST | {"video": np.nan * TEST["video"]})


def test_a_row_has_the_same_translations_at_any_batch_size(run):
    together = fusion_jax.predict(run, TEST, n_best=3)
    alone = [fusion_jax.predict(run, tiny.take(TEST, [row]), n_best=3) for row in range(6)]
    assert [x for row in alone for x in row["prediction"]] == [*together["prediction"][:18]]
    scores = np.concatenate([row["score"] for row in alone])
    np.testing.assert_allclose(scores, together["score"][:18], atol=1e-5)


def test_the_n_best_are_written_in_order_with_the_best_first(run, tmp_path):
    np.savez(tmp_path / "new.npz", **TEST)
    flags = ["predict", f"--workdir={run.workdir}", f"--input={tmp_path}/new.npz", "--n_best=2"]
    cli.main([*flags, f"--output={tmp_path}/best.csv"])
    with (tmp_path / "best.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["rank"] for row in rows] == ["1", "2"] * len(TEST["text"])
    assert [row["prediction"] for row in rows[::2]] == [*run.predict(TEST)["prediction"]]
    assert (np.diff(np.reshape([float(row["score"]) for row in rows], (-1, 2))) < 0).all()
    with pytest.raises(UserError, match=r"end it in \.csv"):
        fusion_jax.predict(run, TEST, tmp_path / "best.txt", n_best=2)
    with pytest.raises(UserError, match="from 1 to 100"):
        fusion_jax.predict(run, TEST, n_best=0)


def test_an_ensemble_may_mix_decoders_and_modalities_but_not_vocabularies(run, tmp_path):
    changes = {"decoder.kind": "lstm", "data.modalities": ["text"], "train.epochs": 0}
    untrained = train(tmp_path / "lstm", changes | {"train.score_test": False})
    # Half of a sure model's probability outweighs a flat distribution.
    assert fusion_jax.evaluate([untrained, run], DATA)["bleu"] > 90
    task = dataclasses.replace(run.preprocessing.task, tokenised=True)
    other = dataclasses.replace(
        run, preprocessing=dataclasses.replace(run.preprocessing, task=task)
    )
    with pytest.raises(UserError, match="write different subwords"):
        fusion_jax.predict([run, other], TEST)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.corpus.joint_subwords": False}, "set data.corpus.joint_subwords=true"),
        ({"encoder.embedding": 8}, "set encoder.embedding=16"),
    ],
)
def test_embeddings_that_cannot_be_tied_are_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        train(tmp_path, changes)


@functools.cache
def prepared():
    config, data_cache = settle("own_data:translation", DATA, SMALL)
    return config, data_cache.prepared(config)


@pytest.mark.parametrize("method", [x for x in fusion.METHODS if x not in ("late", "self_mm")])
def test_every_fusion_reaches_the_decoder(method):
    config, data = prepared()
    layers = plan_stage(fusion_jax.override(config, {"fusion.method": method}), data, None).layers
    assert layers["decoder/conditioning"].uses == 1
    assert layers["decoder/block_0/gates/video_value"].uses > 1


def translator(kind, seed, text_lengths):
    """An untrained decoder of 9 words, over text, a vector and a fusion's steps."""
    rng = np.random.default_rng(seed)

    def encoded(steps, lengths):
        mask = np.arange(steps) < np.array(lengths)[:, None]
        return Encoded(rng.normal(size=(2, steps, 8)).astype("f"), mask)

    sequences = {"text": encoded(2, text_lengths), "image": encoded(1, [1, 0])}
    fused = rng.normal(size=(2, 5)).astype("f"), encoded(3, [0, 3])
    kinds = {"image": "vector", "text": "text"}
    source = decoders.Source.of(fused[0], sequences, sequences, fused[1], kinds, {"text": None})
    fields = {"kind": kind, "width": 8, "inner_width": 6, "beam": 3, "gated_attention": True}
    module, probe = decoders.DECODERS[kind](tiny.config(decoder=fields).decoder, 9), Probe()
    blank = Padded(np.zeros((2, 1), int), np.ones(2, int))
    variables = module.init(jax.random.key(seed), blank, source, probe, Noise())
    # With no end mark, the sentences cross several of the sizes in which the cache is read.
    own = variables["params"]
    if kind == "lstm":
        own["bias"] = np.where(np.arange(9) == 2, -20.0, 0.0)
    else:
        own["norm"]["bias"] = np.eye(8)[0] * 4
        own["embedding"] = own["embedding"].at[:, 0].set(np.where(np.arange(9) == 2, -10.0, 0.0))
    assert {"fusion_query", "image_gate"} < {name.rpartition("/")[2] for name in probe.layers}
    substrate = BoundSubstrate(probe.layers, weights.draw(probe.layers, seed))
    return Translator(module.bind(variables), source, substrate, 18)


def test_a_search_scores_its_sentences_as_teacher_forcing_does_with_the_mean_probability():
    @jax.jit
    def compute():
        members = [translator("transformer", 0, [2, 1]), translator("lstm", 1, [2, 0])]
        found = search(members)
        targets = [Padded(found.all_tokens[:, k], np.full(2, 18)) for k in range(3)]
        each = [[teacher_forced(x[0], y, *x[1:3], Noise()) for y in targets] for x in members]
        return found, each

    (tokens, scores), logits = jax.device_get(compute())
    # Padding and the unknown word are never written. The LSTM has no text in the second row.
    probabilities = special.softmax(np.array(logits)[..., 2:], axis=-1).swapaxes(1, 2)
    mean = np.stack([probabilities[:, 0].mean(axis=0), probabilities[0, 1]])
    expected = np.log(np.take_along_axis(mean, tokens[..., None] - 2, axis=-1)).mean(axis=(2, 3))
    np.testing.assert_allclose(scores, expected, atol=1e-4)
    assert len({tuple(x) for x in tokens[0]}) == 3 and (tokens > 2).all()
