import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flashbald import ops, reference
from pools import edges, seeds

ONES = 0xFFFFFFFF


# The known answers published with Random123.
@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ([0] * 4, [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([ONES] * 4, [ONES] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_known_answers(counter, key, expected):
    assert reference.philox(key[0] | key[1] << 32, *counter).tolist() == expected


@given(
    key=st.integers(0, 2**64 - 1),
    p=st.sampled_from([0, 0.1, 0.5, 0.9, 1]),
    shape=st.lists(st.integers(1, 4), max_size=2),
    width=edges(),
    shared=st.booleans(),
)
def test_masks_equal_the_reference(backend, key, p, shape, width, shared):
    positions = None if shared else torch.tensor([5, 0, 2**32 - 1])
    arguments = key, p, range(2, 5), positions, [*shape, width]
    assert torch.equal(ops.keep_mask(*arguments), reference.keep_mask(*arguments))


@given(key=seeds, count=edges())
def test_uniforms_equal_the_reference(backend, key, count):
    assert torch.equal(ops.uniforms(key, count), reference.uniforms(key, count))


@pytest.mark.parametrize("p", [0, 0.1, 0.5, 1])
def test_masks_drop_at_their_rate(p):
    keep = ops.keep_mask(1, p, range(100), None, [40, 50])
    assert keep.double().mean() == pytest.approx(1 - p, abs=0.004 if 0 < p < 1 else 0)


def test_padding_an_axis_leaves_its_masks_alone():
    small, large = (ops.keep_mask(1, 0.5, range(3), None, s) for s in ([2, 5, 6], [3, 9, 11]))
    assert torch.equal(small, large[..., :2, :5, :6])
