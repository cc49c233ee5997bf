"""Numbers that follow each face from frame to frame."""

from itertools import count
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fewface.readers.detector import Placement

REACH = 1.0  # how far a face may have moved since it was last seen, in widths of itself
MEMORY_SECONDS = 2


class Tracker:
    """Goes by position alone: nobody is recognised, so someone who leaves and comes back is a new face."""

    def __init__(self, rate: float) -> None:
        self.memory = MEMORY_SECONDS * rate
        self.last_seen: dict[int, tuple[int, Placement, complex]] = {}  # frame, place and speed
        self.unused = count()

    def numbers(self, places: list["Placement"], frame: int) -> list[int]:
        """The closest pairs are matched first. New faces are numbered from the left."""
        self.last_seen = {n: seen for n, seen in self.last_seen.items() if frame - seen[0] <= self.memory}
        pairs = sorted(
            (abs(place.centre - old.centre - speed * min(frame - then, 10)) / abs(old.edge), row, number)
            for row, place in enumerate(places)
            for number, (then, old, speed) in self.last_seen.items()
        )
        matched: dict[int, int] = {}
        for distance, row, number in pairs:
            if distance <= REACH and row not in matched and number not in matched.values():
                matched[row] = number
        for row, place in sorted(enumerate(places), key=lambda each: each[1].centre.real):
            speed = 0j
            if row in matched:
                then, old, before = self.last_seen[matched[row]]
                speed = (before + (place.centre - old.centre) / (frame - then)) / 2
            else:
                matched[row] = next(self.unused)
            self.last_seen[matched[row]] = frame, place, speed
        return [matched[row] for row in range(len(places))]
