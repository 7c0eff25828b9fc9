"""From a table of raw files to a run, and from that run to predictions somewhere else."""

import csv
import shutil

import numpy as np
import pytest
import tiny
from data.media.samples import noise, record, save_tiny_vgg, voice
from PIL import Image

import fusion_jax
from fusion_jax.files import write_csv


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def make_example(folder, row):
    """The pitch and the brightness tell the label. Some rows have no picture."""
    high = row % 2
    samples = voice(110 + 100 * high + row, 0.3 + row / 100, 22_050)
    record(folder / f"{row}.flac", samples + 0.01 * noise(len(samples), row), 22_050)
    Image.new("RGB", (40, 30), (40 + 150 * high, row, 90)).save(folder / f"{row}.png")
    photo = f"{row}.png" if row % 7 else ""
    split = ("train", "train", "train", "valid", "test")[row % 5]
    return [f"{row:03}", f"{row}.flac", photo, ("low", "high")[high], split]


@pytest.mark.parametrize("audio", ["summary", "sequence"])
def test_a_moved_run_predicts_from_raw_files_what_it_scored(tmp_path, cache, audio):
    data, new, weights = tmp_path / "data", tmp_path / "new", tmp_path / "vgg.safetensors"
    rows = [make_example(data, row) for row in range(30)]
    write_csv(data / "clips.csv", ["id", "voice", "photo", "label", "split"], rows)
    save_tiny_vgg(weights)
    # Settings that change no width, so that only the numbers would show their loss.
    media = {"audio": audio, "trim_db": 15, "image_weights": str(weights)}
    config = tiny.config(data__media=media, encoder__kind="mlp")
    run = fusion_jax.train(config, tmp_path / "run", data=data / "clips.csv")
    accuracy, scored = run.evaluate()["accuracy"], read_csv(run.workdir / "test_predictions.csv")

    held_out = [row[:3] for row in rows if row[-1] == "test"]
    write_csv(new / "clips.csv", ["id", "voice", "photo"], held_out)
    for name in (name for row in held_out for name in row[1:] if name):
        shutil.copy(data / name, new)
    shutil.rmtree(data)
    shutil.rmtree(cache)
    moved, output = run.workdir.rename(tmp_path / "moved"), tmp_path / "out.csv"
    tiny.finish("predict", f"--workdir={moved}", f"--input={new}/clips.csv", f"--output={output}")

    predicted = read_csv(output)
    assert [row["id"] for row in predicted] == [row["id"] for row in scored]
    hits = [new["prediction"] == old["label"] for new, old in zip(predicted, scored, strict=True)]
    assert 100 * np.mean(hits) == pytest.approx(accuracy)
    found, expected = ([float(row["p_high"]) for row in table] for table in (predicted, scored))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_column_that_is_empty_throughout_is_absent_at_predict(tmp_path):
    rows = [make_example(tmp_path, row) for row in range(20)]
    header = ["id", "voice", "again", "label", "split"]
    write_csv(tmp_path / "clips.csv", header, [[*row[:2], row[1], *row[3:]] for row in rows])
    run = fusion_jax.train(tiny.config(), tmp_path / "run", data=tmp_path / "clips.csv")
    write_csv(tmp_path / "one.csv", ["voice", "again"], [["1.flac", ""]])
    write_csv(tmp_path / "two.csv", ["voice", "again"], [["1.flac", ""], ["2.flac", "2.flac"]])
    alone, mixed = (run.predict(tmp_path / name)["p_high"][0] for name in ("one.csv", "two.csv"))
    assert alone == pytest.approx(mixed, abs=1e-6)
