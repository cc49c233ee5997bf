"""Learning without Forgetting (Li and Hoiem, 2016). The model keeps giving the teacher's answers.

With `teacher: start`, what the starting model knew outlasts a federation that has no labels for it.
"""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.models.encoder import Features
from fewface.objective import Batch, Objective


class Retain(Objective):
    name = "retain"

    class Settings(Objective.Settings):
        # Wide, so that the views stand in for faces that this client lacks.
        strength: NonNegativeFloat = 1.5

    def build(self) -> None:
        # No step moves it here. Naming it keeps it in the model, and a steady embedding keeps it right.
        if self.recipe.units:
            self.network.output("units", self.recipe.units)

    @torch.no_grad()
    def draw(self, generator: Generator) -> Batch:
        views = augment(self.client.pixels(self.sample(generator)), generator, self.settings.strength)
        return {"images": views, "answers": self.client.teacher(views).embedding}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        return F.mse_loss(features.embedding, batch["answers"])
