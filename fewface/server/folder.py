"""A run's folder. The same run resumes in it, and no other run may overwrite it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from fewface.errors import UserError
from fewface.files import exclusively, remove_partials, write_atomically
from fewface.models.find import MODEL_FILE
from fewface.server.checkpoint import Checkpoint

Record = dict[str, Any]

# These do not decide what a finished round computed, so a resumed run may change them.
_FREE_TO_CHANGE = ("description", "evaluation", "transport.deadline", "transport.quorum")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.recipe = self.path / "recipe.yaml"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.metrics = self.path / "metrics.jsonl"
        self.model = self.path / MODEL_FILE
        self.summary = self.path / "summary.json"
        self.report = self.path / "report.html"

    def conflict(self, start: Checkpoint) -> str | None:
        """Why the run that begins at `start` cannot use this folder, if it cannot."""
        if self.checkpoint.exists():
            differences = _differences(Checkpoint.read(self.checkpoint), start)
            return f"holds a different run ({'; '.join(differences[:6])})" if differences else None
        if self.path.is_file() or any(self.path.glob("[!.]*")):
            return "already holds other files"
        return None

    @contextmanager
    def begin(self, start: Checkpoint) -> Iterator[int]:
        """Create or resume the run, keeping other processes out meanwhile. Yields the rounds already done."""
        if conflict := self.conflict(start):
            raise UserError(f"{self.path} {conflict}. Choose another folder, or move this one away.")
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"Another process is running in {self.path}. Wait for it, or stop it."
        with exclusively(self.path / ".lock", 1, busy):
            remove_partials(self.path)
            state = (
                replace(Checkpoint.read(self.checkpoint), recipe=start.recipe)
                if self.checkpoint.exists()
                else start
            )
            state.save(self.checkpoint)
            write_atomically(
                self.recipe, yaml.safe_dump(state.recipe.model_dump(mode="json"), sort_keys=False)
            )
            yield state.round

    def resume(self) -> Checkpoint:
        """The last checkpoint. A record written after it is removed, as its round will be repeated."""
        state = Checkpoint.read(self.checkpoint)
        kept = [record for record in self.records() if record["round"] <= state.round]
        write_atomically(self.metrics, "".join(f"{json.dumps(record)}\n" for record in kept))
        return state

    def commit(self, state: Checkpoint, record: Record) -> None:
        with self.metrics.open("a") as file:
            print(json.dumps(record), file=file)
        state.save(self.checkpoint)

    def records(self) -> list[Record]:
        """One for each round. A last line that a crash cut short is skipped."""
        lines = self.metrics.read_text().split("\n")[:-1] if self.metrics.exists() else []
        return [json.loads(line) for line in lines]


def _differences(old: Checkpoint, new: Checkpoint) -> list[str]:
    before, after = (dict(_flatten(each.recipe.model_dump(mode="json"))) for each in (old, new))
    keys = [key for key in before | after if not key.startswith(_FREE_TO_CHANGE)]
    changed = [
        f"{key} was {before.get(key)} and is now {after.get(key)}"
        for key in keys
        if before.get(key) != after.get(key)
    ]
    return changed or [f"other {what}" for what in new.origin if old.origin.get(what) != new.origin[what]]


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if key == "stages":
            value = {stage["name"]: stage | {"position": position} for position, stage in enumerate(value)}
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
