"""The shipped translation experiments, shrunk, on generated files in the real layouts."""

import dataclasses
import runpy

import corpus_files
import numpy as np
import pytest
import tiny
from data.media.samples import save_tiny_vgg
from PIL import Image

import fusion_jax
from fusion_jax import UserError
from fusion_jax.data.arrays import from_arrays
from fusion_jax.launching import settle
from fusion_jax.training.stages import plan_stage

HOW2 = runpy.run_path(str(tiny.ROOT / "experiments" / "how2.py"))["VARIANTS"]
SMALL = {
    "encoder.width": 4,
    "encoder.embedding": 4,
    "encoder.latent": 4,
    "decoder.width": 4,
    "decoder.inner_width": 4,
    "decoder.beam": 2,
    "fusion.width": 4,
    "train.epochs": 2,
    "train.batch_size": 2,
    "train.length_buckets": 1,
    "train.select": "last",
}


def test_how2_has_every_row_of_the_papers_table():
    configs = [fusion_jax.load_config(f"how2:{name}") for name in HOW2 if "transformer" not in name]
    rows = {(x.fusion.method, len(x.data.modalities), x.decoder.attention) for x in configs}
    fused = {(m, n, a) for m in ("transfusion", "adversarial") for n in (2, 3) for a in (0, 1)}
    assert len(configs) == 12
    assert rows == fused | {("concat", 1, False), ("concat", 1, True)}


@pytest.mark.parametrize("variant", ["speech", "transformer_adversarial_svt"])
def test_how2_trains_from_its_own_layout(tmp_path, variant):
    corpus_files.write_how2(tmp_path / "how2")
    run = fusion_jax.train(
        f"how2:{variant}",
        tmp_path / "run",
        data=tmp_path / "how2",
        changes=SMALL | {"train.epochs": 12, "train.learning_rate": 0.02},
    )
    assert run.history[-1]["train"]["task"] < run.history[1]["train"]["task"]
    (tmp_path / "how2").rename(tmp_path / "moved")
    assert run.evaluate(tmp_path / "moved", "test") == run.results["test"]


@pytest.mark.parametrize(
    "variant", ["transformer_text", "transformer_speech", "transformer_concat_st"]
)
def test_the_transformer_variants_of_how2_fit_their_modalities(tmp_path, variant):
    corpus_files.write_how2(tmp_path)
    config, data_cache = settle(f"how2:{variant}", tmp_path, {})
    layers = plan_stage(config, data_cache.prepared(config), None).layers
    assert layers["decoder/block_3/source_query"].uses > 1
    assert ("decoder/block_3/gates/speech_gate" in layers) == variant.endswith("_st")


def test_an_image_variant_without_images_says_how_to_get_them(tmp_path):
    corpus_files.write_multi30k(tmp_path / "data")
    with pytest.raises(UserError, match=r"data\.corpus\.images"):
        fusion_jax.train("multi30k:transfusion", tmp_path / "run", data=tmp_path / "data")


def test_vgg_is_fine_tuned_end_to_end_and_travels_with_the_run(tmp_path):
    root, rng = corpus_files.write_multi30k(tmp_path / "data"), np.random.default_rng(0)
    (root / "images").mkdir()
    for name in ("train1", "train2", "val1"):
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(
            root / f"images/{name}.jpg"
        )
    save_tiny_vgg(tmp_path / "vgg.safetensors")
    changes = {
        "data.media.image_weights": tmp_path / "vgg.safetensors",
        "data.media.image_layer": "fc6",
        "data.media.tune_images": True,
        "train.backbone_learning_rate": 1e-3,
    }
    run = fusion_jax.train("multi30k:concat", tmp_path / "run", data=root, changes=SMALL | changes)
    first = tiny.flat(run.model.inputs[1].backbone.first_params(0))
    tuned = tiny.flat(run.variables.params["backbones"]["image"])
    assert first.keys() == tuned.keys()
    assert all(0 < np.abs(tuned[name] - first[name]).max() < 0.01 for name in first)
    (tmp_path / "vgg.safetensors").unlink()
    (tmp_path / "new.csv").write_text("text,image\nEn train.,data/images/val1.jpg\nEn val.,\n")
    assert len(fusion_jax.predict(run.workdir, tmp_path / "new.csv")["prediction"]) == 2


def test_eval_scores_a_later_test_set_by_name(tmp_path):
    root = corpus_files.write_multi30k(tmp_path / "data")
    changes = SMALL | {"train.epochs": 0}
    run = fusion_jax.train("multi30k:text", tmp_path / "run", data=root, changes=changes)
    files = [root / f"data/task1/tok/test_2017_mscoco.lc.norm.tok.{x}" for x in ("en", "fr")]
    text, label = (path.read_text().splitlines() for path in files)
    expected = run.evaluate(
        dataclasses.replace(from_arrays({"text": text, "label": label}), is_tokenised=True)
    )
    assert run.evaluate(split="test_2017_mscoco") == expected != run.results["test"]
    assert run.evaluate(root.rename(tmp_path / "moved"), "test_2017_mscoco") == expected
    with pytest.raises(UserError, match="did you mean test_2017_flickr"):
        run.evaluate(split="test_2017_flikr")
