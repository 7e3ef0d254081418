"""Conditional measures, and scores for items with several labels."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import flashbald as fb
from flashbald import reference
from flashbald.selection.methods import SCORE_NAMES
from pools import edges, ensemble, noise, seeds


@given(known=st.lists(st.integers(0, 6), max_size=3), point=st.integers(0, 6), seed=seeds)
def test_measures_equal_brute_force(known, point, seed):
    pool = ensemble(7, 9, 3, seed)
    for name, given_ in (
        ("gain", [known]),
        ("conditional_entropy", [known]),
        ("mutual_information", [point, known]),
    ):
        found, expected = (getattr(module, name)(pool, *given_) for module in (fb, reference))
        assert_close(found, expected, atol=1e-12, rtol=0)


def test_two_bits_and_their_parity():
    """Any two labels are independent, and the third then ties them together."""
    labels = torch.tensor([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]])
    pool, bit = torch.eye(2)[labels], math.log(2)
    assert fb.mutual_information(pool, 0).tolist() == pytest.approx([bit, 0, 0])
    assert fb.mutual_information(pool, 0, given=[2]).tolist() == pytest.approx([bit, bit, 0])
    assert fb.conditional_entropy(pool, [0, 1]).tolist() == pytest.approx([0, 0, 0])


def test_gain_is_what_select_ranks_by():
    pool = ensemble(80, 30, 5)
    batch = fb.select(pool, 5, configurations=3000, seed=1)
    for count, pick in enumerate(batch.indices):
        gains = fb.gain(pool, batch.indices[:count], configurations=3000, seed=1)
        assert gains.argmax() == pick
        assert float(gains[pick]) == pytest.approx(float(batch.gains[count]))
    drawn = fb.gain(pool, range(7), configurations=30_000, seed=0)
    assert_close(drawn, fb.gain(pool, range(7), configurations=5**7), atol=0.005, rtol=0)
    with pytest.raises(ValueError, match="given has index 80"):
        fb.gain(pool, [80])


@given(
    labels=st.lists(st.integers(1, 4), max_size=2),
    head=st.sampled_from(["softmax", "sigmoid"]),
    method=st.sampled_from(SCORE_NAMES),
    reduce=st.sampled_from(["mean", "sum", "max", "none"]),
    kind=st.sampled_from(["logits", "probs", "log_probs"]),
    seed=seeds,
)
def test_items_equal_the_reference(labels, head, method, reduce, kind, seed):
    torch.manual_seed(seed)
    softmax = head == "softmax"
    logits = 3 * torch.randn(5, 6, *[3] * softmax, *labels)
    p = logits.softmax(2) if softmax else logits.sigmoid()
    mask = torch.rand(5, *labels) < 0.7
    mask[0] = True
    options = {"head": head, "class_axis": 2 if softmax else None, "mask": mask, "reduce": reduce}
    values = {"logits": logits, "probs": p, "log_probs": p.log()}[kind]
    values = values.masked_fill(~mask.view(5, 1, *[1] * softmax, *labels), math.nan)
    found = fb.score(values, method, kind=kind if kind == "log_probs" else None, **options)
    assert_close(found.double(), reference.score(logits, method, **options), atol=1e-4, rtol=0)


def test_one_logit_is_two_classes():
    z = noise(9, 5, 1)
    expected = fb.bald(torch.cat([torch.zeros_like(z), z], -1))
    assert_close(fb.score(z, head="sigmoid"), expected)
    assert_close(fb.score(z[..., 0].numpy(), head="sigmoid"), expected)
    certain = torch.tensor([[math.inf, -math.inf]])
    assert float(fb.score(certain, head="sigmoid")) == pytest.approx(math.log(2))


@given(
    shape=st.tuples(edges(most=33), edges(2), edges(most=33)),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    method=st.sampled_from(SCORE_NAMES),
    scale=st.sampled_from([2, 200]),
    probabilities=st.booleans(),
)
def test_sigmoid_scores_at_every_width(backend, shape, dtype, method, scale, probabilities):
    z = noise(*shape, scale=scale) + 2
    values = (z.sigmoid() if probabilities else z).to(dtype)
    options = {"head": "sigmoid", "reduce": "none", "kind": "probs" if probabilities else "logits"}
    found = fb.score(values, method, **options).double()
    assert_close(found, reference.score(values.double(), method, **options), atol=2e-5, rtol=0)


def test_a_sigmoid_probability_above_one_is_named():
    p = torch.rand(4, 3, 20)
    p[2, 1, 7] = 1.5
    with pytest.raises(ValueError, match=r"negative probability in row 2 \(sample 1\)"):
        fb.score(p, head="sigmoid", kind="probs")


def test_padding_changes_nothing():
    tokens = torch.randn(3, 5, 7, 4)
    attention = (torch.arange(7) < torch.tensor([[7], [2], [0]])).long()
    found = fb.score(tokens, class_axis=-1, mask=attention)
    assert_close(found[1], fb.bald(tokens[1, :, :2].transpose(0, 1)).mean())
    assert found[2] == 0


def test_the_kind_is_decided_once_for_all_chunks():
    logits = torch.rand(3, 2, 2**17)
    logits[2, 0, 0] = 5
    assert_close(fb.score(logits, head="sigmoid"), fb.score(logits, head="sigmoid", kind="logits"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass class_axis"),
        ({"class_axis": 1}, "not an axis after"),
        ({"class_axis": -1, "mask": torch.ones(3, 4)}, r"mask must have shape \[3, 7\]"),
        ({"class_axis": -1, "mask": torch.full((3, 7), -100)}, "1 for a label"),
        ({"class_axis": -1, "reduce": "median"}, "reduce must be"),
        ({"class_axis": -1}, "NaN in row 2"),
        ({"head": "sigmoid"}, "NaN in row 2"),
    ],
)
def test_bad_items(options, message):
    tokens = torch.randn(3, 5, 7, 4)
    tokens[2, 1, 3, 0] = math.nan
    with pytest.raises(ValueError, match=message):
        fb.score(tokens, **options)


def test_a_sigmoid_head_needs_two_samples():
    with pytest.raises(ValueError, match="T=1 samples"):
        fb.score(torch.randn(3, 1), head="sigmoid")
