"""Pseudo-labels under the client's own class shares.

The teacher names each clean face, and the model must give that answer for a much altered view of it.
Clients are skewed, so each estimates its own shares by EM (Saerens et al., 2002) and adds them to the logits
of both: its guesses gain from the skew, and the shared classifier stays balanced. The shares stay local.
"""

import torch
from pydantic import Field, PositiveFloat
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.faces.container import UNLABELLED
from fewface.objective import Batch, Client
from fewface.weak.classifier import Classifier

# This much of the estimate stays with the client's labels, so that no class that it holds can die out.
ANCHOR = 0.1


class PseudoLabels(Classifier):
    name = "pseudo_labels"

    class Settings(Classifier.Settings):
        # Below 1, the teacher's answers are sharpened.
        temperature: PositiveFloat = 0.5
        # How far each batch moves the estimated shares. At 0 they stay even.
        adapt: float = Field(0.2, ge=0, le=1)

    shares: Tensor

    def build(self) -> None:
        super().build()
        classes = self.classifier.out_features
        self.register_buffer("shares", torch.full([classes], 1 / classes))

    def prepare(self, client: Client) -> Tensor:
        super().prepare(client)
        self.labelled_shares = self.log_shares.softmax(0)
        return torch.where(client.labels == UNLABELLED)[0]

    @torch.no_grad()
    def draw(self, generator: Generator) -> Batch:
        faces, teacher = self.client.pixels(self.sample(generator)), self.client.teacher
        logits = teacher.output("classifier")(teacher(faces).embedding)
        found = (logits + self.shares.log()).softmax(1).mean(0)
        self.shares.lerp_(found.lerp(self.labelled_shares, ANCHOR), self.settings.adapt)
        self.log_shares = self.shares.log()
        answers = ((logits + self.log_shares) / self.settings.temperature).softmax(1)
        return {"images": augment(faces, generator, self.settings.strength), "labels": answers}
