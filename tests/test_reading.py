"""The small operators that rank, copy and glance."""

import math
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flashbald import ops
from flashbald.ops.tensors import DTYPES
from pools import edges, noise, seeds

ODD = [-math.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, 1.0, math.inf]


@given(
    size=st.sampled_from([0, 1, 2, 257, 258, 259, 3000]),
    count=st.sampled_from([0, 1, 2, 300, 5000]),
    kind=st.sampled_from(["noise", "rising", "odd"]),
    numpy=st.booleans(),
    seed=seeds,
)
def test_descending_is_the_start_of_a_stable_sort(size, count, kind, numpy, seed):
    torch.manual_seed(seed)
    keys = {
        "noise": torch.randn(2 * size).double(),
        "rising": torch.arange(2 * size).double() // 6,
        "odd": torch.tensor(ODD, dtype=torch.float64)[torch.randint(len(ODD), (2 * size,))],
    }[kind][::2]
    top, order = ops.descending(keys.numpy() if numpy else keys, count)
    expected = keys.sort(descending=True, stable=True)
    assert order.tolist() == expected.indices[:count].tolist()
    assert top.tolist() == expected.values[:count].tolist()


@given(
    shape=st.tuples(edges(), edges(1, 17), edges(1, 17)),
    dtype=st.sampled_from(list(DTYPES)),
    order=st.sampled_from(list(permutations(range(3)))),
    count=st.sampled_from([0, 1, 400]),
)
def test_points_are_taken_from_any_layout(shape, dtype, order, count):
    values = noise(*shape).to(dtype).permute(order)
    rows = torch.randint(len(values), (count,))
    assert ops.Points(values, rows).taken().equal(values[rows])


@pytest.mark.parametrize("row", [-1, 4])
def test_a_row_outside_the_array_is_refused(row):
    with pytest.raises(IndexError):
        ops.Points(noise(4, 2, 2), torch.tensor([0, row])).taken()


@pytest.mark.parametrize(("value", "expected"), [(-0.1, False), (1.1, False), (-1e-5, True)])
def test_the_glance_is_at_the_first_row_given(value, expected):
    values = noise(3, 4, 5).softmax(-1)
    values[1, 3, 4] = value
    assert ops.Points(values).look_like_probabilities(1e-4)
    assert ops.Points(values, torch.tensor([1])).look_like_probabilities(1e-4) == expected


def test_a_kernel_refuses_a_tensor_from_elsewhere():
    with pytest.raises(RuntimeError, match="on cpu, but found one on meta"):
        ops.Points(noise(4, 2, 2), torch.empty(2, dtype=torch.int64, device="meta")).taken()
