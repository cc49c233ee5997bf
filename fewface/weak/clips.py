"""Frames from labels that are given for a whole clip: multiple-instance learning with frame attention.

The frames, pooled by attention (Meng et al., 2019), must show the clip's class, and each one must show either
that or rest. The strongest frame has the clip's intensity, the weakest none, and neighbours differ little.
"""

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Generator, Tensor

from fewface.faces.augment import augment
from fewface.faces.classes import fold
from fewface.models.encoder import Features
from fewface.objective import Batch, Client, Objective
from fewface.weak.bags import Clips, frame_attention, pool
from fewface.weak.intensity import ordinal_loss
from fewface.weak.outputs import reading
from fewface.weak.targets import REST, known_mean


class FromClips(Objective):
    """Draws `batch` frames a step, `frames` from each of a few clips."""

    class Settings(Objective.Settings):
        frames: int = Field(8, ge=2, le=1024)
        strength: NonNegativeFloat = 1.0

    def use(self, clips: Clips, usable: Tensor) -> Tensor:
        """Draw only from the clips under the mask `usable`. Gives their rows."""
        self.clips, self.usable = clips, torch.where(usable)[0]
        return clips.rows[usable[clips.numbers]]

    def sample_clips(self, generator: Generator) -> tuple[Tensor, Tensor]:
        """Some clips, and their rows [clips, frames]. Long clips are drawn no more often than short ones."""
        turns = torch.arange(max(1, self.settings.batch // self.settings.frames)) % len(self.usable)
        chosen = self.usable[torch.randperm(len(self.usable), generator=generator)[turns]]
        return chosen, self.clips.spread(chosen, self.settings.frames, generator)


class ClipLabels(FromClips):
    name = "clips"

    class Settings(FromClips.Settings):
        # The class of a face at rest, which any clip may show besides its own.
        rest: str = REST
        either: NonNegativeFloat = 1.0
        intensity: NonNegativeFloat = 1.0
        # The pull of a clip's weakest frame to rest. Set 0 if clips are cut to the expression alone.
        trough: NonNegativeFloat = 1.0
        smoothness: NonNegativeFloat = 0.05

    def build(self) -> None:
        self.network.output("intensity", ["intensity"])
        if self.recipe.classes:
            self.classifier = self.network.output("classifier", self.recipe.classes)
            self.attention = frame_attention(self.network)

    def prepare(self, client: Client) -> Tensor:
        clips, rest = Clips(client.faces), fold(self.settings.rest)
        self.labels, self.peaks = clips.labels(client.classes), clips.intensities()
        self.rest = client.classes.index(rest) if rest in client.classes else None
        self.has_labels, self.has_peaks = bool((self.labels >= 0).any()), bool(self.peaks.isfinite().any())
        return self.use(clips, (self.labels >= 0) | self.peaks.isfinite())

    def draw(self, generator: Generator) -> Batch:
        chosen, rows = self.sample_clips(generator)
        views = augment(self.client.pixels(rows.flatten()), generator, self.settings.strength)
        return {"images": views, "labels": self.labels[chosen], "peaks": self.peaks[chosen]}

    def loss(self, features: Features, batch: Batch) -> Tensor:
        frames = features.embedding.unflatten(0, (-1, self.settings.frames))  # [clips, frames, width]
        loss = self._class_loss(frames, batch["labels"]) if self.has_labels else frames.new_zeros(())
        if self.has_peaks:
            loss = loss + self.settings.intensity * self._intensity_loss(frames, batch["peaks"])
        return loss

    def _class_loss(self, frames: Tensor, labels: Tensor) -> Tensor:
        known, labels = labels >= 0, labels.clamp(min=0)
        losses = F.cross_entropy(self.classifier(pool(frames, self.attention)), labels, reduction="none")
        if self.rest is not None:
            chances = self.classifier(frames).log_softmax(2)  # [clips, frames, classes]
            allowed = F.one_hot(labels, chances.shape[2]).bool()
            allowed[:, self.rest] = True
            either = -chances.masked_fill(~allowed[:, None], -torch.inf).logsumexp(2).mean(1)
            weakest = -chances[..., self.rest].amax(1)
            losses = losses + self.settings.either * either + self.settings.trough * weakest
        return known_mean(losses, known)

    def _intensity_loss(self, frames: Tensor, peaks: Tensor) -> Tensor:
        logits = self.network.output("intensity")(frames)[..., 0]  # [clips, frames]
        ends = ordinal_loss(logits.amax(1), peaks) + self.settings.trough * ordinal_loss(
            logits.amin(1), 0 * peaks
        )
        return ends + self.settings.smoothness * reading("intensity", logits).diff().square().mean()
