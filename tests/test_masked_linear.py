from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import flashbald as fb
from flashbald import reference
from pools import edges, seeds

MASKS = ["shared", "independent"]


def operands(points=5, inputs=6, outputs=4, samples=None, **options):
    shapes = (points, *[samples] * bool(samples), inputs), (outputs, inputs), (outputs,)
    return [torch.randn(shape, **options) for shape in shapes]


@given(
    points=edges(),
    inputs=edges() | st.sampled_from([95, 96, 97, 193, 400]),
    outputs=edges(),
    p=st.sampled_from([0, 0.1, 0.5, 0.97, 1]),
    by_sample=st.booleans(),
    masks=st.sampled_from(MASKS),
    seed=seeds,
)
def test_it_equals_the_reference(backend, points, inputs, outputs, p, by_sample, masks, seed):
    x, weight, bias = operands(points, inputs, outputs, 3 * by_sample)
    arguments = x, weight / inputs**0.5, bias if seed % 2 else None
    options = {"p": p, "samples": 3, "masks": masks, "seed": seed}
    found, expected = (m.masked_linear(*arguments, **options) for m in (fb, reference))
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_types_and_strides(backend, dtype):
    x, weight, bias = operands(70, 50, 40, dtype=dtype)
    options = {"p": 0.5, "samples": 3, "seed": 0}
    found = fb.masked_linear(x.T.contiguous().T, weight.T.contiguous().T, bias, **options)
    expected = reference.masked_linear(x.double(), weight.double(), bias.double(), **options)
    assert_close(found, expected.to(dtype))


@pytest.mark.parametrize("sizes", [(0, 3, 2), (3, 0, 2), (3, 2, 0), (60, 0, 2)])
def test_empty_axes(backend, sizes):
    x, weight, bias = operands(*sizes)
    assert_close(fb.masked_linear(x, weight, bias, p=0.5, samples=2), bias.expand(len(x), 2, -1))


@pytest.mark.parametrize("masks", MASKS)
@pytest.mark.parametrize("samples", [None, 3])
def test_the_backward_pass_draws_the_same_mask(masks, samples):
    options = {"p": 0.4, "samples": 3, "masks": masks, "seed": 1}
    given = operands(samples=samples, requires_grad=True)
    found, expected = (
        torch.autograd.grad(m.masked_linear(*given, **options).square().sum(), given)
        for m in (fb, reference)
    )
    assert_close(found, expected, atol=1e-4, rtol=1e-5)
    given = operands(samples=samples, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(partial(fb.masked_linear, **options), given)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("samples", [None, 3])
def test_opcheck(shared, samples):
    arguments = *operands(samples=samples, requires_grad=True), torch.tensor(7), 0.5, 3, shared
    report = torch.library.opcheck(torch.ops.flashbald.masked_linear.default, arguments)
    assert set(report.values()) == {"SUCCESS"}


def test_it_compiles_whole():
    def loss(x, weight, bias, seed):
        return fb.masked_linear(x, weight, bias, p=0.5, samples=3, seed=seed).tanh().sum()

    compiled, given = torch.compile(loss, fullgraph=True), operands(requires_grad=True)
    for seed in 1, 2, 3:
        results = [f(*given, seed) for f in (compiled, loss)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result, given) for result in results))
    assert compiled(*given, None) != compiled(*given, None)


@pytest.mark.parametrize("masks", MASKS)
def test_vmap_equals_a_loop(masks):
    layer = partial(fb.masked_linear, p=0.5, samples=3, masks=masks, seed=2)
    xs, weights = torch.randn(4, 5, 6), torch.randn(4, 2, 6)
    over_inputs = torch.vmap(layer, (1, None))(xs.transpose(0, 1), weights[0])
    assert_close(over_inputs, torch.stack([layer(x, weights[0]) for x in xs]))
    assert_close(torch.vmap(layer)(xs, weights), torch.stack(list(map(layer, xs, weights))))


def test_per_example_gradients():
    def gradients(module):
        def loss(weight, x):
            return module.masked_linear(x[None], weight, p=0.5, samples=3, seed=2).square().sum()

        return torch.vmap(torch.func.grad(loss), (None, 0))(weight, x)

    x, weight, _ = operands()
    assert_close(gradients(fb), gradients(reference), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.ones(6)}, r"\[N, K\]"),
        ({"x": torch.ones(5, 7)}, r"\[5, 7\] and \[4, 6\]"),
        ({"x": torch.ones(5, 2, 6)}, "samples=3"),
        ({"x": torch.ones(5, 6, dtype=torch.float64)}, "one floating type"),
        ({"bias": torch.ones(3)}, r"bias must have shape \[4\]"),
        ({"p": 1.5}, "from 0 to 1"),
        ({"masks": "both"}, "masks must be"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    arguments = {"x": torch.ones(5, 6), "weight": torch.ones(4, 6), "p": 0.5, "samples": 3}
    with pytest.raises((ValueError, TypeError), match=message):
        fb.masked_linear(**arguments | change)


@pytest.mark.parametrize("shape", [(130, 140), (130, 3, 140)])
@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_large_bfloat16_products_equal_the_reference(shape, p):
    given = [
        x.bfloat16() for x in (torch.randn(shape), torch.randn(129, 140) / 12, torch.randn(129))
    ]
    found = fb.masked_linear(*given, p=p, samples=3, seed=0)
    expected = fb.reference.masked_linear(*(x.double() for x in given), p=p, samples=3, seed=0)
    torch.testing.assert_close(found.double(), expected, atol=0.04, rtol=0)
