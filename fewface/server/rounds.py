"""The round loop: sample, send, check, average, step, checkpoint."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count, islice
from statistics import median

import torch
from flwr.app import Message

from fewface.errors import UserError
from fewface.messages import Task, Update, count_bytes
from fewface.models.file import Weights
from fewface.models.network import part_of
from fewface.progress import note
from fewface.recipe import Round
from fewface.refusals import Refusal
from fewface.seeds import seeded
from fewface.server.aggregation import Size, average
from fewface.server.checkpoint import Checkpoint
from fewface.server.exchange import Exchange
from fewface.server.folder import Record, RunFolder
from fewface.server.replies import Unusable, read_update
from fewface.server.step import apply_changes

COLLAPSED_SPREAD = 0.02

# Sees each round before it is written, and may add to its record.
OnRound = Callable[[Record, Checkpoint], None]


@dataclass
class Attendance:
    """Who answered one round, and with what."""

    trained: list[str] = field(default_factory=list)
    sat_out: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    bytes_up: int = 0

    def updates(self, replies: Iterator[tuple[str, Message | None]], model: Weights) -> Iterator[Update]:
        for name, reply in replies:
            try:
                update = read_update(reply, model)
            except Unusable as reason:
                self.sat_out[name] = str(reason)
                if str(reason) != Refusal.NOTHING_TO_LEARN.reason:
                    note(f"Client {name} is left out of this round: {reason}.")
                continue
            self.trained.append(name)
            self.bytes_up += count_bytes(reply.content) if reply else 0
            for metric, value in update.metrics.items():
                self.metrics[metric].append(value)
            yield update

    @property
    def answered(self) -> int:
        return len(self.trained) + list(self.sat_out.values()).count(Refusal.NOTHING_TO_LEARN.reason)

    def record(self) -> Record:
        # Medians, so that one client cannot bend a curve or stop the run.
        metrics = {name: median(values) for name, values in self.metrics.items() if name != "passes"}
        return {
            "trained": self.trained,
            "sat_out": self.sat_out,
            "metrics": metrics,
            "passes": int(sum(self.metrics["passes"])),
            "bytes_up": self.bytes_up,
        }


def run_rounds(exchange: Exchange, folder: RunFolder, state: Checkpoint, on_round: OnRound) -> None:
    for round_ in islice(state.recipe.schedule(), state.round, None):
        started = time.monotonic()
        if round_.index == 0:
            state.moments, state.memory["typical"] = {}, None
        changes, record = _collect(exchange, state, round_)
        _stop_on_collapse(record, round_)
        weights = apply_changes(state.model.weights, changes, state.moments, round_)
        state.model, state.round = replace(state.model, weights=weights), round_.number
        state.untrained = sorted(set(state.untrained) - set(map(part_of, changes)))
        if round_.stage.snapshot and round_.index == round_.stage.rounds - 1:
            state.snapshots[round_.stage.name] = weights
        record["seconds"] = round(time.monotonic() - started, 3)
        on_round(record, state)
        folder.commit(state, record)
    _require_training(folder.records())
    state.trained_model().save(folder.model)


def _collect(exchange: Exchange, state: Checkpoint, round_: Round) -> tuple[Weights, Record]:
    recipe, model = state.recipe, state.model
    teacher = state.snapshots.get(round_.stage.teacher or "")
    content = Task(recipe, round_, model.info, model.weights, teacher).to_content()
    previous = Size(*state.memory["typical"]) if state.memory["typical"] else None
    for attempt in count():
        names = sample_clients(exchange.wait_for_clients(), round_, recipe.seed, attempt)
        attendance = Attendance()
        updates = attendance.updates(exchange.ask(names, content, round_.number), model.weights)
        changes, typical = average(updates, recipe.aggregation, previous)
        if not exchange.should_repeat(attendance.answered):
            break
    state.memory["typical"] = typical
    record = {"round": round_.number, "stage": round_.stage.name} | attendance.record()
    return changes, record | {"bytes_down": count_bytes(content) * len(names)}


def sample_clients(names: list[str], round_: Round, seed: int, attempt: int) -> list[str]:
    order = torch.randperm(len(names), generator=seeded(seed, round_.number, "sample", attempt))
    return sorted(names[position] for position in order[: round_.stage.clients].tolist())


def _stop_on_collapse(record: Record, round_: Round) -> None:
    if record["metrics"].get("spread", 1.0) < COLLAPSED_SPREAD:
        raise UserError(
            f"The embedding collapsed in round {round_.number}: every face now maps to one point. "
            f"Check that the faces are not blank or all alike, or lower stages.{round_.stage.name}.lr."
        )


def _require_training(records: list[Record]) -> None:
    if records and not any(record["trained"] for record in records):
        reasons = sorted({reason for record in records for reason in record["sat_out"].values()})
        raise UserError(
            f"No client trained in any round ({'; '.join(reasons[:3])}). "
            "Check that the data has the labels that the recipe's objectives read, and that `lr` is sane."
        )
