"""Each adapter beside its host, with the same call."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch

from bench import models
from bench.peers import quietly
from bench.suite import OURS
from bench.sweep.shapes import Race, Shape, agreeing, sliced
from bench.timer import Entry


def _both(adapter: str, host: str) -> tuple[Any, Any, str]:
    return import_module(f"flashbald.compat.{adapter}"), import_module(host), host.split(".")[0]


def _exact(adapter: str, host: str, call: Callable[[Any], Any]) -> Race:
    ours, theirs, name = _both(adapter, host)
    return agreeing(lambda: call(ours), lambda: quietly(lambda: call(theirs)), name)


def _sampled(
    adapter: str,
    host: str,
    call: Callable[[Any, int], Any],
    some: int,
    points: int,
    exact: bool = True,
) -> Race:
    """`call(module, points)` gives picks. The first must be among the host's, unless the samples
    differ."""
    ours, theirs, name = _both(adapter, host)
    some = min(some, points)
    found, expected = call(ours, 30), quietly(lambda: call(theirs, 30))
    assert found[0] in expected if exact else len(found) == len(expected)
    return {
        OURS: Entry(lambda: call(ours, points)),
        name: sliced(lambda: quietly(lambda: call(theirs, some)), some, points),
    }


def redux(name: str, shape: Shape) -> Race:
    x, modules = shape.logits().log_softmax(-1), ("batchbald_redux", "batchbald_redux.batchbald")
    if name == "get_batchbald_batch":
        return _sampled(
            *modules, lambda m, n: m.get_batchbald_batch(x[:n], 10, 10_000).indices, 200, shape.N
        )
    if name == "get_bald_batch":
        return _exact(*modules, lambda m: m.get_bald_batch(x, 10).scores)
    if name == "compute_entropy":
        return _exact(*modules, lambda m: m.compute_entropy(x))
    return _exact(
        "batchbald_redux",
        "batchbald_redux.joint_entropy",
        lambda m: m.ExactJointEntropy.empty(shape.T).add_variables(x[:3]).compute_batch(x),
    )


def redux_layers(shape: Shape) -> Race:
    def contender(module: Any) -> Entry:
        model = module.BayesianModule()
        model.body = models.mlp([32, 256, 256, shape.C], 0.5)
        for i, layer in enumerate(model.body):
            if isinstance(layer, torch.nn.Dropout):
                model.body[i] = module.ConsistentMCDropout()
        model.mc_forward_impl = model.body.forward
        assert model.eval()(x, shape.T).shape == (shape.N, shape.T, shape.C)
        return Entry(torch.no_grad()(lambda: model(x, shape.T)))

    x = torch.randn(shape.N, 32)
    ours, theirs, name = _both("batchbald_redux", "batchbald_redux.consistent_mc_dropout")
    return {OURS: contender(ours), name: contender(theirs)}


def baal(name: str, shape: Shape) -> Race:
    x = shape.logits().softmax(-1).mT.contiguous().numpy()
    modules = "baal", "baal.active.heuristics"
    if name == "BALD":
        return _exact(*modules, lambda m: m.BALD().get_ranks(x)[1])
    # The host makes one pick more than it is asked for, and ranks its first pick last of them.
    return _sampled(*modules, lambda m, n: m.BatchBALD(10, 100)(x[:n])[:11], 200, shape.N)


def skactiveml(name: str, shape: Shape) -> Race:
    """With the host's default of one configuration for each member."""
    from skactiveml.classifier import SklearnClassifier
    from sklearn.linear_model import LogisticRegression

    modules = "skactiveml", "skactiveml.pool"
    if name == "batch_bald":
        p = shape.logits().softmax(-1).transpose(0, 1).contiguous().numpy()
        return _sampled(
            *modules, lambda m, n: np.nanargmax(m.batch_bald(p[:, :n], 10), 1), 2000, shape.N
        )
    x, y = torch.randn(shape.N, 20).numpy(), np.arange(50) % shape.C
    members = [
        SklearnClassifier(LogisticRegression(), classes=list(range(shape.C))).fit(x[i : i + 50], y)
        for i in range(shape.T)
    ]

    def query(module: Any, points: int) -> np.ndarray:
        unknown = np.full(points, np.nan)
        return module.BatchBALD().query(x[:points], unknown, members, False, batch_size=10)

    return _sampled(*modules, query, shape.N, shape.N)


def small_text(name: str, shape: Shape) -> Race:
    """Its KimCNN on 60 tokens. The host has BALD alone."""
    import small_text as host

    items = [(torch.randint(1, 1000, (60,)), i % shape.C) for i in range(shape.N)]
    data = host.PytorchTextClassificationDataset(
        items, range(1000), target_labels=np.arange(shape.C)
    )
    clf = host.KimCNNClassifier(shape.C, False, torch.randn(1000, 50), "cpu", num_epochs=1)
    quietly(lambda: clf.fit(data[np.arange(200)]))

    def query(module: Any, points: int) -> np.ndarray:
        strategy, pool = getattr(module, name, module.BALD)(shape.T), np.arange(points)
        return strategy.query(clf, data[pool], pool, pool[:0], pool[:0], 10)

    return _sampled("small_text", "small_text", query, 100, shape.N, exact=False)


def modal(name: str, shape: Shape) -> Race:
    """An MLP. The host has BALD alone."""
    from modAL.models import DeepActiveLearner
    from skorch import NeuralNetClassifier

    learner = DeepActiveLearner(NeuralNetClassifier(models.mlp([32, 256, 256, shape.C], 0.5)))
    x = torch.randn(shape.N, 32)

    def query(module: Any, points: int) -> np.ndarray:
        strategy = getattr(module, name, module.mc_dropout_bald)
        return strategy(learner, x[:points], 10, num_cycles=shape.T)[0]

    return _sampled("modal", "modAL.dropout", query, 2000, shape.N, exact=False)
