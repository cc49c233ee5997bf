"""From a stream of pictures to a stream of rows, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import torch

from fewface.inference.inputs import Picture
from fewface.inference.readout import Readout
from fewface.inference.tracking import Tracker
from fewface.models.network import PIXELS_A_BATCH
from fewface.readers.cropper import Cropper, Found
from fewface.readers.images import is_blank
from fewface.readers.problems import Problem

if TYPE_CHECKING:
    from fewface.readers.detector import Placement

MIN_CONFIDENCE = 0.6
PIXELS_WAITING = 8 * 640 * 480  # of whole pictures, before their faces are read


@dataclass(frozen=True)
class Prediction:
    """`label` is the likeliest class if `status` is "ok" or "unsure", and otherwise empty."""

    path: str
    frame: int | None
    face: int | None
    status: Literal["ok", "unsure", "no_face", "unreadable"]
    label: str = ""
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    measures: dict[str, float] = field(default_factory=dict)  # action units and the like
    place: "Placement | None" = field(default=None, repr=False)


class _Seen(NamedTuple):
    picture: Picture
    faces: dict[int, Found]  # by number


def predict_stream(
    readout: Readout, pictures: Iterable[Picture], cropper: Cropper, min_confidence: float, live: bool = False
) -> Iterator[tuple[Picture, list[Prediction]]]:
    """Each picture with its rows. A `live` picture is answered at once, and others in batches."""
    most_faces = max(1, PIXELS_A_BATCH // cropper.size**2)
    waiting: list[_Seen] = []
    faces = pixels = 0
    for seen in _look(pictures, cropper):
        waiting.append(seen)
        faces += len(seen.faces) or 1
        pixels += 0 if isinstance(image := seen.picture.pixels, Problem) else image.shape[0] * image.shape[1]
        if live or faces >= most_faces or pixels >= PIXELS_WAITING:
            yield from _answer(readout, waiting, min_confidence)
            waiting, faces, pixels = [], 0, 0
    yield from _answer(readout, waiting, min_confidence)


def _look(pictures: Iterable[Picture], cropper: Cropper) -> Iterator[_Seen]:
    tracker = Tracker(0)
    for picture in pictures:
        if not picture.frame:
            tracker = Tracker(picture.rate)
        found = []
        if not isinstance(picture.pixels, Problem):
            found = cropper.faces_in(picture.pixels, video=picture.frame is not None, is_crop=picture.is_crop)
        found = [face for face in found if not is_blank(face.crop)]
        places = [face.place for face in found if face.place]
        numbers = tracker.numbers(places, picture.frame or 0) if places else range(len(found))
        yield _Seen(picture, dict(sorted(zip(numbers, found, strict=True))))


def _answer(
    readout: Readout, batch: list[_Seen], min_confidence: float
) -> Iterator[tuple[Picture, list[Prediction]]]:
    crops = [face.crop for seen in batch for face in seen.faces.values()]
    with torch.no_grad():
        read = readout(torch.from_numpy(np.stack(crops)).to(readout.network.device) / 255) if crops else {}
    answers = zip(*(values.tolist() for values in read.values()), strict=True)
    for picture, faces in batch:
        rows = []
        for number, face in faces.items():
            measures = dict(zip(read, next(answers), strict=True))
            chances = dict(zip(readout.classes, measures.pop("probabilities", []), strict=True))
            label = max(chances, key=chances.__getitem__, default="")
            status: Literal["ok", "unsure"] = "ok" if chances.get(label, 1) >= min_confidence else "unsure"
            where = picture.path, picture.frame, number
            rows.append(Prediction(*where, status, label, chances.get(label), chances, measures, face.place))
        unread = isinstance(picture.pixels, Problem)
        yield (
            picture,
            rows or [Prediction(picture.path, picture.frame, None, "unreadable" if unread else "no_face")],
        )
