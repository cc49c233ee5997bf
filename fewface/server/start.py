"""Round 0: a recipe checked and completed, and the model that it starts from."""

import hashlib

import safetensors.torch
from torch import Tensor

from fewface.errors import UserError, unknown
from fewface.faces.classes import fold_all
from fewface.models.file import ModelInfo, StoredModel, Training, Weights
from fewface.models.find import find_model
from fewface.models.network import Network, floating_state, part_of, without_parts
from fewface.objective import build_objectives, objective_settings
from fewface.progress import note
from fewface.recipe import START, Recipe
from fewface.server.checkpoint import Checkpoint


def check_methods(recipe: Recipe) -> Recipe:
    """The recipe with every objective's settings validated and spelt out. Load its plugins first."""
    stages = []
    for stage in recipe.stages:
        spelt_out = {
            name: each.model_dump(mode="json", exclude={"batch"} - each.model_fields_set)
            for name, each in objective_settings(stage).items()
        }
        stages.append(stage.model_copy(update={"objectives": spelt_out}))
    return recipe.model_copy(update={"stages": stages})


def base_model(recipe: Recipe) -> StoredModel:
    """The model that the recipe names as its `start`, or else an architecture with no weights yet."""
    asked = {
        key: value for key in ("encoder", "size", "colour") if (value := getattr(recipe, key)) is not None
    }
    if recipe.start is None:
        return StoredModel(ModelInfo(**asked))
    base = find_model(recipe.start)
    for key, value in asked.items():
        if value != getattr(base.info, key):
            raise UserError(
                f"The recipe asks for {key} {value}, but starts from '{recipe.start}', whose {key} is "
                f"{getattr(base.info, key)}. To start from random weights, add: --set start=null"
            )
    return base


def first_checkpoint(
    recipe: Recipe,
    base: StoredModel,
    training: Training,
    seen: dict[str, Tensor] | None = None,
    data: str = "",
) -> Checkpoint:
    """`training` and `seen` describe this run's faces in the model file, and `data` is a digest of them."""
    recipe = check_methods(recipe)
    names = {
        "classes": fold_all(recipe.classes) or base.info.classes,
        "units": recipe.units or base.info.outputs.get("units", []),
    }
    recipe = recipe.model_copy(update=names)
    network = _build_network(recipe, base)
    weights = {name: values.detach().contiguous() for name, values in floating_state(network).items()}
    outputs = network.info.outputs
    for name in outputs.keys() & base.info.outputs.keys():
        _inherit_rows(weights, outputs[name], base, name)
    trained = {
        part_of(name) for name in weights for each in recipe.stages if each.rounds and each.trains(name)
    }
    # A part that does not train goes stale under a changing encoder, so it is kept only under a frozen one.
    stale = trained if "encoder" in trained else set()
    if not stale:
        kept = [name for name in base.info.outputs if name not in outputs]
        weights |= {name: values for name, values in base.weights.items() if part_of(name) in kept}
        outputs = outputs | {name: base.info.outputs[name] for name in kept}

    history = [*base.info.trained_on, training]
    info = network.info.model_copy(update={"outputs": outputs, "head": recipe.head, "trained_on": history})
    untrained = _new_parts(weights, base) | (stale - {"encoder"})
    stored = safetensors.torch.save({name: values.contiguous() for name, values in base.weights.items()})
    origin = {"faces or labels": data, "starting weights": hashlib.sha256(stored).hexdigest()}
    start = Checkpoint(
        recipe, origin, StoredModel(info, weights, seen or base.seen), untrained=sorted(untrained)
    )
    if any(START in (stage.teacher, stage.branch) for stage in recipe.stages):
        start.snapshots[START] = inherited(start.model, base).weights
    return start


def inherited(model: StoredModel, base: StoredModel) -> StoredModel:
    """The model of round 0, without the parts that are still random."""
    return without_parts(model, sorted(_new_parts(model.weights, base)))


def _new_parts(weights: Weights, base: StoredModel) -> set[str]:
    return set(map(part_of, weights)) - set(map(part_of, base.weights)) - {"encoder"}


def _build_network(recipe: Recipe, base: StoredModel) -> Network:
    """The encoder and every part that an objective shares. Outputs are new, as their names may differ."""
    architecture = ModelInfo(encoder=base.info.encoder, size=base.info.size, colour=base.info.colour)
    network = Network(architecture, without_parts(base, list(base.info.outputs)).weights, recipe.seed)
    active = []
    for stage in recipe.stages:
        if built := build_objectives(stage, network, recipe):
            active.append(stage)
        for name, settings in objective_settings(stage).items():
            if settings.weight > 0 and name not in built:
                note(
                    f"Stage '{stage.name}' runs without '{name}', since no classes or units are named for it."
                )
    tensors = list(floating_state(network))
    for stage in active:
        for part in stage.train:
            if not any(map(stage.model_copy(update={"train": [part]}).trains, tensors)):
                raise unknown(f"part to train in stage '{stage.name}'", part, set(map(part_of, tensors)))
    return network


def _inherit_rows(weights: Weights, names: list[str], base: StoredModel, output: str) -> None:
    """Classes are names, never positions: each keeps what the starting model had learned of it."""
    known = base.info.outputs[output]
    for key in (f"{output}.weight", f"{output}.bias"):
        for row, name in enumerate(names):
            if name in known:
                weights[key][row] = base.weights[key][known.index(name)]
