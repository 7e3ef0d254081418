"""The measures of quality beside scikit-learn's and by hand, and what the pictures hold."""

import pytest
import torch
from matplotlib.figure import Figure
from sklearn.metrics import brier_score_loss, log_loss

import flashbald as fb
from flashbald import metrics, plot
from pools import ensemble


def two_bins():
    """Four points at 0.9 of which two are right, and one at 0.6 that is."""
    yes = torch.tensor([[0.8, 1.0]] * 4 + [[0.6, 0.6]])
    return torch.stack([1 - yes, yes], -1), [1, 1, 0, 0, 1]


def test_proper_scores_equal_scikit_learns():
    logits, labels = ensemble(200, 7, 4), torch.randint(4, (200,))
    mean = logits.double().softmax(-1).mean(1)
    for pool in logits, logits.softmax(-1):
        assert metrics.nll(pool, labels) == pytest.approx(log_loss(labels, mean))
        assert metrics.brier(pool, labels) == pytest.approx(brier_score_loss(labels, mean))
    assert metrics.nll(torch.tensor([0.0, -2000]).expand(1, 2, 2), [1]) == pytest.approx(2000)


def test_calibration_error():
    assert metrics.calibration_error(*two_bins()) == pytest.approx(0.8 * 0.4 + 0.2 * 0.4)
    assert metrics.calibration_error(*two_bins(), bins=1) == pytest.approx(0.84 - 0.6)
    pool = ensemble(20_000, 5, 3)
    labels = pool.softmax(-1).mean(1).multinomial(1)[:, 0]
    assert metrics.calibration_error(pool, labels) < 0.015


def test_rejection():
    curve = metrics.rejection(*two_bins(), scores=[0, 1, 3, 3, 2])
    assert curve.rejected.tolist() == pytest.approx([0, 0.4, 0.6, 0.8])
    assert curve.accuracy.tolist() == pytest.approx([0.6, 1, 1, 1])


def test_coverage():
    moments = fb.regression.moments(torch.tensor([-3.0, 3.0]).expand(20_000, 2), 16)
    assert metrics.coverage(moments, 5 * torch.randn(20_000, 1), 0.8) == pytest.approx(
        0.8, abs=0.01
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [([0, 1], r"shape \[5\]"), ([0, 0, 2, 0, 0], "row 2"), ([0.5] * 5, "whole")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.nll(two_bins()[0], labels)


def test_bands_and_draws_are_sorted_by_x():
    x, outputs = torch.tensor([[1.0], [0.0]]), torch.tensor([[7.0, 13.0], [-3.0, 3.0]])[..., None]
    axes = plot.bands(x, fb.regression.moments(outputs, 16), 0.6826895, axes=Figure().subplots())
    spans = [band.get_paths()[0].vertices[:, 1] for band in axes.collections]
    assert [y for span in spans for y in (span.min(), span.max())] == pytest.approx(
        [-3, 13, 3, 15, -5, 7]
    )
    plot.draws(x, outputs, axes=axes)
    assert [line.get_ydata().tolist() for line in axes.lines] == [[0, 10], [-3, 7], [3, 13]]
    with pytest.raises(ValueError, match="one output"):
        plot.draws(x, torch.zeros(2, 2, 2), axes=axes)


def test_the_reliability_diagram():
    axes = plot.reliability(*two_bins(), axes=Figure().subplots())
    assert axes.lines[-1].get_xydata().flatten().tolist() == pytest.approx([0.6, 1, 0.9, 0.5])


def test_the_gains_of_a_batch():
    batch = fb.select(ensemble(50, 9, 3), 6, method=fb.BatchBALD(4))
    *bars, shade = plot.gains(batch, axes=Figure().subplots()).patches
    assert [bar.get_height() for bar in bars] == batch.gains.tolist()
    assert shade.get_x() == 4.5
