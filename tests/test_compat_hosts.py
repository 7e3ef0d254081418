"""The adapters inside their hosts' own loops."""

import pickle

import numpy as np
import pytest
import skactiveml.pool
import skorch
import small_text
import torch
from baal.active import ActiveLearningDataset, ActiveLearningLoop, heuristics
from modAL.models import ActiveLearner, Committee, DeepActiveLearner
from skactiveml.classifier import ParzenWindowClassifier, SklearnClassifier
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from small_text.integrations.pytorch.classifiers.factories import KimCNNFactory
from torch import nn

import flashbald as fb
from flashbald.compat import baal, modal
from flashbald.compat import skactiveml as our_skactiveml
from flashbald.compat import small_text as our_small_text
from pools import ensemble

P = ensemble(40, 12, 3).double().softmax(-1).numpy()
X = np.random.default_rng(0).normal(size=(80, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)
NCT = P.transpose(0, 2, 1)


@pytest.mark.parametrize(
    "values",
    [NCT, np.log(NCT), NCT / 2, NCT.astype(np.float32)],
    ids=["probs", "logits", "unnormalised", "float32"],
)
def test_baal_scores_equal_the_hosts(values):
    found, expected = (m.BALD().get_ranks(values) for m in (baal, heuristics))
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
    assert found[1].dtype == expected[1].dtype
    assert found[0][:5].tolist() == expected[0][:5].tolist()


def test_for_baal_one_output_stands_for_two_classes():
    p = NCT[:, :1]
    expected = heuristics.BALD().compute_score(np.concatenate([1 - p, p], 1))
    for values in p, np.log(p / (1 - p)):
        np.testing.assert_allclose(baal.BALD().compute_score(values), expected, atol=1e-5)


def test_baal_takes_maps_and_generators():
    maps = np.random.default_rng(0).normal(size=(6, 3, 4, 5, 7))
    found, expected = (
        m.BALD(reduction="mean").get_ranks(x for x in (maps[:2], maps[2:]))
        for m in (baal, heuristics)
    )
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)


@pytest.mark.parametrize("method", ["bald", "batchbald"])
def test_baals_loop_labels_our_picks(method):
    data, heuristic = (
        ActiveLearningDataset(list(range(40))),
        baal.BALD() if method == "bald" else baal.BatchBALD(4),
    )
    loop = ActiveLearningLoop(
        data, lambda pool: NCT[[pool[i] for i in range(len(pool))]], heuristic, 4
    )
    for _ in range(3):
        before = data.labelled.copy()
        assert loop.step()
        expected = fb.select(P, 4, method=method, exclude=before).indices
        assert set(np.flatnonzero(data.labelled & ~before)) == set(expected.tolist())
    assert sorted(heuristic(NCT)) == list(range(40))


def test_batch_bald_utilities_equal_the_hosts():
    found, expected = (
        m.batch_bald(P.swapaxes(0, 1), 4, 1000, 0) for m in (our_skactiveml, skactiveml.pool)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_utilities_point_at_the_picks_past_saturation():
    sure = np.eye(3)[np.random.default_rng(0).integers(3, size=(5, 30))]
    picks = np.nanargmax(our_skactiveml.batch_bald(sure, 20), 1)
    assert len(set(picks)) == 20


def wrapped(model):
    return SklearnClassifier(model, classes=[0, 1, 2], random_state=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "candidates", [None, np.arange(30, 60), X[40:]], ids=["all", "some", "new"]
)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (wrapped(BaggingClassifier(LogisticRegression(), random_state=0)), {}),
        (wrapped(RandomForestClassifier(10, min_samples_leaf=3, random_state=0)), {}),
        ([wrapped(LogisticRegression(C=c)) for c in (0.1, 1, 100)], {}),
        (
            ParzenWindowClassifier(classes=[0, 1, 2], class_prior=1),
            {
                "sample_predictions_method_name": "sample_proba",
                "sample_predictions_dict": {"n_samples": 8, "random_state": 0},
            },
        ),
    ],
    ids=["bagging", "forest", "list", "sampled"],
)
def test_skactivemls_loop_gets_the_hosts_utilities(model, options, candidates):
    y = np.where(np.arange(80) < 15, Y, np.nan)
    mine, host = (
        clone(m.BatchBALD(1000, random_state=0, **options))
        for m in (our_skactiveml, skactiveml.pool)
    )
    for _ in range(2):
        given = {"ensemble": model, "candidates": candidates, "batch_size": 3}
        picks, found = mine.query(X, y, return_utilities=True, **given)
        expected = host.query(X, y, return_utilities=True, **given)[1]
        np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
        np.testing.assert_allclose(np.nanmax(found, 1), np.nanmax(expected, 1), atol=1e-4)
        assert (
            picks.tolist() == np.nanargmax(found, 1).tolist() == mine.query(X, y, **given).tolist()
        )
        y[picks] = Y[picks]


def texts():
    """Each text is there three times."""
    tokens = torch.randint(1, 20, (30, 60)).repeat(3, 1)
    items = [(row, int(row[0]) % 2) for row in tokens]
    return small_text.PytorchTextClassificationDataset(
        items, range(20), target_labels=np.arange(2)
    ), tokens


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["BALD", "BatchBALD"])
def test_small_texts_loop_gets_picks_under_shared_masks(name):
    data, tokens = texts()
    options = {
        "embedding_matrix": torch.randn(20, 8),
        "device": "cpu",
        "num_epochs": 2,
    }
    strategy = getattr(our_small_text, name)(30)
    learner = small_text.PoolBasedActiveLearner(KimCNNFactory("kim", 2, options), strategy, data)
    learner.initialize_data(np.arange(12), data.y[:12])
    for _ in range(2):
        torch.manual_seed(1)
        picks = learner.query(3)
        left = np.setdiff1d(np.arange(90), learner.indices_labeled)
        torch.manual_seed(1)
        learner.classifier.predict_proba(data[left])  # Its loader draws a number.
        expected = fb.select(
            fb.sample(learner.classifier.model, tokens[left], 30), 3, method=name.lower()
        )
        assert (picks % 30).tolist() == (left[expected.indices] % 30).tolist()
        learner.update(data.y[picks])
    with pytest.raises(small_text.PoolExhaustedException):
        learner.query(1000)


def test_small_text_takes_a_classifier_that_samples_for_itself():
    class Ensemble:
        def predict_proba(self, dataset, dropout_sampling):
            return P[dataset.x[:, 0], :dropout_sampling]

    data = small_text.SklearnDataset(np.arange(40)[:, None], np.zeros(40, int), np.arange(3))
    picks = our_small_text.BatchBALD(12).query(
        Ensemble(), data, np.arange(5, 40), np.arange(5), Y[:5], 4
    )
    assert picks.tolist() == fb.select(P, 4, exclude=range(5)).indices.tolist()


def deep_learner(strategy):
    layers = nn.Linear(4, 32), nn.Dropout(0.5), nn.Linear(32, 32), nn.Dropout(0.5), nn.Linear(32, 3)
    net = skorch.NeuralNetClassifier(
        nn.Sequential(*layers), criterion=nn.CrossEntropyLoss, train_split=None, verbose=0
    )
    return DeepActiveLearner(net, strategy)


@pytest.mark.parametrize("method", ["bald", "batchbald"])
@pytest.mark.parametrize(
    ("theirs", "options"),
    [
        ({}, {}),
        ({"dropout_layer_indexes": [4]}, {"sites": "3"}),
        ({"dropout_layer_indexes": [2], "logits_adaptor": lambda out, x: out[:, :2]}, None),
    ],
)
def test_modals_loop_gets_our_picks(method, theirs, options):
    learner = deep_learner(getattr(modal, f"mc_dropout_{method}"))
    x, y = torch.tensor(X), torch.tensor(Y)
    learner.teach(x[:10], y[:10])
    torch.manual_seed(1)
    picks, points, gains = learner.query(x, n_instances=3, return_metrics=True, **theirs)
    assert points.equal(x[picks])
    torch.manual_seed(1)
    model = learner.estimator.module_
    if options is None:
        model = nn.ModuleDict({"network": model})
        model.forward = lambda x: model.network(x)[:, :2]
    logits = fb.sample(model, x, 50, **{"sites": "network.1"} if options is None else options)
    expected = fb.select(logits, 3, method=method)
    assert picks.tolist() == expected.indices.tolist()
    np.testing.assert_allclose(gains, expected.gains, atol=1e-6)
    learner.teach(points, y[picks])
    assert pickle.loads(pickle.dumps(learner.query_strategy)) is learner.query_strategy


def test_modal_takes_a_committee_and_breaks_ties():
    members = [
        ActiveLearner(LogisticRegression(), X_training=X[i::8], y_training=Y[i::8])
        for i in range(4)
    ]
    committee = Committee(members, modal.mc_dropout_batchbald)
    expected = fb.select(committee.vote_proba(X), 3).indices.tolist()
    assert committee.query(X, n_instances=3)[0].tolist() == expected
    np.random.seed(0)
    copies = np.tile(X, (20, 1))
    picks = committee.query(copies, n_instances=3, random_tie_break=True)[0]
    first = fb.select(committee.vote_proba(copies), 3).indices.tolist()
    assert (picks % 80).tolist() == [i % 80 for i in first] != picks.tolist()
