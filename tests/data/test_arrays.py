"""The convention for named arrays, in memory and in .npz files."""

import numpy as np
import pytest
from data.samples import read, write

from fusion_jax import UserError

ONES = np.ones((2, 3))


def test_shapes_and_types_give_the_kinds():
    arrays = {" Voice": ONES, "age": [1, 2], "face": np.ones((2, 5, 4)), "text": [b"hi", None]}
    columns = read(arrays).modalities
    assert {name: (x.kind, x.width) for name, x in columns.items()} == {
        "voice": ("vector", 3),
        "age": ("vector", 1),
        "face": ("sequence", 4),
        "text": ("text", 0),
    }
    assert list(columns["text"].rows) == ["hi", ""]


def test_kinds_override_shapes():
    arrays = {"wave": ONES, "grid": np.ones((2, 5, 4)), "code": [7.0, 8.5], "rate": 16000}
    kinds = {"wave": "sequence", "grid": "vector", "code": "text", "rate": "ignore"}
    columns = read(arrays, kinds=kinds).modalities
    assert columns["wave"].rows[0].shape == (3, 1) and columns["grid"].width == 20
    assert list(columns["code"].rows) == ["7", "8.5"]


def test_padding_at_either_end_is_cut_unless_lengths_are_given():
    steps = np.array([[0, 1, 0, 2, np.nan], [0, 0, 0, 0, 0]])[..., None]
    assert [x[:, 0].tolist() for x in read({"x": steps}).modalities["x"].rows] == [[1, 0, 2], []]
    given = read({"x": steps, "x_length": [2, 3]}).modalities
    assert list(given) == ["x"]
    assert [x[:, 0].tolist() for x in given["x"].rows] == [[0, 1], [0, 0, 0]]


def test_none_and_masks_stand_for_what_is_missing():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 1], [0, 0]])
    columns = read({"a": [None, [1, 2]], "b": [np.ones((3, 2)), None], "c": masked}).modalities
    np.testing.assert_array_equal(columns["a"].rows, [[np.nan, np.nan], [1, 2]])
    assert [row.shape for row in columns["b"].rows] == [(3, 2), (0, 2)]
    np.testing.assert_array_equal(columns["c"].rows, [[1, np.nan], [3, 4]])


def test_the_fingerprint_follows_the_content():
    arrays = {"x": ONES, "text": ["a", "b"], "label": [0, 1], "group": [1, 2]}
    changes = {"x": ONES * 2, "text": ["a", "c"], "label": [1, 0], "group": [1, 1]}
    prints = {read(arrays | {name: x}).fingerprint() for name, x in changes.items()}
    assert len(prints | {read(arrays).fingerprint()}) == 5
    assert read(arrays | {"group": [1.0, 2.0]}).fingerprint() == read(arrays).fingerprint()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": ONES, "label": [0]}, "label has 1, x has 2"),
        ({"x": ONES[:0]}, "no rows"),
        ({"x": [], "label": []}, "no rows"),
        ({"x": ONES, "rate": 5}, "rate is not one value for each row"),
        ({"x": ONES, "X": ONES}, "two columns named x"),
        ({"x": np.ones((2, 2, 2, 2))}, "reshape it"),
        ({"x": ONES * 1j}, "complex"),
        ({"x": [[1, 2], [1, 2], [1]]}, "unusual shape in row 2"),
        ({"x": [np.ones((2, 3)), np.ones((4, 3)), np.ones((2, 2))]}, "unusual shape in row 2"),
        ({"x": np.ones((2, 3, 1)), "x_length": [4, 0.5]}, r"row 0 \(4\), row 1 \(0.5\)"),
        ({"x": ONES, "id": ONES}, "id must hold one value a row"),
        ({"x": [{"a": 1}]}, "holds a dict"),
        ({"text": [b"\xff"]}, "UTF-8"),
        ([1, 2], "give a path, a dict of arrays or a data frame"),
    ],
)
def test_bad_arrays_are_refused(arrays, message):
    with pytest.raises(UserError, match=message):
        read(arrays)


def test_bad_files_are_refused(tmp_path):
    np.savez(tmp_path / "objects.npz", text=np.array(["a", None]))
    np.savez(tmp_path / "whole.npz", x=np.arange(1000.0))
    whole = (tmp_path / "whole.npz").read_bytes()
    files = {
        tmp_path / "objects.npz": "holds Python objects",
        write(tmp_path, whole[:500], "cut.npz"): r"not an \.npz file",
        write(tmp_path, whole[:500] + b"oops" + whole[504:], "flipped.npz"): "damaged",
        write(tmp_path, "", "sheet.xlsx"): r"save it as \.csv",
        tmp_path / "gone.npz": "There is no file",
    }
    for path, message in files.items():
        with pytest.raises(UserError, match=message):
            read(path)
