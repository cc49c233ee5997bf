"""FedProx (Li et al., 2020). Half the squared distance from the global model keeps a client from drifting.

The objective's `weight` is the paper's mu.
"""

import torch
from torch import Tensor

from fewface.models.encoder import Features
from fewface.objective import Batch, Objective


class FedProx(Objective):
    name = "fedprox"
    draws_faces = False

    def loss(self, features: Features, batch: Batch) -> Tensor:
        start = self.network.stored
        gaps = [each - start[name].to(each.device) for name, each in self.network.named_parameters()]
        # A part that has not moved stays out of the graph, or weight decay would start on it.
        moved = (gap.square().sum() for gap in gaps if gap.any())
        return sum(moved, torch.zeros((), device=self.network.device)) / 2
