"""The default encoder: a residual net small enough to train on a device's CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fewface.models.encoder import Encoder, Features


def convolution(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Stage(nn.Module):
    """Widen, halve the resolution, then add a residual."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widen = convolution(inputs, outputs)
        self.residual = convolution(outputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        maps = F.max_pool2d(self.widen(maps), 2)
        return maps + self.residual(maps)


class Small(Encoder):
    channels = 128
    width = 128

    def __init__(self, size: int, colours: int) -> None:
        super().__init__()
        self.stem = convolution(colours, 16, kernel=5, stride=2)
        self.stages = nn.Sequential(Stage(16, 32), Stage(32, 64), Stage(64, self.channels))
        side = (size + 1) // 16
        self.project = nn.Linear(self.channels * side * side, self.width, bias=False)
        self.centre = nn.BatchNorm1d(self.width, affine=False)

    def forward(self, images: Tensor) -> Features:
        standardised = F.layer_norm(images, images.shape[1:], eps=1e-4)
        maps = self.stages(self.stem(standardised).contiguous(memory_format=torch.channels_last))
        return Features(maps, self.centre(self.project(maps.flatten(1)).float()))
