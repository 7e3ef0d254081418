"""The examples run, and the playground answers the clicks that Qt delivers to its window."""

import re
import runpy
import sys
import time
from pathlib import Path

import pytest
import torch
from matplotlib import image, pyplot
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from torch import nn

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("digits", "BatchBALD: 8 distinct"),
        ("regression", "tanh: deviation"),
        ("calibration", r"nll: 0\."),
    ],
)
def test_an_example_draws_its_picture(name, says, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "new/picture.png")])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert re.search(says, capsys.readouterr().out)
    assert image.imread(sys.argv[1]).std() > 0.05


@pytest.fixture
def playground(monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    monkeypatch.setattr("matplotlib._c_internal_utils.display_is_valid", lambda: True)
    pyplot.switch_backend("qtagg")
    window = runpy.run_path(str(EXAMPLES / "playground.py"))["Playground"]()
    window.figure.show()
    yield window
    window.timer.stop()
    pyplot.close("all")
    pyplot.switch_backend("agg")


def click(window, x, y):
    canvas = window.figure.canvas
    place = QPoint(round(x), round(canvas.height() - y))
    QTest.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=place)


def choose(window, name, option):
    (label,) = (text for text in window.switches[name].labels if text.get_text() == option)
    click(window, *label.get_window_extent().get_points().mean(0))
    wait(window, 25)


def wait(window, steps):
    """The window's own timer does the training."""
    target, deadline = window.steps + steps, time.monotonic() + 120
    while window.steps < target:
        assert time.monotonic() < deadline
        QTest.qWait(5)


def test_the_playground(playground):
    wait(playground, 100)
    assert abs(playground.moments.mean[150] + 2) > 1  # at x = 2
    for x in 1.9, 2, 2.1:
        click(playground, *playground.axes.transData.transform((x, -2)))
    assert playground.points[4] == pytest.approx((2, -2), abs=0.02)
    wait(playground, 200)
    assert abs(playground.moments.mean[150] + 2) < 0.3

    def roughness():
        return playground.draws.diff(2, 0).abs().mean()

    smooth = roughness()
    choose(playground, "masks", "independent")
    assert roughness() > 10 * smooth
    assert playground.moments.aleatoric.unique().numel() == 1
    choose(playground, "noise", "heteroscedastic")
    assert playground.moments.aleatoric.unique().numel() > 100
    choose(playground, "activation", "tanh")
    choose(playground, "input", "dropout")
    first, _, activation, *_ = playground.learner.model
    assert first.p > 0 and isinstance(activation, nn.Tanh)
    assert len(playground.points) == 6

    click(playground, *playground.clear.ax.bbox.get_points().mean(0))
    playground.advance()
    assert playground.points == []
    assert torch.isfinite(playground.moments.variance).all()
