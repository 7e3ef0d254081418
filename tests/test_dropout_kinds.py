"""Every way that torch spells dropout, plain or hidden inside another operator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from networks import Net, assert_equals_reference, assert_spreads_as_in_training, levels, mlp


def around(dropout, *shape):
    """The head sums over units, so that dropping whole channels changes the spread."""
    size = torch.Size(shape).numel()
    layers = nn.Linear(6, size), nn.Softplus(), nn.Unflatten(1, shape), dropout, nn.Flatten()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(2)), (6,)


def inside(function, **modules):
    return Net(function, a=nn.Linear(6, 8), b=nn.Linear(8, 3), **modules), (6,)


def residual(self, x):
    h = self.a(x)
    h += F.dropout(h, 0.5, self.training)
    return self.b(h)


def ignores_the_result(self, x):
    h = self.a(x)
    self.drop(h)
    return self.b(h)


def only_in_training(self, x):
    h = self.a(x)
    return self.b(F.dropout(h, 0.4) if self.training else h)


def sequence(function, layer):
    return Net(function, layer=layer), (5, 8)


def encoder(batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.3, batch_first=batch_first)
    if batch_first:
        return sequence(lambda self, x: self.layer(x)[:, 0], layer)
    return sequence(lambda self, x: self.layer(x.transpose(0, 1)).mean(0), layer)


def attention(batch_first, need_weights):
    def attend(self, x):
        x = x if batch_first else x.transpose(0, 1)
        return self.layer(x, x, x, need_weights=need_weights)[0].mean(int(batch_first))

    return sequence(attend, nn.MultiheadAttention(8, 2, 0.4, batch_first=batch_first))


def dot_product(**options):
    def attend(self, x):
        q = self.layer(x).unflatten(-1, (2, 4)).transpose(1, 2)
        p = 0.3 if self.training else 0.0
        return F.scaled_dot_product_attention(q, q, q, dropout_p=p, **options).flatten(1)

    return sequence(attend, nn.Linear(8, 8))


def recurrent(cell, batch_first, **options):
    layer = cell(8, 6, 3, dropout=0.4, batch_first=batch_first, **options)
    if batch_first:
        return sequence(lambda self, x: self.layer(x)[0][:, -1], layer)
    return sequence(lambda self, x: self.layer(x.transpose(0, 1))[0][-1], layer)


def packed(self, x):
    lengths = 2 + (x[:, :3, 0] > 0).sum(1).cpu()
    steps = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return self.layer(steps)[1][0][-1]


ENCODER = ["layer.self_attn", "layer.dropout1", "layer.dropout", "layer.dropout2"]
STACKED = ["layer", "layer#1"]
CASES = {
    "element": (lambda: around(nn.Dropout(0.3), 4, 6), ["3"]),
    "1d": (lambda: around(nn.Dropout1d(0.3), 4, 6), ["3"]),
    "2d": (lambda: around(nn.Dropout2d(0.3), 4, 2, 3), ["3"]),
    "3d": (lambda: around(nn.Dropout3d(0.3), 4, 2, 2, 3), ["3"]),
    "alpha": (lambda: around(nn.AlphaDropout(0.3), 4, 6), ["3"]),
    "channel alpha": (lambda: around(nn.FeatureAlphaDropout(0.3), 4, 2, 3), ["3"]),
    "2d in place": (lambda: around(nn.Dropout2d(0.3, inplace=True), 4, 2, 3), ["3"]),
    "in place": (lambda: inside(ignores_the_result, drop=nn.Dropout(0.3, True)), ["drop"]),
    "functional": (lambda: inside(lambda s, x: s.b(F.dropout(s.a(x), 0.2, s.training))), ["#0"]),
    "always on": (lambda: inside(lambda s, x: s.b(F.dropout(s.a(x), 0.2))), ["#0"]),
    "never on": (
        lambda: inside(lambda s, x: s.b(F.dropout(s.a(F.dropout(x, 0.9, False)), 0.2))),
        ["#1"],
    ),
    "only in training": (lambda: inside(only_in_training), ["#0"]),
    "called twice": (
        lambda: inside(lambda s, x: s.b(s.drop(s.drop(s.a(x)))), drop=nn.Dropout(0.3)),
        ["drop", "drop#1"],
    ),
    "residual": (lambda: inside(residual), ["#0"]),
    "encoder": (lambda: encoder(True), ENCODER),
    "encoder, sequence first": (lambda: encoder(False), ENCODER),
    "attention": (lambda: attention(True, False), ["layer"]),
    "attention with weights": (lambda: attention(True, True), ["layer"]),
    "attention, sequence first": (lambda: attention(False, True), ["layer"]),
    "dot product": (dot_product, ["#0"]),
    "causal dot product": (lambda: dot_product(is_causal=True, scale=0.9), ["#0"]),
    "lstm": (lambda: recurrent(nn.LSTM, True), STACKED),
    "lstm, sequence first": (lambda: recurrent(nn.LSTM, False, bidirectional=True), STACKED),
    "gru": (lambda: recurrent(nn.GRU, True, bidirectional=True), STACKED),
    "gru, sequence first": (lambda: recurrent(nn.GRU, False, bias=False), STACKED),
    "rnn": (lambda: recurrent(nn.RNN, True), STACKED),
    "packed lstm": (lambda: sequence(packed, nn.LSTM(8, 6, 3, dropout=0.4)), STACKED),
}


@pytest.fixture(params=CASES)
def case(request):
    make, sites = CASES[request.param]
    model, shape = make()
    return model, torch.randn(7, *shape), sites


def test_the_sites_and_the_spread_are_those_of_training(case):
    model, x, sites = case
    assert list(levels(model, x)) == sites
    assert_spreads_as_in_training(model, x, draws=1500)


@pytest.mark.parametrize("masks", ["shared", "independent"])
def test_chunks_change_nothing(case, masks):
    model, x, _ = case
    whole = assert_equals_reference(model, x, masks=masks)
    for size in 1, 3:
        assert_close(fb.sample(model, x, 4, seed=1, masks=masks, chunk_size=size), whole)


def test_masks_are_shared_or_independent_as_asked(case):
    model, x, _ = case
    rows = [4, 2, 2, 0]
    assert_close(fb.sample(model, x[rows], 20, seed=1), fb.sample(model, x, 20, seed=1)[rows])
    apart = fb.sample(model, x[rows], 20, seed=1, masks="independent")
    assert not torch.allclose(apart[1], apart[2], atol=1e-4)


def test_hidden_dropout_computes_what_torch_does_apart_from_the_mask(case):
    model, x, _ = case
    if isinstance(model, Net) and hasattr(model, "layer"):
        found = fb.sample(model, x, 2, rates={"*": 1e-9})
        assert_close(found[:, 0], model.eval()(x))


@pytest.mark.parametrize("batch_first", [True, False])
def test_right_padding_changes_nothing(batch_first):
    def encode(self, tokens):
        x = self.embed(tokens if batch_first else tokens.T)
        return self.layers(x, src_key_padding_mask=tokens == 0).select(int(batch_first), 0)

    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.3, batch_first=batch_first)
    layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=batch_first)
    model, tokens = (
        Net(encode, embed=nn.Embedding(9, 8), layers=layers),
        torch.randint(1, 9, (5, 4)),
    )
    tokens[1, 2:] = 0
    padded = assert_equals_reference(model, F.pad(tokens, (0, 7)))
    assert_close(padded, fb.sample(model, tokens, 4, seed=1))
    assert_close(padded[1:2], fb.sample(model, tokens[1:2, :2], 4, seed=1))


@pytest.mark.parametrize("points", [3, 70])
def test_rates_of_zero_and_one(points):
    model, x = nn.Sequential(nn.Dropout(0), *mlp(p=1)), torch.randn(points, 6)
    assert list(levels(model, x)) == ["3"]
    assert_close(fb.sample(model, x, 2), model[-1].bias.expand(points, 2, 3))


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("layers", [1, 2])
def test_recurrent_layers_under_autocast(cell, layers):
    rnn = cell(8, 8, layers, batch_first=True, dropout=0.3 * (layers - 1))
    model = Net(lambda self, x: self.rnn(F.dropout(self.fc(x)))[0], fc=nn.Linear(4, 8), rnn=rnn)
    x = torch.randn(5, 3, 4)
    with torch.autocast("cpu", torch.bfloat16):
        found = fb.sample(model, x, 3, seed=0)
    torch.testing.assert_close(found.float(), fb.sample(model, x, 3, seed=0), atol=0.03, rtol=0)
