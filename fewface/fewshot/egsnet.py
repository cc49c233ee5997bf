"""EGS-Net, from When Facial Expression Recognition Meets Few-Shot Learning (Zou et al., 2022).

An emotion branch and a similarity branch first share one encoder. Then each has its own, and they take turns:
one trains on its own loss and on this one, which draws it toward the other's embedding.
"""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.models.encoder import Features
from fewface.objective import Batch, Client, Objective


class Mimic(Objective):
    """Squared distance from the teacher's embedding, with a weight that falls to nothing over the turn."""

    name = "mimic"

    def prepare(self, client: Client) -> Tensor:
        return client.labelled

    @torch.no_grad()
    def draw(self, generator: Generator) -> Batch:
        views = augment(self.client.pixels(self.sample(generator)), generator)
        return {"images": views, "taught": self.client.teacher(views).embedding}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        return (1 - self.client.progress) * F.mse_loss(features.embedding, batch["taught"])
