"""The optimiser of a client's round. Each round starts a new one."""

from torch import Tensor, optim

from fewface.recipe import Stage


def build_optimiser(stage: Stage, parameters: list[Tensor]) -> optim.Optimizer:
    if stage.optimiser == "sgd":
        return optim.SGD(parameters, stage.lr, weight_decay=stage.weight_decay)
    return optim.AdamW(parameters, stage.lr, weight_decay=stage.weight_decay, fused=True)
