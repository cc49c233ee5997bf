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
        if self._surely_a_crop(pixels) or (is_crop and self.cropped is None) or self.must_guess(pixels):
            return [self._whole(pixels)]
        from fewface.readers.detector import PHOTO_SIDES, VIDEO_SIDES, cut_out, find_faces, is_one_face

        if self._perhaps_a_crop(pixels) and is_one_face(pixels):
            return [self._whole(pixels)]
        places = find_faces(pixels, VIDEO_SIDES if video else PHOTO_SIDES)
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

    def must_guess(self, pixels: np.ndarray) -> bool:
        return self._perhaps_a_crop(pixels) and not detector_is_here()

    def _surely_a_crop(self, pixels: np.ndarray) -> bool:
        return max(pixels.shape[:2]) <= SURELY_A_CROP if self.cropped is None else self.cropped

    def _perhaps_a_crop(self, pixels: np.ndarray) -> bool:
        short, long = sorted(pixels.shape[:2])
        return self.cropped is None and SURELY_A_CROP < long <= min(PERHAPS_A_CROP, 1.25 * short)

    def _whole(self, pixels: np.ndarray) -> Found:
        return Found(as_crop(pixels, self.size, self.colour))
