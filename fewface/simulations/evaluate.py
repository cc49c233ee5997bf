"""`fewface evaluate`: n-way k-shot accuracy of one model or several, on the same episodes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field, PositiveInt

from fewface.errors import UserError, unknown
from fewface.faces.classes import fold_all
from fewface.faces.container import Faces
from fewface.fewshot.head import Head
from fewface.fewshot.sizing import WAY, Sizes, fit_episodes
from fewface.inference.model import Model, load
from fewface.methods import load_plugins
from fewface.models.file import StoredModel
from fewface.readers import read_faces
from fewface.recipe import Names, as_list
from fewface.settings import Settings
from fewface.simulations.exam import Candidate, Exam, Result
from fewface.simulations.protocol import unmixed_classes

AnyModel = str | Path | StoredModel | Model


class Request(Settings):
    way: Annotated[int, Field(ge=2)] | None
    shot: Annotated[list[PositiveInt], BeforeValidator(as_list), Field(min_length=1)]
    query: PositiveInt | None
    episodes: int = Field(ge=2, le=1_000_000)
    classes: Names
    head: Names
    people: Literal["same", "other"] | None
    seed: int


def evaluate(
    model: AnyModel | Sequence[AnyModel],
    data: str | Path | Faces,
    *,
    way: int | None = None,
    shot: int | str | Sequence[int] = (1, 5),
    query: int | None = None,
    episodes: int = 1000,
    classes: str | Sequence[str] | None = None,
    label: str | None = None,
    head: str | Sequence[str] | None = None,
    people: str | None = None,
    split: str | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    cropped: bool | None = None,
    plugins: Sequence[str | Path] = (),
) -> list[Result]:
    """One result for each model, head and shot, in percent. docs/evaluate.md lists a result's keys.

    `way` is 5 and `query` 15 unless given, or less where the data has no more.
    """
    asked = {"way": way, "shot": shot, "query": query, "episodes": episodes, "classes": classes}
    request = Request.parse(asked | {"head": head, "people": people, "seed": seed}, "evaluate")
    load_plugins(plugins)
    heads: list[str | None] = [Head.named(name).name for name in dict.fromkeys(request.head)]
    models = [model] if isinstance(model, AnyModel) else list(model)
    exam = Exam(_candidates(models, data, label, cropped, device), split and split.lower(), request.people)
    return exam.sit(heads or [None], _choose_sizes(exam, request), request.episodes, request.seed)


def _candidates(
    models: list[AnyModel],
    data: str | Path | Faces,
    label: str | None,
    cropped: bool | None,
    device: str | torch.device,
) -> list[Candidate]:
    @cache
    def faces_at(size: int, colour: bool) -> Faces:
        if not isinstance(data, Faces):
            return read_faces(data, size=size, colour=colour, cropped=cropped, label=label)
        if data.images.shape[1:] != (3 if colour else 1, size, size):
            raise UserError(
                f"The model takes {size}-pixel {'colour' if colour else 'grey'} faces, and these are "
                f"{tuple(data.images.shape[1:])}. Pass their path, or read them with size={size}, colour={colour}."
            )
        return data.labelled_by(label) if label else data

    candidates = []
    for number, given in enumerate(models, 1):
        if isinstance(given, str | Path):
            name, model = str(given), load(given, device)
        else:
            name, model = f"model {number}", given if isinstance(given, Model) else Model(given, device)
        candidates.append(Candidate(name, model, faces_at(model.stored.info.size, model.stored.info.colour)))
    if len({len(each.faces) for each in candidates}) != 1:
        raise UserError("Give at least one model, and data in which all of them find the same faces.")
    return candidates


def _choose_sizes(exam: Exam, request: Request) -> Sizes:
    available, where = exam.faces.classes, f"the {exam.testing.split} split"
    if not available:
        raise UserError(f"No face in {where} has a label. Name a column with --label, or another --split.")
    if request.people and len(exam.faces.names("subject")) < (2 if request.people == "other" else 1):
        raise UserError(
            f"--people {request.people} needs to know who is who, and {where} names too few people. "
            "Add a `subject` column, or a folder for each person."
        )
    shots, named = sorted(set(request.shot)), fold_all(request.classes)
    for name in named:
        if name not in available:
            raise unknown(f"class in {where}", name, available)
    if named:
        return fit_episodes(exam.pool, named, request.way, shots, request.query, named=True)
    *unmixed, mixed = unmixed_classes(available, exam.exposures)
    # The full way, on either kind of class, comes before a smaller one.
    for way in (request.way or WAY, request.way):
        for classes in unmixed:
            with suppress(UserError):
                return fit_episodes(exam.pool, classes, way, shots, request.query, named=False)
    return fit_episodes(exam.pool, mixed, request.way, shots, request.query, named=False)
