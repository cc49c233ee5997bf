"""From a picture to the crops that a model takes, whether it is a whole photo or a crop already."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fewface.readers.cache import cache_folder
from fewface.readers.images import as_crop
from fewface.readers.problems import Problem, Unusable

if TYPE_CHECKING:
    from fewface.readers.detector import Placement

SURELY_A_CROP = 128  # pixels on the long side
PERHAPS_A_CROP = 256  # if it is also about square
FILLS_THE_PICTURE = 0.75


class Found(NamedTuple):
    crop: np.ndarray  # uint8 [channels, size, size]
    place: "Placement | None" = None  # None for the whole picture


def detector_is_here() -> bool:
    return bool(os.environ.get("FEWFACE_DETECTOR")) or any(cache_folder().glob("detector/*.onnx"))


@dataclass(frozen=True)
class Cropper:
    size: int = 48
    colour: bool = False
    cropped: bool | None = None
    largest_face: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return 3 if self.colour else 1, self.size, self.size

    def faces_in(self, pixels: np.ndarray, *, video: bool = False, is_crop: bool = False) -> list[Found]:
        """The largest first. Crops never need the detector: it is asked about doubtful ones if it is here."""
        side, doubtful = max(pixels.shape[:2]), self._perhaps_a_crop(pixels)
        if self.cropped or (self.cropped is None and (is_crop or side <= SURELY_A_CROP)):
            return [self._whole(pixels)]
        if doubtful and not detector_is_here():
            return [self._whole(pixels)]
        from fewface.readers.detector import PHOTO_SIDES, VIDEO_SIDES, cut_out, find_faces

        places = find_faces(pixels, VIDEO_SIDES if video else PHOTO_SIDES)
        if doubtful and places and abs(places[0].edge) >= FILLS_THE_PICTURE * side:
            return [self._whole(pixels)]
        return [Found(as_crop(cut_out(pixels, at, self.size), self.size, self.colour), at) for at in places]

    def only_face(self, pixels: np.ndarray, *, video: bool = False, is_crop: bool = False) -> np.ndarray:
        """The crop of a picture that is said to show one face. A bystander is never taken for that face."""
        found = self.faces_in(pixels, video=video, is_crop=is_crop)
        if not found and self._perhaps_a_crop(pixels):
            found = [self._whole(pixels)]
        if not found:
            raise Unusable(Problem.NO_FACE)
        if len(found) > 1 and not self.largest_face:
            raise Unusable(Problem.SEVERAL_FACES)
        return found[0].crop

    def _perhaps_a_crop(self, pixels: np.ndarray) -> bool:
        short, long = sorted(pixels.shape[:2])
        return self.cropped is None and long <= min(PERHAPS_A_CROP, 1.25 * short)

    def _whole(self, pixels: np.ndarray) -> Found:
        return Found(as_crop(pixels, self.size, self.colour))
