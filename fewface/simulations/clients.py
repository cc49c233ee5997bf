"""The simulated clients, each with its own share of the faces."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from flwr.app import Context

from fewface.client.state import LocalState
from fewface.client.training import Participant
from fewface.faces.container import Faces
from fewface.recipe import Recipe
from fewface.simulations.partition import Clients


@dataclass(frozen=True)
class SimulatedClients:
    recipe: Recipe
    train: Faces
    clients: Clients
    folder: Path
    device: torch.device

    def __call__(self, context: Context) -> Participant:
        name = str(context.node_config["name"])
        # A client's name is the user's text, so it never becomes a path.
        state = LocalState(self.folder / "clients" / hashlib.sha256(name.encode()).hexdigest()[:16])
        return Participant(
            name, lambda info: self.train.select(self.clients[name]), state, self.device, self.recipe.floor
        )
