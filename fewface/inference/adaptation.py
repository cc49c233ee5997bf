"""Logistic regression whose prior is the base model's classifier.

Weights start from what the classifier knows and move only as far as the examples justify, so one poor
shot does little harm and many good ones take over. A new class starts from the known ones that it resembles.
"""

import torch
from torch import Tensor

from fewface.fewshot.head import Fitted, Head, Support
from fewface.models.encoder import Features
from fewface.models.network import Network

# How far the prior lets a logit move, as a variance, for a class that the classifier knows and for a new one.
KNOWN, NEW = 1.0, 10.0
BIAS = 0.3
STEPS = 80


class Adaptation(Head):
    """A linear head on the plain embedding, so that what it learns can become the model's classifier."""

    def __init__(self, network: Network, classes: list[str]) -> None:
        super().__init__(network)
        known = network.info.classes
        self.base = torch.zeros(0, network.encoder.width + 1, device=network.device)
        if known:
            classifier = network.output("classifier")
            base = torch.cat([classifier.weight, classifier.bias[:, None]], 1).detach()
            self.base = base - base.mean(0)  # [known, width + 1]
        # [way, known]: 1 where a class is one that the classifier knows
        self.same = self.base.new_tensor([[name == other for other in known] for name in classes])
        self.is_known = self.same.any(1, keepdim=True)

    def describe(self, features: Features) -> Tensor:
        return features.embedding

    def fit(self, support: Support) -> Fitted:
        """The episodes are folds of one set: they share their faces, and differ in which are members."""
        embeddings = support.faces[0]
        faces = torch.cat([embeddings, torch.ones_like(embeddings[:, :1])], 1)  # [N, width + 1]
        resembles = support.shares.mT @ (faces @ self.base.T).softmax(-1)  # [folds, way, known]
        prior = torch.where(self.is_known, self.same, resembles) @ self.base  # [folds, way, width + 1]

        if not len(faces):
            return {"weight": prior[..., :-1], "bias": prior[..., -1]}

        scale = torch.full_like(faces[0], embeddings.square().sum(1).mean().clamp(min=1e-6).rsqrt().item())
        scale[-1] = BIAS
        # Every class counts alike, however many faces it has.
        present = (support.counts > 0).sum(1)
        targets = support.shares * (support.counts.sum(1) / present)[:, None, None]  # [folds, N, way]
        variance = torch.where(self.is_known, KNOWN, NEW)
        weights = prior + most_probable_change(faces * scale, faces @ prior.mT, targets, variance) * scale
        return {"weight": weights[..., :-1], "bias": weights[..., -1]}


def most_probable_change(faces: Tensor, logits: Tensor, targets: Tensor, variance: Tensor) -> Tensor:
    """The D that minimises cross_entropy(logits + faces @ D.T, targets) + |D|^2 / (2 variance), in each fold.

    Along the faces' principal axes the curvature has a diagonal bound (Böhning 1992), which sets each step.
    """
    _, spread, axes = torch.linalg.svd(faces.cpu(), full_matrices=False)
    spread, axes = spread.to(faces.device), axes.to(faces.device)
    faces, mass = faces @ axes.T, targets.sum(2, keepdim=True)
    curvature = mass.max() * spread.square() / 2 + 1 / variance  # [way, axes]
    change = ahead = faces.new_zeros(len(targets), *curvature.shape)
    for step in range(STEPS):
        errors = mass * (logits + faces @ ahead.mT).softmax(-1) - targets
        last, change = change, ahead - (errors.mT @ faces + ahead / variance) / curvature
        ahead = change + step / (step + 3) * (change - last)
    return change @ axes
