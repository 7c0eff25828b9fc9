"""Data sets that TFDS itself prepared, in ArrayRecord files and in TFRecord files."""

import json
import struct
import sys

import numpy as np
import pytest
from data.samples import read

from fusion_jax import UserError

tfds = pytest.importorskip("tensorflow_datasets")
records = pytest.importorskip("array_record.python.array_record_module")

NAMES = ["sad", "glad"]


def example(number, labelled=True):
    return {
        "id": f"{number:03}",
        "sentence": f"é {number}",
        "face": np.float32([number, 1]),
        "voice": np.full((1 + number % 3, 2), number + 1, np.float32),
        "pitch": np.full(1 + number % 2, 5, np.float32),
        "mood": number % 2 if labelled else -1,
    }


class Talks(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        tensor = tfds.features.Tensor
        features = {
            "id": tfds.features.Text(),
            "sentence": tfds.features.Text(),
            "face": tensor(shape=(2,), dtype=np.float32),
            "voice": tensor(shape=(None, 2), dtype=np.float32, encoding="bytes"),
            "pitch": tfds.features.Sequence(np.float32),
            "mood": tfds.features.ClassLabel(names=NAMES),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("sentence", "mood"),
            disable_shuffling=True,
        )

    def _split_generators(self, _):
        spans = {"train": range(4), "validation": range(4, 6), "test": [6], "extra": [7]}
        return {name: self._generate_examples(x, name != "test") for name, x in spans.items()}

    def _generate_examples(self, numbers, labelled):
        return ((number, example(number, labelled)) for number in numbers)


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    # Otherwise TFDS may ask its public bucket whether it has the data set.
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    Talks(data_dir=tmp_path, file_format="array_record").download_and_prepare()
    return tmp_path / "talks" / "1.0.0"


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def as_tfrecords(folder):
    for shard in folder.glob("*.array_record-*"):
        framed = (
            struct.pack("<Q4x", len(record)) + record + bytes(4)
            for record in records.ArrayRecordReader(str(shard)).read_all()
        )
        (folder / shard.name.replace("array_record", "tfrecord")).write_bytes(b"".join(framed))
        shard.unlink()
    edit_json(folder / "dataset_info.json", lambda info: info | {"fileFormat": "tfrecord"})


def test_both_file_formats_give_the_examples(prepared, caplog):
    arrays = {name: [example(at)[name] for at in range(6)] for name in example(0)}
    arrays["label"] = [NAMES[mood] for mood in arrays.pop("mood")]
    arrays["pitch"] = [row[:, None] for row in arrays["pitch"]]
    expected = read(arrays | {"split": ["train"] * 4 + ["valid"] * 2}).fingerprint()
    dataset = read(prepared.parent)
    assert dataset.fingerprint() == expected
    assert "split extra" in dataset.unused and "split test has no labels" in caplog.text
    as_tfrecords(prepared)
    assert read(prepared).fingerprint() == expected
    assert "tensorflow" not in sys.modules


def test_a_cut_shard_is_refused(prepared):
    as_tfrecords(prepared)
    next(prepared.glob("*train.tfrecord*")).write_bytes(b"")
    with pytest.raises(UserError, match="train has 0 of 4 examples"):
        read(prepared)


def test_a_feature_class_from_another_module_is_not_imported(prepared):
    edit_json(prepared / "features.json", lambda x: x | {"pythonClassName": "colorsys_x.Feature"})
    with pytest.raises(UserError, match=r"names the class colorsys_x\.Feature"):
        read(prepared)


def test_without_tfds_the_extra_is_named(prepared, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    with pytest.raises(UserError, match=r"pip install 'fusion_jax\[tfds\]'"):
        read(prepared)


def test_an_image_must_be_ignored_by_name(prepared):
    photo = tfds.features.FeaturesDict({"face": tfds.features.Image()}).to_json()

    def with_photo(features):
        features["featuresDict"]["features"] |= photo["content"]["features"]
        return features

    edit_json(prepared / "features.json", with_photo)
    with pytest.raises(UserError, match=r"face is Image.*data\.kinds\.face=ignore"):
        read(prepared)
