"""A linear classifier over class names, trained by cross-entropy on a client's labelled faces.

The client's own label shares are added to the logits (logit adjustment, Menon et al., 2021),
so that a class which it lacks is not pushed down, and the shared classifier stays balanced.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.models.encoder import Features
from fewface.objective import Batch, Client, Objective


class Classifier(Objective):
    name = "classifier"

    class Settings(Objective.Settings):
        strength: NonNegativeFloat = 1.0
        balance: NonNegativeFloat = 1.0

    def build(self) -> None:
        self.classifier = self.network.output("classifier", self.recipe.classes)

    def prepare(self, client: Client) -> Tensor:
        counts = torch.bincount(client.labels[client.labelled], minlength=len(client.classes))
        self.log_shares = (counts + 0.1).log().to(client.device)
        return client.labelled

    def draw(self, generator: Generator) -> Batch:
        rows = self.sample(generator)
        views = augment(self.client.pixels(rows), generator, self.settings.strength)
        return {"images": views, "labels": self.client.labels[rows]}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        logits = self.classifier(features.embedding) + self.settings.balance * self.log_shares
        return F.cross_entropy(logits, batch["labels"])
