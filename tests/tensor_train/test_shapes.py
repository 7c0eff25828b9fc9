import numpy as np
import pytest

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import TTShape


def test_sizes_weights_and_meshes():
    shape = TTShape((4, 4, 4, 5), (4, 2, 2, 4), (1, 2, 3, 2, 1))
    assert (shape.out_size, shape.in_size) == (64, 320)
    assert shape.weights == 32 + 48 + 48 + 40
    assert shape.mesh_sizes == (8, 12, 8, 8)
    assert TTShape.of([np.zeros(core) for core in shape.core_shapes]) == shape


def test_lists_become_hashable_tuples():
    assert {TTShape([2, 3], np.array([4, 5]), [1, 2, 1])} == {TTShape((2, 3), (4, 5), (1, 2, 1))}


def test_trimming_follows_narrow_bonds_in_both_directions():
    assert TTShape((2,) * 5, (1,) * 5, (1, 9, 1, 9, 9, 1)).trimmed().ranks == (1, 2, 1, 2, 2, 1)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (((2, 2), (2,), (1, 2, 1)), "equally long"),
        (((2, 2), (2, 2), (1, 1)), "3 entries"),
        (((2, 2), (2, 2), (2, 2, 1)), "start and end with 1"),
        (((2, 0), (2, 2), (1, 2, 1)), "in_modes must be"),
        (((2, 2), (2, 2.5), (1, 2, 1)), "out_modes must be"),
        (((2, 2), (2, 2), 2), "ranks must be"),
        (((), (), (1,)), "in_modes must be"),
    ],
)
def test_bad_shapes_are_refused(fields, words):
    with pytest.raises(UserError, match=words):
        TTShape(*fields)


@pytest.mark.parametrize("shapes", [[], [(2, 2)], [(1, 2, 2, 3), (2, 2, 2, 1)]])
def test_arrays_that_are_no_chain_are_refused(shapes):
    with pytest.raises(UserError, match="TT core"):
        TTShape.of([np.zeros(shape) for shape in shapes])
