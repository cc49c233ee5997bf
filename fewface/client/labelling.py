"""A sitting at the label page: which face to ask about next, and the answers so far."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fewface.errors import UserError
from fewface.faces.classes import fold, fold_all
from fewface.faces.container import Faces
from fewface.inference.adaptation import Adaptation
from fewface.inference.enrolment import MAX_CLASSES
from fewface.inference.model import Model
from fewface.models.encoder import Features
from fewface.readers.columns import MISSING
from fewface.readers.cropper import Cropper
from fewface.readers.images import as_png, decode, is_blank, read_bytes
from fewface.readers.problems import Unusable
from fewface.readers.saved_labels import keys_of, read_saved, save_label

PORTRAIT = 256  # pixels
MOST_EXAMPLES, MOST_CANDIDATES = 500, 1500  # labelled and unlabelled faces that the next choice looks at


def usefulness(embeddings: Tensor, chances: Tensor, labels: Tensor) -> Tensor:
    """How many faces each one would stand for that no labelled face does yet (greedy facility location).

    Faces that are probably of a class with few labels count for more.
    """
    labelled = labels >= 0
    need = 1 / (1 + torch.bincount(labels[labelled], minlength=chances.shape[1])) ** 2
    directions = F.normalize(embeddings - embeddings.mean(0), dim=1)
    likeness = directions @ directions.T
    covered = F.pad(likeness[:, labelled], (1, 0)).amax(1)
    return (likeness - covered).clamp(min=0) @ (chances @ need)


class Labelling:
    """Faces are known by their row. Only those in the train split are asked about."""

    def __init__(self, data: Path, faces: Faces, model: Model, classes: list[str], cropper: Cropper) -> None:
        self.data, self.faces, self.network = data, faces, model.network
        self.cropper = cropper
        self.keys = keys_of(faces.columns)
        self.labels = faces.text("label").copy()
        # Only data that came with classes of its own hides the model's: an earlier sitting's do not.
        saved = read_saved(data)
        given = {
            label for key, label in zip(self.keys, self.labels, strict=True) if label and key not in saved
        }
        own = model.classes if given <= set(model.classes) else []
        self.classes = fold_all([*(classes or own), *faces.classes])
        self.embeddings = self.network.encode(faces.images).embedding
        self.passed = np.array([is_blank(crop) for crop in faces.images.numpy()])
        self.history: list[int] = []
        self.current = self._next()

    def state(self) -> dict[str, Any]:
        counts = Counter(self.labels)
        path, frame = ("", "") if self.current is None else self.keys[self.current]
        return {
            "face": self.current,
            "name": path + (f", frame {frame}" if frame else ""),
            "classes": [{"name": name, "count": counts[name]} for name in self.classes],
            "left": int(self._open().sum()),
            "can_undo": bool(self.history),
        }

    def answer(self, face: int, label: str | None) -> None:
        """No label skips the face. An answer about any face but the current one is from a stale page."""
        if face != self.current:
            raise UserError(
                "Another window has moved on, so that answer was not saved. Here is the next face."
            )
        if label is not None:
            if label not in self.classes:
                raise UserError("There is no such class. Add it first.")
            self._set(face, label)
        self.passed[face] = True
        self.history.append(face)
        self.current = self._next()

    def undo(self) -> None:
        if self.history:
            face = self.history[-1]
            if self.labels[face]:
                self._set(face, "")
            self.passed[face] = False
            self.current = self.history.pop()

    def add_class(self, name: str) -> None:
        if (
            fold(name) in MISSING
            or len(name) > 60
            or not name.isprintable()
            or len(self.classes) >= MAX_CLASSES
        ):
            raise UserError(
                "Give the class a name of up to 60 letters, and not one that tables use for 'missing'."
            )
        self.classes = fold_all([*self.classes, name])

    def portrait(self, face: int) -> bytes:
        """Large and in colour where the face has a file of its own."""
        crop = self.faces.images[face].numpy()
        with suppress(Unusable):
            folder = self.data if self.data.is_dir() else self.data.parent
            pixels = decode(read_bytes(folder / self.keys[face][0]))
            if np.array_equal(self.cropper.only_face(pixels), crop):  # and not some other file of that name
                crop = replace(self.cropper, size=PORTRAIT, colour=True).only_face(pixels)
        return as_png(crop)

    def _set(self, face: int, label: str) -> None:
        save_label(self.data, self.keys[face], label)
        self.labels[[key == self.keys[face] for key in self.keys]] = label

    def _open(self) -> np.ndarray:
        return (self.labels == "") & ~self.passed

    @torch.no_grad()
    def _next(self) -> int | None:
        candidates = _at_most(MOST_CANDIDATES, self._open())
        if not len(candidates) or not self.classes:
            return next(iter(candidates.tolist()), None)
        rows = np.concatenate([candidates, _at_most(MOST_EXAMPLES, self.labels != "")])
        labels = torch.tensor([self.classes.index(name) if name else -1 for name in self.labels[rows]])
        embeddings, head = self.embeddings[rows.tolist()], Adaptation(self.network, self.classes)
        features = Features(embeddings[:, :0], embeddings)
        chances = head.classify(head.enrol(features, labels, len(self.classes)), features).softmax(1)
        scores = usefulness(embeddings.cpu(), chances.cpu(), labels)
        return int(candidates[int(scores[: len(candidates)].argmax())])


def _at_most(count: int, mask: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(mask)
    return rows[:: 1 + len(rows) // count]
