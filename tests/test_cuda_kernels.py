"""Each CUDA kernel beside the reference, on shapes around its tile sizes."""

import copy
import math
from unittest import mock

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from bench.models import residual_cnn
from flashbald import ops, reference
from flashbald.regression import selection
from flashbald.selection.methods import SCORE_NAMES
from layer_chains import convolutional, perceptrons
from pools import edges, ensemble, noise, seeds

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
MASKS = st.sampled_from(["shared", "independent"])


@given(key=seeds, shape=st.lists(st.integers(0, 9), max_size=3), shared=st.booleans())
def test_random_numbers(cuda, key, shape, shared):
    given = key, 0.3, range(2, 5), None if shared else torch.tensor([5, 2**32 - 1]), shape
    assert torch.equal(ops.keep_mask(*given, cuda).cpu(), ops.keep_mask(*given))
    assert torch.equal(ops.uniforms(key, 900, cuda).cpu(), reference.uniforms(key, 900))


@given(
    shape=st.tuples(
        edges(most=33), edges(2), edges(2) | st.sampled_from([10, 26, 256, 257, 1000, 1025])
    ),
    dtype=st.sampled_from(FLOATS),
    scale=st.sampled_from([0.5, 3, 40]),
    probabilities=st.booleans(),
    transposed=st.booleans(),
    precise=st.booleans(),
    name=st.sampled_from(SCORE_NAMES),
)
@settings(max_examples=100)
def test_scores(cuda, shape, dtype, scale, probabilities, transposed, precise, name):
    logits = noise(*shape, scale=scale)
    logits[0] = logits[0, 0].clone()
    values = (logits.softmax(-1) if probabilities else logits - 9).to(dtype)
    there = values.transpose(0, 2).contiguous().to(cuda).transpose(0, 2) if transposed else values
    rows = torch.arange(len(values)).flip(0)
    points = ops.Points(there.to(cuda), rows.to(cuda), probabilities)
    found, odd = ops.survey(points, name, precise, 0.1)
    expected = getattr(reference, name)(values[rows])
    assert_close(found.cpu().double(), expected, atol=ops.rounding(*shape[1:], precise), rtol=0)
    assert set(odd) == {len(rows)}
    assert name != "bald" or found[-1] == 0


@pytest.mark.parametrize("precise", [False, True])
def test_the_first_odd_points_are_found(cuda, precise):
    p = noise(300, 9, 5).softmax(-1)
    p[[203, 290], 3, 1], p[[120, 121], 8, 4], p[[77, 299], 0, 0] = math.nan, -0.5, 1.5
    p[[41, 260], 5] /= 2
    for device in cuda, "cpu":
        odd = ops.survey(ops.Points(p.to(device), None, True), "margin", precise, 1e-4)[1]
        assert odd == (203, 120, 77, 41)


@given(
    shape=st.tuples(edges(most=33), edges(most=65), st.sampled_from([1, 2, 5, 33])),
    dtype=st.sampled_from(FLOATS),
    order=st.permutations(range(3)),
)
def test_moments(cuda, shape, dtype, order):
    outputs = (noise(*shape) + 30).to(dtype)
    there = outputs.permute(order).contiguous().to(cuda).permute([order.index(i) for i in range(3)])
    found, expected = fb.regression.moments(there, 0.5), reference.regression.moments(outputs, 0.5)
    assert_close(found.mean.cpu(), expected.mean, check_dtype=False, rtol=1e-6, atol=0)
    assert_close(found.epistemic.cpu(), expected.epistemic, check_dtype=False, rtol=1e-6, atol=0)
    across = fb.regression.covariance(there, 0.5).cpu()
    expected = reference.regression.covariance(outputs, 0.5)
    assert_close(across, expected, check_dtype=False, rtol=0, atol=1e-4)


@settings(max_examples=15)
@given(
    shape=st.tuples(edges(16, 65), edges(2, 33), st.sampled_from([1, 1, 1, 2])),
    known=st.sampled_from([0, 0, 1, 7]),
    level=st.sampled_from([1e-4, 0.1]),
    seed=seeds,
)
@example(shape=(600, 3, 1), known=0, level=0.1, seed=0)  # several blocks
@example(shape=(20, 300, 1), known=2, level=0.1, seed=0)  # more samples than threads
def test_regression_picks(cuda, shape, known, level, seed):
    outputs = noise(*shape, seed) + 100
    outputs[9] = outputs[8]
    options = {"noise": level * torch.linspace(1, 2, shape[0]).round(), "given": range(known)}
    expected = reference.regression.select(outputs, 9, **options)
    with mock.patch.dict(selection._HELD, cuda=1):
        found = fb.regression.select(outputs.to(cuda), 9, **options)
    assert found.indices.equal(expected.indices)
    assert_close(found.gains, expected.gains, atol=1e-9, rtol=1e-8)


@pytest.mark.parametrize("level", [1e-10, 1e-12])
def test_regression_picks_every_copy_where_rounding_decides(cuda, level):
    outputs = noise(3, 8, 1).double().repeat(6, 1, 1)
    found, expected = (fb.regression.select(x, 18, level) for x in (outputs.to(cuda), outputs))
    assert sorted(found.indices.tolist()) == list(range(18))
    assert found.information == pytest.approx(expected.information)


@pytest.mark.parametrize("known", [[], [7]])
@pytest.mark.parametrize(("value", "cause"), [(1e200, "too large"), (math.nan, "in row 7")])
def test_regression_refuses_what_is_not_finite(cuda, value, cause, known):
    outputs = noise(40, 6, 1).double()
    outputs[7] *= value
    with pytest.raises(ValueError, match=cause):
        fb.regression.select(outputs.to(cuda), 3, 1.0, given=known)


@given(
    shape=st.tuples(edges(most=33), edges(2, 65), edges(2, 17)),
    picks=st.integers(0, 6),
    draws=st.sampled_from([0, 1, 5]),
    precise=st.booleans(),
    scale=st.sampled_from([0.5, 3, 40]),
)
@example(shape=(150, 100, 20), picks=1, draws=0, precise=False, scale=3)  # several passes
@example(shape=(3, 9, 4), picks=5, draws=130, precise=False, scale=3)  # several long parts
def test_posteriors_and_gains(cuda, shape, picks, draws, precise, scale):
    picks = picks if draws else min(picks, 2)
    logits = noise(*shape, scale=scale)
    logits[0] = logits[0, 0].clone()
    picked = noise(picks, *shape[1:], 1, scale).softmax(-1).double()
    picked /= picked.sum(-1, keepdim=True)
    w, r = reference.posteriors(picked, draws, 7)
    joint = ops.posteriors(picked.to(cuda), draws, 7)
    assert_close(joint.mass.cpu(), w[:, None] * r, atol=1e-13, rtol=0)
    assert joint.entropy == pytest.approx(float(w @ torch.special.entr(r).sum(-1)), abs=1e-11)
    points = ops.Points(logits.to(cuda), torch.arange(len(logits), device=cuda), False)
    found = ops.gains(points, joint.mass, 0.0, precise).cpu()
    expected = reference.gains(logits.double().softmax(-1), w, r)
    assert_close(found, expected, atol=ops.rounding(*shape[1:], precise), rtol=0)
    assert found[0] == 0


@settings(max_examples=15)
@given(samples=edges(2, 65), wanted=edges(), seed=seeds)
def test_groups(cuda, samples, wanted, seed):
    mass = ops.posteriors(ensemble(6, samples, 4, seed).double().softmax(-1), 9, seed).mass
    merged, labels = (x.cpu() for x in ops.groups(mass.to(cuda), wanted))
    assert len(merged) == min(wanted, len(mass))
    assert_close(merged, torch.zeros_like(merged).index_add(0, labels, mass))


def test_groups_find_plain_clusters(cuda):
    cluster = torch.arange(400) // 2
    mass = torch.eye(200)[cluster].double() + 1e-3 * torch.rand(400, 200)
    assert torch.equal(ops.groups((mass / mass.sum()).to(cuda), 200)[1].cpu().long(), cluster)


@given(
    sizes=st.tuples(edges() | st.just(257), edges(), edges() | st.sampled_from([132, 264])),
    dtype=st.sampled_from(FLOATS),
    p=st.sampled_from([0, 0.1, 0.5, 1]),
    by_sample=st.booleans(),
    masks=MASKS,
)
@example((300, 1030, 9), torch.float32, 0.5, True, "independent")  # several passes and windows
@example((3, 4100, 9), torch.float32, 0.5, True, "shared")
@example((300, 1030, 9), torch.float16, 0.5, True, "independent")
@example((3, 8200, 9), torch.bfloat16, 0.5, True, "shared")
@example((3, 0, 9), torch.float32, 0.5, False, "shared")
@example((3, 0, 9), torch.float16, 0.5, False, "shared")
@example((3, 5, 0), torch.float32, 0.5, False, "shared")
def test_masked_linear(cuda, sizes, dtype, p, by_sample, masks):
    points, inputs, outputs = sizes
    x, weight = torch.randn(points, *[3] * by_sample, inputs), torch.randn(outputs, inputs)
    given = [t.to(dtype) for t in (x, weight / math.sqrt(inputs or 1), torch.randn(outputs))]
    options = {"p": p, "samples": 3, "masks": masks, "seed": 5}
    found = fb.masked_linear(*(t.to(cuda) for t in given), **options)
    expected = reference.masked_linear(*(t.double() for t in given), **options)
    assert found.dtype == dtype
    assert_close(found.cpu().double(), expected, atol=2e-5, rtol=torch.finfo(dtype).eps)


def assert_fused_equals_reference(model, x, samples, device, **options):
    expected = reference.sample(model, x, samples, seed=1, **options)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = fb.sample(copy.deepcopy(model).to(device), x, samples, seed=1, **options)
    assert found.device == device
    assert_close(found.cpu(), expected, atol=1e-4 * float(expected.abs().max()), rtol=0)


@pytest.mark.usefixtures("always_fuse")
@settings(max_examples=20)
@given(network=perceptrons(), points=edges(), masks=MASKS)
def test_perceptrons(cuda, network, points, masks):
    model, shape = network
    assert_fused_equals_reference(model, torch.randn(points, *shape), 2, cuda, masks=masks)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.usefixtures("always_fuse")
@settings(max_examples=20)
@given(network=convolutional(), points=edges(most=33))
def test_convolutions(cuda, network, points):
    model, shape = network
    assert_fused_equals_reference(model, torch.randn(points, *shape), 2, cuda)


@pytest.mark.usefixtures("always_fuse")
def test_stacks_between_torchs_operators(cuda):
    assert_fused_equals_reference(residual_cnn(5), torch.randn(33, 3, 4, 9), 2, cuda)


@pytest.mark.usefixtures("always_fuse")
@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.Identity()])
@pytest.mark.parametrize(("points", "samples"), [(33, 40), (2, 140)])
def test_summed_contributions(cuda, pool, points, samples):
    model = nn.Sequential(
        *(nn.Conv2d(1, 9, 2), nn.Dropout2d(0.5), nn.Conv2d(9, 5, 5, padding=2), nn.Dropout2d(0.5)),
        *(pool, nn.ReLU()),
    )
    assert_fused_equals_reference(model, torch.randn(points, 1, 6, 8), samples, cuda)
