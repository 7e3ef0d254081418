"""The networks that are timed."""

from itertools import pairwise

from torch import Tensor, nn


def _block(inputs: int, outputs: int, kernel: int, dropout: nn.Module) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel), dropout, nn.MaxPool2d(2), nn.ReLU()]


def _head(inputs: int, hidden: int, classes: int, p: float) -> list[nn.Module]:
    return [
        *(nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU()),
        *(nn.Dropout(p), nn.Linear(hidden, classes)),
    ]


def mnist_cnn(p: float = 0.5, dropout: type[nn.Module] = nn.Dropout2d) -> nn.Module:
    """The MNIST architecture of Kirsch, van Amersfoort and Gal (2019)."""
    return nn.Sequential(
        *_block(1, 32, 5, dropout(p)), *_block(32, 64, 5, dropout(p)), *_head(1024, 128, 10, p)
    )


def emnist_cnn() -> nn.Module:
    """The same paper's EMNIST architecture."""
    return nn.Sequential(
        *_block(1, 32, 3, nn.Dropout2d(0.5)),
        *_block(32, 64, 3, nn.Dropout2d(0.5)),
        *_block(64, 128, 3, nn.Dropout2d(0.5)),
        *_head(128, 512, 47, 0.5),
    )


def vgg(p: float = 0.3) -> nn.Module:
    """For 3 x 32 x 32 images: three stages of two convolutions, BatchNorm and channel dropout."""
    layers: list[nn.Module] = []
    for stage in (3, 32, 32), (32, 64, 64), (64, 128, 128):
        for inputs, outputs in pairwise(stage):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)]
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True), nn.Dropout2d(p)]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, *_head(2048, 256, 10, 0.5))


def mlp(widths: list[int], p: float, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    layers: list[nn.Module] = [nn.Flatten(), nn.Linear(widths[0], widths[1])]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [activation(), nn.Dropout(p), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers)


def strided_cnn() -> nn.Module:
    """For 3 x 30 x 30 images."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, 24, 40, 56]):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.Dropout2d(0.25), nn.SiLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(56, 10))


def group_norm_cnn() -> nn.Module:
    """For 3 x 32 x 32 images. Its normalisation is left to torch."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, 32, 64, 64]):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(4, outputs)]
        layers += [nn.ReLU(), nn.Dropout2d(0.2), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 10))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).relu()


def residual_cnn(width: int = 32, dropout: type[nn.Module] = nn.Dropout) -> nn.Module:
    def convolution(inputs: int = width) -> list[nn.Module]:
        return [nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]

    blocks = [_Residual(*convolution(), nn.ReLU(), dropout(0.1), *convolution()) for _ in "123"]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
    return nn.Sequential(*convolution(3), *blocks, *head)


class Gated(nn.Module):
    """It has a gate, a skip connection and LayerNorm, so little of it fuses."""

    def __init__(self, inputs: int, outputs: int, width: int = 144) -> None:
        super().__init__()
        self.value, self.gate = nn.Linear(inputs, width), nn.Linear(inputs, width)
        self.branch, self.head = nn.Linear(width, width), nn.Linear(width, outputs)
        self.norm, self.drop = nn.LayerNorm(width), nn.Dropout(0.3)

    def forward(self, x: Tensor) -> Tensor:
        h = self.value(x) * self.gate(x).sigmoid()
        return self.head(self.drop(self.norm(h + self.branch(self.drop(h)).tanh())))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(x).mean(1))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(32, 96, 2, batch_first=True, dropout=0.3), nn.Linear(96, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])
