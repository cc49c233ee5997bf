"""The nearest class mean under a learned Mahalanobis distance (Mensink et al., 2013).

The metric is the inverse of the covariance within classes, shrunk towards the Euclidean one.
Labels may be soft, which lets expectation-maximisation fit it to disputed ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewface.fewshot.head import Fitted, Head, Support
from fewface.models.network import Network

# The Euclidean prior: worth this many faces, each this far from its class's mean in every direction.
PRIOR_FACES, PRIOR_VARIANCE = 100, 0.1
FOLDS = 5
MAX_CLASSES = 500  # past which a column cannot be one of expressions


class Mahalanobis(Head):
    name = "mahalanobis"

    def fit(self, support: Support) -> Fitted:
        faces, counts = support.faces, support.counts[..., None]
        means = support.members.mT @ faces / counts.clamp(min=1e-6)
        scatter = (faces * support.members.sum(2, keepdim=True)).mT @ faces - (counts * means).mT @ means
        prior = PRIOR_VARIANCE * torch.eye(faces.shape[2], device=faces.device)
        covariance = (scatter + PRIOR_FACES * prior) / (counts.sum(1, keepdim=True) + PRIOR_FACES)
        weight = torch.linalg.solve(covariance, means.mT).mT
        return {"weight": weight, "bias": -(weight * means).sum(2) / 2}


@torch.no_grad()
def second_opinion(network: Network, embedding: Tensor, members: Tensor, classes: list[str]) -> Tensor:
    """Log-probabilities [N, classes] for each face that owe nothing to its own row of `members`.

    They come from a metric fitted to the other faces, and from the classifier if it knows every class.
    """
    head, faces = Mahalanobis(network), F.normalize(embedding, dim=1).cpu()
    logits = torch.zeros_like(members)
    for fold in range(FOLDS):
        others = members.clone()
        others[fold::FOLDS] = 0
        fitted = head.fit(Support(faces[None], others[None]))
        logits[fold::FOLDS] = head.score(fitted, faces[None, fold::FOLDS])[0]
    if set(classes) <= set(network.info.classes):
        known = [network.info.classes.index(name) for name in classes]
        logits = (logits + network.output("classifier")(embedding)[:, known].cpu()) / 2
    return (logits + (members.sum(0) + 1).log()).log_softmax(1)
