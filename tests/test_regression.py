"""Moments, likelihoods and the heteroscedastic head."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald import reference, regression
from networks import mlp
from pools import edges, seeds

FIELDS = "mean", "aleatoric", "epistemic", "variance"


def assert_same_moments(found, expected, **tolerance):
    for name in FIELDS:
        assert_close(getattr(found, name), getattr(expected, name), check_dtype=False, **tolerance)


def test_a_linear_model_matches_its_closed_form():
    p, layer, x = 0.3, nn.Linear(7, 2), torch.randn(5, 7)
    outputs = fb.sample(nn.Sequential(nn.Dropout(p), layer), x, 40_000, seed=0)
    terms = layer.weight.detach() * x[:, None]  # [N, outputs, inputs]
    exact = p / (1 - p) * terms @ terms.mT + 0.5 * torch.eye(2)
    moments = regression.moments(outputs, 0.5)
    assert_close(moments.mean, layer(x).detach(), atol=0.015, rtol=0)
    assert_close(moments.epistemic, exact.diagonal(0, 1, 2) - 0.5, atol=0, rtol=0.03)
    assert_close(regression.covariance(outputs, 0.5), exact, atol=0.01, rtol=0)


@given(
    shape=st.lists(st.integers(1, 4), min_size=2, max_size=4),
    form=st.sampled_from(["number", "point", "output", "both", "sample", "predicted"]),
    seed=seeds,
)
def test_every_form_of_noise(shape, form, seed):
    torch.manual_seed(seed)
    (points, samples, *rest), means = shape, torch.randn(shape, dtype=torch.float64)
    ones = [1] * len(rest)
    full = {"number": [1, 1, *ones], "point": [points, 1, *ones], "output": [1, 1, *rest]}
    full = 0.1 + torch.rand((full | {"both": [points, 1, *rest]}).get(form, shape)).double()
    outputs, noise = (
        means,
        {"number": full.sum().item(), "point": full.flatten(), "sample": full}.get(
            form, full[:, 0]
        ),
    )
    if form == "predicted":
        outputs, noise = torch.stack([means, full.log()], -1), form
    moments = regression.moments(outputs, noise)
    assert_close(moments.aleatoric, full.expand(shape).mean(1))
    assert_same_moments(moments, reference.regression.moments(outputs, noise))
    assert_close(
        regression.covariance(outputs, noise), reference.regression.covariance(outputs, noise)
    )
    y = torch.randn(points, *rest)
    logs = torch.distributions.Normal(means, full.sqrt()).log_prob(y[:, None])
    expected = logs.reshape(points, samples, -1).sum(2).exp().mean(1).log()
    for module in regression, reference.regression:
        assert_close(module.log_likelihood(outputs, y, noise), expected)


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e6), (torch.float64, 1e14)])
def test_moments_are_accurate_far_from_zero_and_accumulate(dtype, offset):
    small = torch.randint(-8, 8, (4000, 90)).to(dtype) / 4
    parts = [regression.moments(part, 1.0) for part in (small + offset).split([1, 9, 80], 1)]
    merged, whole = parts[0] + parts[1] + parts[2], regression.moments(small + offset, 1.0)
    assert merged.samples == 90
    assert_close(whole.epistemic, small.var(1, correction=0))
    assert_same_moments(merged, whole, atol=0, rtol=1e-6 if offset < 1e7 else 1e-2)


def test_equal_samples_have_no_epistemic_variance():
    assert regression.moments(torch.randn(9, 1).expand(9, 7), 0).variance.eq(0).all()


def test_a_far_target_has_a_finite_likelihood():
    found = regression.log_likelihood(torch.tensor([[0.0, -1.0]]), [1000], 1)
    assert float(found) == pytest.approx(-5e5 - math.log(2 * math.sqrt(2 * math.pi)))


def test_a_likelihood_past_float64_is_minus_infinity():
    outputs = torch.tensor([[1e200, -1e200], [1e200, 0]], dtype=torch.float64)
    expected = torch.tensor([-math.inf, -math.log(8 * math.pi) / 2], dtype=torch.float64)
    assert_close(regression.log_likelihood(outputs, [0, 0], 1.0), expected)


def test_intervals():
    moments = regression.moments(torch.tensor([[-2.0, 4.0]]), 16)
    assert_close(torch.cat(moments.interval(0.95)), 1 + 5 * torch.tensor([-1.959964, 1.959964]))
    assert_close(moments.interval(0.6826895, noise=False)[1], torch.tensor([4.0]))


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_arrays_as_they_come(convert):
    x = torch.randn(6, 5, 2)
    assert_same_moments(
        regression.moments(convert(x.numpy()), 1), regression.moments(x, 1), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("noise", [0.3, "predicted", torch.rand(50)])
def test_predict_equals_moments_of_the_samples(noise):
    model, x = nn.Sequential(*mlp()[:-1], regression.HeteroscedasticHead(64, 3)), torch.randn(50, 6)
    expected = regression.moments(fb.sample(model, x, 20, seed=1), noise)
    found = regression.predict(model, iter(x.split(9)), noise, 20, seed=1, chunk_size=7)
    assert_same_moments(found, expected, atol=1e-5, rtol=1e-5)


def test_the_head_learns_the_noise():
    x = torch.randint(2, (4000, 1)).float()
    y, head = 3 * x + (0.5 + 1.5 * x) * torch.randn_like(x), regression.HeteroscedasticHead(1)
    optimiser = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(300):
        optimiser.zero_grad()
        (loss := regression.heteroscedastic_loss(head(x), y)).backward()
        optimiser.step()
    moments = regression.moments(head(torch.tensor([[0.0], [1.0]]))[:, None], "predicted")
    assert_close(moments.aleatoric, torch.tensor([0.25, 4]), atol=0, rtol=0.1)
    logs = regression.log_likelihood(head(x)[:, None], y, "predicted")
    assert float(loss.detach()) == pytest.approx(-float(logs.mean()), abs=1e-3)


def spoiled(value, *shape):
    x = torch.zeros(shape)
    x[3] = value
    return x


@pytest.mark.parametrize(
    "function",
    [regression.moments, regression.covariance, lambda x, noise: regression.select(x, 2, noise)],
)
@pytest.mark.parametrize(
    ("outputs", "noise", "message"),
    [
        (torch.zeros(5, 4), -1, "is negative"),
        (torch.zeros(5, 4), 1 - spoiled(2, 5), "negative in row 3"),
        (torch.zeros(5, 4), math.nan, "noise is NaN"),
        (torch.zeros(5, 4), torch.ones(4), r"noise has shape \[4\]"),
        (torch.zeros(5, 4, 3), "predicted", "a mean and a log-variance"),
        (torch.zeros(5, 4), "learned", "a variance or"),
        (torch.zeros(5), 1, r"\[points, samples"),
        (torch.zeros(0, 4), 1, "not empty"),
        (spoiled(math.nan, 5, 4), 1, "NaN or infinity in row 3"),
        (spoiled(math.inf, 5, 4, 2), 1, "NaN or infinity in row 3"),
        (spoiled(1e4, 5, 4, 2), "predicted", "log-variance .* in row 3"),
    ],
)
def test_bad_input(function, outputs, noise, message):
    with pytest.raises(ValueError, match=message):
        function(outputs, noise)


def test_bad_targets_and_zero_noise():
    with pytest.raises(ValueError, match=r"targets must have shape \[5\]"):
        regression.log_likelihood(torch.zeros(5, 4), torch.zeros(4), 1)
    with pytest.raises(ValueError, match="targets contain NaN or infinity in row 3"):
        regression.heteroscedastic_loss(torch.zeros(5, 2), spoiled(math.nan, 5))
    with pytest.raises(ValueError, match="must be above 0"):
        regression.log_likelihood(torch.zeros(5, 4), torch.zeros(5), 0)
    with pytest.raises(ValueError, match="past the limit"):
        regression.covariance(torch.zeros(1).expand(2, 2, 2**16), 1)


@given(
    shape=st.tuples(edges(most=9), edges(), edges() | st.sampled_from([256, 257, 600])),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64]),
    order=st.permutations(range(3)),
)
def test_moments_in_every_layout(backend, shape, dtype, order):
    outputs = (torch.randn(shape) + 30).to(dtype)
    stored = outputs.permute(order).contiguous().permute([order.index(i) for i in range(3)])
    expected = reference.regression.moments(outputs, 0.5)
    assert_same_moments(regression.moments(stored, 0.5), expected, rtol=1e-6, atol=0)
    across = reference.regression.covariance(outputs, 0.5)
    assert_close(regression.covariance(stored, 0.5).double(), across, rtol=0, atol=1e-4)


def test_a_variance_past_float64_is_infinite():
    assert regression.moments(torch.randn(4, 10).double() * 1e200, 0.1).epistemic.isposinf().all()


@given(shape=st.sampled_from([(70_000, 2), (300, 3, 257), (2000, 30, 3)]), seed=seeds)
def test_moments_find_a_nan_anywhere(shape, seed):
    torch.manual_seed(seed)
    outputs = torch.randn(shape)
    place = int(torch.randint(outputs.numel(), ())) if seed % 3 else outputs.numel() - 1
    outputs.view(-1)[place] = math.nan
    with pytest.raises(ValueError, match=f"in row {place // outputs[0].numel()}$"):
        regression.moments(outputs, 0.5)
