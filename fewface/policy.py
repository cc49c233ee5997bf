"""What a device will do for a server that it does not trust with its faces."""

from pydantic import Field, PositiveFloat, PositiveInt

from fewface.refusals import Refusal, Refused
from fewface.settings import Settings


class Floor(Settings):
    """The least that must go into an update, so that it is never close to one face's gradient."""

    faces: PositiveInt = Field(8, description="Distinct faces that an objective needs, or it sits out.")
    batch: PositiveInt = Field(8, description="Images that an objective must draw for each step.")
    steps: PositiveInt = Field(4, description="Steps in a round.")
    min_lr: PositiveFloat = Field(1e-5, description="With less, all steps would be taken at one point.")
    max_lr: PositiveFloat = Field(0.5, description="With more, one step could drown the others.")

    def check_steps(self, steps: int, lr: float, weight_decay: float) -> None:
        if steps < self.steps:
            raise Refused(Refusal.TOO_REVEALING, f"The round has {steps} steps; floor.steps is {self.steps}.")
        if not self.min_lr <= lr <= self.max_lr:
            bounds = f"floor.min_lr and floor.max_lr allow {self.min_lr:g} to {self.max_lr:g}"
            raise Refused(Refusal.TOO_REVEALING, f"The round's learning rate is {lr:g}; {bounds}.")
        if lr * weight_decay > 0.1:
            raise Refused(
                Refusal.TOO_REVEALING, "The round's weight decay would wipe all but its last steps."
            )

    def check_batch(self, objective: str, images: int) -> None:
        if images < self.batch:
            detail = f"'{objective}' draws {images} images a step; floor.batch is {self.batch}."
            raise Refused(Refusal.TOO_REVEALING, detail)
