"""The optimiser of a client's round. Each round starts a new one."""

import math

import torch
from torch import Tensor, optim

from fewface.hardware import has_fast_bfloat16
from fewface.recipe import Stage

MUON_MOMENTUM = 0.9
# A matrix with fewer rows or columns is an output or a first layer, which AdamW suits better.
MUON_SIDE = 24


def build_optimiser(stage: Stage, parameters: list[Tensor]) -> optim.Optimizer:
    if stage.optimiser == "sgd":
        return optim.SGD(parameters, stage.lr, weight_decay=stage.weight_decay, fused=True)
    if stage.optimiser == "muon":
        return Muon(parameters, stage.lr, stage.weight_decay)
    return optim.AdamW(parameters, stage.lr, weight_decay=stage.weight_decay, fused=True)


class Muon(optim.Optimizer):
    """Muon (Jordan et al., 2024): a matrix moves along its momentum with all singular values made alike.

    It pays in long rounds. Torch's own takes neither convolutions nor the vectors, which go to Adam here.
    """

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float) -> None:
        matrices = [each for each in parameters if min(len(each), each[0].numel()) >= MUON_SIDE]
        others = [each for each in parameters if not any(each is matrix for matrix in matrices)]
        super().__init__([{"params": matrices}], {"lr": lr, "weight_decay": weight_decay})
        self.adam = optim.Adam([{"params": others}], lr, betas=(0.9, 0.99), fused=True)
        self.param_groups += self.adam.param_groups

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        self.adam.step()
        group = self.param_groups[0]
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            gradient = matrix.grad.flatten(1)
            momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(gradient))
            momentum.mul_(MUON_MOMENTUM).add_(gradient)
            direction = orthogonalise(gradient.add(momentum, alpha=MUON_MOMENTUM))
            # This size makes a step as large as AdamW's, so that both take the same `lr`.
            size = 0.2 * math.sqrt(max(gradient.shape))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(direction.reshape(matrix.shape), alpha=group["lr"] * size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    x = (matrix / (matrix.norm() + 1e-7)).to(torch.bfloat16 if has_fast_bfloat16(matrix.device) else None)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()
