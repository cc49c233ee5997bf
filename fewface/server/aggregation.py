"""The weighted mean of a round's updates, summed as they arrive, with a limit on any one client's say."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from statistics import median_low
from typing import NamedTuple

import torch

from fewface.messages import Update
from fewface.models.file import Weights
from fewface.models.network import is_statistic
from fewface.recipe import Aggregation

# A stage's first round has no earlier one to be measured against, so it holds this many updates back.
WINDOW = 16


class Size(NamedTuple):
    """Statistics move much further than parameters do, so the two have their own norms."""

    parameters: float
    statistics: float
    faces: float

    @classmethod
    def of(cls, update: Update) -> "Size":
        norms: dict[bool, list[float]] = {False: [], True: []}
        for name, change in update.changes.items():
            norms[is_statistic(name)].append(torch.linalg.vector_norm(change).item())
        return cls(math.hypot(*norms[False]), math.hypot(*norms[True]), update.faces)

    @classmethod
    def median(cls, sizes: list["Size"]) -> "Size":
        return cls(*map(median_low, zip(*sizes, strict=True)))


def average(
    updates: Iterator[Update], limits: Aggregation, typical: Size | None
) -> tuple[Weights, Size | None]:
    """The mean change of each tensor over the clients that trained it, and this round's median size."""
    if typical is None:
        first = list(islice(updates, WINDOW))
        if not first:
            return {}, None
        typical, updates = Size.median([Size.of(update) for update in first]), chain(first, updates)
    sums: Weights = {}
    weights: dict[str, float] = defaultdict(float)
    sizes = []
    for update in updates:
        sizes.append(size := Size.of(update))
        weight = min(size.faces, limits.weight_cap * typical.faces)
        parameters = _shrink(size.parameters, typical.parameters, limits.clip)
        statistics = _shrink(size.statistics, typical.statistics, limits.clip)
        for name, change in update.changes.items():
            if name not in sums:
                sums[name] = torch.zeros_like(change)
            sums[name].add_(change, alpha=weight * (statistics if is_statistic(name) else parameters))
            weights[name] += weight
    return {name: total / weights[name] for name, total in sums.items()}, Size.median(
        sizes
    ) if sizes else typical


def _shrink(norm: float, typical: float, clip: float | None) -> float:
    return 1.0 if clip is None or norm <= clip * typical else clip * typical / norm
