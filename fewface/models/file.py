"""The model file: safetensors, with everything else about the model as JSON in its metadata."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewface.errors import UserError
from fewface.files import write_atomically
from fewface.settings import Settings

FORMAT = 1
SEEN = "seen/"

Weights = dict[str, Tensor]


class Training(Settings):
    """One run that shaped a model."""

    data: str
    faces: int | None = None
    labelled: int | None = None
    classes: list[str] = []
    # The differential privacy that the run promised each client.
    epsilon: float | None = None
    delta: float | None = None


class Enrolment(Settings):
    """How a personal model was made. Without a `head`, what it learned is in its classifier."""

    shots: dict[str, int] = {}
    head: str | None = None
    temperature: PositiveFloat = 1.0
    # Of the faces that could be left out in turn: how many, and how many were then named rightly.
    left_out: int = 0
    right: int = 0
    # How many faces each output besides the classifier was fitted to.
    calibrated: dict[str, int] = {}

    @property
    def accuracy(self) -> float | None:
        """Leave-one-out, in percent."""
        return 100 * self.right / self.left_out if self.left_out else None


class ModelInfo(Settings):
    encoder: str = "small"
    size: int = Field(48, ge=16, le=512)
    colour: bool = False
    # The names behind each linear output of the embedding: "classifier", "units" and the like.
    outputs: dict[str, list[str]] = {}
    # The few-shot head that the model was trained for, if not the default.
    head: str | None = None
    trained_on: list[Training] = []
    enrolment: Enrolment | None = None

    @property
    def classes(self) -> list[str]:
        return self.outputs.get("classifier", [])


@dataclass(frozen=True)
class StoredModel:
    """Weights are named `encoder.*`, `classifier.*` and so on, by the part that they belong to."""

    info: ModelInfo
    weights: Weights = field(default_factory=dict)
    # Fingerprints of the "faces" and "people" that simulations trained it on. Never sent to a device.
    seen: dict[str, Tensor] = field(default_factory=dict)

    def tensors(self) -> Weights:
        return self.weights | {SEEN + kind: values for kind, values in self.seen.items()}

    def save(self, path: Path, *, private: bool = False) -> None:
        write_tensors(path, self.tensors(), self.info.model_dump(mode="json"), private=private)

    @classmethod
    def from_tensors(cls, info: ModelInfo, tensors: Weights) -> "StoredModel":
        weights = {name: v.float() for name, v in tensors.items() if not name.startswith(SEEN)}
        seen = {name.removeprefix(SEEN): v for name, v in tensors.items() if name.startswith(SEEN)}
        return cls(info, weights, seen)

    @classmethod
    def read(cls, path: Path) -> "StoredModel":
        tensors, header = read_tensors(path)
        model = cls.from_tensors(ModelInfo.parse(header, f"{path} is not a model file"), tensors)
        if not model.weights or not all(values.isfinite().all() for values in model.weights.values()):
            raise UserError(f"{path} is damaged: its weights are missing or not finite. Copy it again.")
        return model


def write_tensors(path: Path, tensors: Weights, header: dict[str, Any], *, private: bool = False) -> None:
    # One metadata key, since safetensors writes several in a random order.
    metadata = {"fewface": json.dumps({"format": FORMAT} | header)}
    packed = {name: values.detach().cpu().contiguous().clone() for name, values in tensors.items()}
    write_atomically(path, safetensors.torch.save(packed, metadata), private=private)


def read_tensors(path: Path) -> tuple[Weights, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})["fewface"])
            version = int(header.pop("format"))
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise UserError(
            f"{path} is truncated, damaged or not a safetensors file ({error}). Copy it again."
        ) from error
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} was not written by fewface. Name a run folder or its model file.") from error
    if version > FORMAT:
        raise UserError(
            f"{path} has format {version}, and this fewface reads up to {FORMAT}. Upgrade fewface."
        )
    return tensors, header
