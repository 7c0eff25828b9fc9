import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusion_jax.errors import UserError
from fusion_jax.tensor_train import TTShape, choose_shape

sizes = st.integers(1, 400) | st.integers(1, 10**6)
ranks = st.integers(1, 16)
meshes = st.none() | st.integers(2, 32)


@settings(max_examples=300)
@given(sizes, sizes, ranks, meshes)
def test_any_layer_is_covered_within_every_bound(inputs, outputs, rank, mesh):
    shape = choose_shape(inputs, outputs, rank, max_mesh=mesh)
    assert shape.in_size >= inputs and shape.out_size >= outputs
    assert max(shape.ranks) <= rank and shape == shape.trimmed()
    assert mesh is None or max(shape.mesh_sizes) <= mesh
    if mesh is None or max(inputs, outputs) <= mesh:
        assert shape.weights <= inputs * outputs


@settings(max_examples=200)
@given(sizes, st.integers(1, 300), st.integers(1, 8), ranks, st.none() | st.integers(8, 32))
def test_the_first_core_indexes_the_output_blocks(inputs, block, blocks, rank, mesh):
    shape = choose_shape(inputs, blocks * block, rank, max_mesh=mesh, leading_output=blocks)
    assert shape.in_size >= inputs
    assert mesh is None or max(shape.mesh_sizes) <= mesh
    if shape.out_modes != (blocks * block,):
        assert shape.out_modes[0] == blocks and math.prod(shape.out_modes[1:]) >= block


def test_padding_is_small_and_chains_are_short():
    for size in range(9, 2000):
        shape = choose_shape(size, size, 2)
        assert shape.in_size <= 1.2 * size and max(shape.in_modes) <= 10
        assert len(shape.in_modes) <= 4


@pytest.mark.parametrize(
    ("layer", "options", "expected"),
    [
        ((1, 1, 4), {}, ((1,), (1,), (1, 1))),
        ((8, 7, 1), {}, ((8,), (7,), (1, 1))),
        ((16, 16, 16), {}, ((16,), (16,), (1, 1))),
        ((300, 64, 2), {"cores": 1}, ((300,), (64,), (1, 1))),
        ((8, 8, 2), {"leading_output": 4}, ((8,), (8,), (1, 1))),
        ((300, 64, 2), {}, ((3, 4, 5, 5), (4, 4, 2, 2), (1, 2, 2, 2, 1))),
        ((300, 64, 2), {"max_mesh": 8}, ((4, 4, 4, 5), (4, 4, 2, 2), (1, 2, 2, 2, 1))),
        ((64, 64, 4), {"max_mesh": 8}, ((2, 2, 2, 8), (8, 2, 2, 2), (1, 4, 4, 4, 1))),
        ((64, 64, 4), {"max_mesh": 8, "cores": 3}, ((4, 4, 4), (4, 4, 4), (1, 2, 2, 1))),
    ],
)
def test_known_layers(layer, options, expected):
    assert choose_shape(*layer, **options) == TTShape(*expected)


def test_no_other_order_of_the_modes_needs_fewer_copies():
    def copies(ins, outs):
        return sum(math.prod(ins[:k]) * math.prod(outs[k + 1 :]) for k in range(len(ins)))

    shape = choose_shape(300, 120, 2)
    orders = itertools.product(*map(itertools.permutations, (shape.in_modes, shape.out_modes)))
    assert copies(shape.in_modes, shape.out_modes) == min(copies(*order) for order in orders)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"rank": 0}, "rank must be"),
        ({"rank": 2.5}, "rank must be"),
        ({"max_mesh": 1}, "at least 2"),
        ({"leading_output": 5}, "must divide"),
        ({"leading_output": 16, "max_mesh": 8}, "raise max_mesh"),
        ({"cores": 2, "max_mesh": 8}, "does not fit"),
        ({"cores": 1, "max_mesh": 8, "leading_output": 4}, "does not fit"),
    ],
)
def test_impossible_requests_are_refused(options, words):
    with pytest.raises(UserError, match=words):
        choose_shape(300, 64, **{"rank": 2} | options)
