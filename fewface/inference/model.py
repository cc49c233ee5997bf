"""A model ready for use: embed faces, enrol classes, predict."""

from pathlib import Path

import torch

from fewface.hardware import choose_device
from fewface.models.file import StoredModel
from fewface.models.find import find_model
from fewface.models.network import Network


def load(name: str | Path, device: str | torch.device = "auto") -> "Model":
    """`name` is `starter`, a run folder, a .safetensors file or `timm:NAME`."""
    return Model(find_model(name), device)


class Model:
    def __init__(self, stored: StoredModel, device: str | torch.device = "auto") -> None:
        self.stored = stored
        self.network = Network(stored.info, stored.weights).to(choose_device(device))

    def save(self, path: str | Path) -> None:
        self.stored.save(Path(path).expanduser())
