"""Click to add points to a regression, and watch the network train and its bands move.

Usage: python examples/playground.py
"""

import torch
from matplotlib import pyplot
from matplotlib.backend_bases import MouseButton, MouseEvent
from matplotlib.widgets import Button, RadioButtons
from torch import nn

import flashbald as fb
from flashbald import plot

CHOICES = {
    "noise": ("homoscedastic", "heteroscedastic"),
    "masks": ("shared", "independent"),
    "activation": ("ReLU", "tanh"),
    "input": ("no dropout", "dropout"),
}
NOISE, RATE, WIDTH, STEPS_A_FRAME = 0.15**2, 0.1, 128, 25
GRID = torch.linspace(-4, 4, 200)[:, None]


class Learner:
    def __init__(self, settings: dict[str, str]) -> None:
        activation = nn.ReLU if settings["activation"] == "ReLU" else nn.Tanh
        self.noise = "predicted" if settings["noise"] == "heteroscedastic" else NOISE
        self.rates = {"1": RATE * (settings["input"] == "dropout"), "4": RATE, "7": RATE}
        self.model = nn.Sequential(
            *(nn.Dropout(self.rates["1"]), nn.Linear(1, WIDTH), activation()),
            *(nn.Dropout(RATE), nn.Linear(WIDTH, WIDTH), activation()),
            *(nn.Dropout(RATE), fb.regression.HeteroscedasticHead(WIDTH)),
        )
        self.optimiser = torch.optim.Adam(self.model.parameters(), 2e-3)

    def train(self, points: torch.Tensor) -> None:
        # Copies of a few points see different masks, which steadies the steps.
        x, y = points.repeat(max(1, 128 // len(points)), 1).T
        prior = {"length_scale": 0.3, "size": len(points), "rates": self.rates}
        for _ in range(STEPS_A_FRAME):
            output = self.model(x[:, None])
            if self.noise == "predicted":
                loss = fb.regression.heteroscedastic_loss(output, y)
            else:
                loss = (output[:, 0] - y).square().mean() / (2 * NOISE)
            self.optimiser.zero_grad()
            (loss + fb.variational.regulariser(self.model, **prior)).backward()
            self.optimiser.step()

    def sample(self, masks: str) -> tuple[torch.Tensor, fb.regression.Moments]:
        outputs = fb.sample(self.model, GRID, masks=masks, seed=0)
        means = outputs[..., 0]
        return means, fb.regression.moments(
            outputs if self.noise == "predicted" else means, self.noise
        )


class Playground:
    def __init__(self) -> None:
        self.figure = pyplot.figure("flashbald", figsize=(10, 5.5))
        self.axes = self.figure.add_axes((0.25, 0.07, 0.73, 0.86))
        self.points = [(-2.0, -0.5), (-1.5, 0.3), (-1.0, 0.6)]
        self.switches = {}
        for i, (name, options) in enumerate(CHOICES.items()):
            place = self.figure.add_axes((0.02, 0.78 - 0.2 * i, 0.18, 0.13), title=name)
            self.switches[name] = RadioButtons(place, options)
            if name != "masks":  # They change the sampling alone.
                self.switches[name].on_clicked(self.restart)
        self.clear = Button(self.figure.add_axes((0.02, 0.07, 0.18, 0.07)), "clear points")
        self.clear.on_clicked(lambda _: (self.points.clear(), self.restart()))
        self.figure.canvas.mpl_connect("button_press_event", self.add)
        self.restart()
        self.timer = self.figure.canvas.new_timer(30, [(self.advance, (), {})])
        self.timer.start()

    def restart(self, _: object = None) -> None:
        self.learner = Learner({name: one.value_selected for name, one in self.switches.items()})
        self.steps = 0

    def add(self, event: MouseEvent) -> None:
        if event.inaxes is self.axes and event.button is MouseButton.LEFT:
            self.points.append((event.xdata, event.ydata))

    def advance(self) -> None:
        points = torch.tensor(self.points, dtype=torch.float32).view(-1, 2)
        if len(points):
            self.learner.train(points)
            self.steps += STEPS_A_FRAME
        self.draws, self.moments = self.learner.sample(self.switches["masks"].value_selected)
        for artist in [*self.axes.lines, *self.axes.collections]:
            artist.remove()
        plot.bands(GRID, self.moments, axes=self.axes)
        plot.draws(GRID, self.draws, 3, axes=self.axes)
        self.axes.plot(*points.T.numpy(), "ko", markersize=5)
        self.axes.set(xlim=(-4, 4), ylim=(-3, 3), title=f"Click to add a point. Step {self.steps}")
        self.figure.canvas.draw_idle()


if __name__ == "__main__":
    pyplot.rcParams["toolbar"] = "none"
    playground = Playground()
    pyplot.show()
