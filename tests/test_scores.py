import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import flashbald as fb
from flashbald import ops, reference
from flashbald.selection.methods import SCORE_NAMES
from pools import edges, noise, seeds

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@given(
    shape=st.tuples(edges(most=65), edges(2), edges(2)),
    dtype=st.sampled_from(FLOATS),
    scale=st.sampled_from([0.5, 3, 40]),
    probabilities=st.booleans(),
    seed=seeds,
)
def test_scores_equal_the_reference(backend, shape, dtype, scale, probabilities, seed):
    logits = noise(*shape, seed, scale)
    values = (logits.softmax(-1) if probabilities else logits - 9).to(dtype)
    limit = ops.rounding(*shape[1:], precise=dtype == torch.float64)
    for name in SCORE_NAMES:
        found, expected = (getattr(module, name)(values).cpu() for module in (fb, reference))
        assert_close(found.double(), expected, atol=limit, rtol=0)


def test_a_case_worked_by_hand(backend):
    p = torch.tensor([[[1.0, 0.0], [0.5, 0.5]]], dtype=torch.float64)
    mixed = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    expected = [mixed - math.log(2) / 2, mixed, math.log(2) / 2, 0.25, 0.25, 0.5]
    assert [float(getattr(fb, name)(p)) for name in SCORE_NAMES] == pytest.approx(expected)


def test_logits_and_both_kinds_of_probabilities_agree():
    logits = noise(20, 9, 5)
    for values in logits.softmax(-1), logits.log_softmax(-1), logits.double() + 1e6:
        assert_close(fb.bald(values).float(), fb.bald(logits))


LAYOUTS = {
    "numpy": lambda x: x.numpy(),
    "fortran": lambda x: np.asfortranarray(x.numpy()),
    "big-endian": lambda x: x.numpy().astype(">f4"),
    "long double": lambda x: x.numpy().astype(np.longdouble),
    "reversed": lambda x: x.flip(0).numpy()[::-1],
    "read-only": lambda x: np.broadcast_to(x.numpy(), x.shape),
    "samples first": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "gaps": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "gradient": lambda x: x.clone().requires_grad_(),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_answer(backend, layout):
    logits = noise(37, 9, 5)
    assert_close(fb.bald(LAYOUTS[layout](logits)).float(), fb.bald(logits))
    picks = [fb.select(x, 4, seed=0).indices for x in (LAYOUTS[layout](logits), logits)]
    assert torch.equal(*picks)


@pytest.mark.parametrize("dtype", FLOATS)
def test_equal_samples_score_exactly_zero(backend, dtype):
    logits = noise(40, 1, 7).repeat(1, 33, 1)
    for values in logits, logits.softmax(-1):
        assert fb.bald(values.to(dtype)).count_nonzero() == 0


def test_the_kind_is_decided_once_for_the_whole_pool(backend):
    values = noise(300, 4, 3)
    values[:-1] = values[:-1].softmax(-1)  # Only the last point shows that these are logits.
    assert_close(fb.bald(values), fb.bald(values, kind="logits"))


def test_values_that_could_be_either_kind_need_it_named(backend):
    values = torch.rand(5, 4, 3)
    with pytest.raises(ValueError, match="kind="):
        fb.bald(values)
    assert_close(fb.bald(values, kind="probs"), fb.bald(values / values.sum(-1, keepdim=True)))
    assert_close(fb.bald(values, kind="logits"), fb.bald(values.softmax(-1)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 1, 0), (2, 0, 1)])
def test_the_order_of_axes_in_memory_changes_no_bit(backend, dtype, order):
    x = torch.randn(53, 37, 5).to(dtype)
    stored = x.permute(order).contiguous().permute([order.index(axis) for axis in range(3)])
    assert fb.bald(stored).equal(fb.bald(x))
    batches = [fb.select(values, 3, exclude=[20], seed=0) for values in (stored, x)]
    assert batches[0].gains.equal(batches[1].gains)


def test_the_worst_sum_is_named():
    p = torch.randn(20, 3, 4).softmax(-1)
    p[5], p[9] = p[5] * 0.99, p[9] / 2
    with pytest.raises(ValueError, match=r"row 9 miss a sum of 1 by 0\.5"):
        fb.bald(p)


def test_a_gradient_of_zeros_that_has_no_memory():
    x = torch.randn(5, 3, 4, requires_grad=True)
    (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert not fb.bald(zeros, kind="logits").any()
    assert not fb.regression.moments(zeros, 1).epistemic.any()
    assert not fb.masked_linear(zeros, torch.ones(2, 4), p=0.5, samples=3).any()
