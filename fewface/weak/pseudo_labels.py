"""Pseudo-labels under the client's own class shares.

The teacher names each clean face, and the model must give that answer for a much altered view of it.
Clients are skewed, so each estimates its own shares by EM (Saerens et al., 2002) and adds them to the logits
of both: its guesses gain from the skew, and the shared classifier stays balanced. The shares stay local.
The view must also pick out its own face among the teacher's embeddings, as in MoCo (He et al., 2020).
That takes no label, and keeps the detail that wrong guesses would erase.
"""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.faces.container import UNLABELLED
from fewface.models.encoder import Features
from fewface.objective import Batch, Client
from fewface.weak.classifier import Classifier

# This much of the estimate stays with the client's labels, so that no class that it holds can die out.
ANCHOR = 0.1
CONTRAST_TEMPERATURE = 0.2


class PseudoLabels(Classifier):
    name = "pseudo_labels"

    class Settings(Classifier.Settings):
        # Below 1, the teacher's answers are sharpened.
        temperature: PositiveFloat = 0.5
        # How far each batch moves the estimated shares. At 0 they stay even.
        adapt: float = Field(0.2, ge=0, le=1)
        contrast: NonNegativeFloat = 0.5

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
        keys = teacher(faces).embedding
        logits = teacher.output("classifier")(keys)
        found = (logits + self.shares.log()).softmax(1).mean(0)
        self.shares.lerp_(found.lerp(self.labelled_shares, ANCHOR), self.settings.adapt)
        self.log_shares = self.shares.log()
        answers = ((logits + self.log_shares) / self.settings.temperature).softmax(1)
        return {"images": augment(faces, generator, self.settings.strength), "labels": answers, "keys": keys}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        similarity = F.normalize(features.embedding) @ F.normalize(batch["keys"]).T / CONTRAST_TEMPERATURE
        own_face = similarity.log_softmax(1).diagonal()
        return super().loss(features, batch) - self.settings.contrast * own_face.mean()
