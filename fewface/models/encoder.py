"""What every encoder gives: its last feature map and its embedding."""

from typing import NamedTuple

from torch import Tensor, nn


class Features(NamedTuple):
    maps: Tensor  # [..., channels, height, width]
    embedding: Tensor  # [..., width]

    def select(self, rows: Tensor | slice) -> "Features":
        return Features(self.maps[rows], self.embedding[rows])


class Encoder(nn.Module):
    """Maps floats [N, C, S, S] in [0, 1] to Features.

    An encoder ends in a BatchNorm without weights. Its running mean is the centre that embeddings
    are measured from: learned with the other statistics, and never taken from a test set.
    """

    channels: int
    width: int

    def forward(self, images: Tensor) -> Features:
        raise NotImplementedError
