"""A row is known again by what it holds, wherever it stands."""

import numpy as np
from corpus_files import data_config, write_lines
from data.samples import read, write_tone

from fusion_jax.data.corpora import read_parallel


def digests(dataset):
    return dataset.row_digests(np.arange(len(dataset)), dataset.modalities).tolist()


def test_rows_of_files_are_known_by_the_files(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSION_JAX_CACHE", str(tmp_path / "cache"))
    for name, hertz in (("a", 200), ("b", 300), ("copy", 200)):
        write_tone(tmp_path / f"{name}.wav", hertz)
    first, second = (
        digests(
            read({"voice": [tmp_path / f"{x}.wav" for x in names], "label": ["x"] * len(names)})
        )
        for names in (["a"], ["b", "copy"])
    )
    assert second[0] != first[0] == second[1]


def test_a_row_added_above_changes_no_other(tmp_path):
    def table(lines):
        return read({"text": lines, "label": lines})

    def corpus(lines):
        for language in ("en", "fr"):
            write_lines(tmp_path / f"train.{language}", lines)
        return read_parallel(data_config(tmp_path))

    for make in (table, corpus):
        assert digests(make(["new", "one", "two"]))[1:] == digests(make(["one", "two"]))


def test_every_entry_and_a_given_id_tell_rows_apart():
    assert len(set(digests(read({"x": np.eye(20), "label": ["a"] * 20})))) == 20
    assert len(set(digests(read({"x": [1, 1], "id": ["p", "q"], "label": ["a", "a"]})))) == 2
