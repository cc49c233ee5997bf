"""Reading recipes: the bundled ones, the user's files, and `--set` changes to either."""

from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from fewface.errors import UserError, unknown
from fewface.models.find import bundled_models
from fewface.recipe import Recipe, Stage

BUNDLED = Path(__file__).parent / "recipes"
MAX_BYTES, MAX_DEPTH, MAX_VALUES = 100_000, 12, 20_000


def bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLED.glob("*.yaml"))}


def find_recipe(name: str | Path) -> Path:
    path = bundled_recipes().get(str(name), Path(name).expanduser())
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UserError(f"There is no recipe file {path}. Check its path.")
    raise unknown("recipe", name, bundled_recipes())


def load_recipe(source: str | Path | Recipe, overrides: Iterable[str] = ()) -> Recipe:
    """`source` is a bundled name, a YAML file or a Recipe. Each override is `key=value`."""
    if isinstance(source, Recipe):
        where, settings = "The recipe", source.model_dump(mode="json")
    else:
        where, settings = f"Recipe {source}", _read(find_recipe(source))
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, such as seed=1, not '{override}'.")
        path = key.strip().split(".")
        if path[0] in Stage.model_fields and path[0] not in Recipe.model_fields:
            path = ["stages", "*", *path]
        _assign(settings, path, _parse(value.encode(), f"--set {key}"))
    return Recipe.parse(settings, where)


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        settings = _parse(file.read(MAX_BYTES + 1), f"Recipe {path}")
    if not isinstance(settings, dict):
        raise UserError(f"{path} is not a recipe. `fewface recipes default` prints one to edit.")
    # Files that a recipe names lie beside it, wherever the command is run from.
    recipe = Recipe.parse(settings, f"Recipe {path}")
    settings["plugins"] = [str((path.parent / plugin).resolve()) for plugin in recipe.plugins]
    if recipe.start and recipe.start not in bundled_models() and (path.parent / recipe.start).exists():
        settings["start"] = str((path.parent / recipe.start).resolve())
    return settings


def _parse(text: bytes, where: str) -> Any:
    if len(text) > MAX_BYTES:
        raise UserError(f"{where} is past the limit of {MAX_BYTES:,} bytes. Is it the right file?")
    try:
        _check_shape(yaml.compose(text, yaml.SafeLoader), where, 0, count())
        return _unshare(yaml.safe_load(text))
    except RecursionError:
        raise UserError(f"{where} is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{where} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not valid YAML. Indent with spaces, and mend this: {error}") from None


def _check_shape(node: yaml.Node | None, where: str, depth: int, visited: Iterator[int]) -> None:
    """Refuses what YAML would accept: a key given twice, and aliases that expand without end."""
    if depth > MAX_DEPTH or next(visited) > MAX_VALUES:
        raise UserError(
            f"{where} is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. Simplify it."
        )
    children = node.value if isinstance(node, yaml.SequenceNode) else []
    if isinstance(node, yaml.MappingNode):
        children, keys = [each for pair in node.value for each in pair], set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in keys:
                raise UserError(
                    f"{where}, line {key.start_mark.line + 1}: '{key.value}' is given twice. Keep one."
                )
            keys.add(key.value)
    for child in children:
        _check_shape(child, where, depth + 1, visited)


def _unshare(value: Any) -> Any:
    """A copy in which aliases are separate, so that a change to one stage leaves the others alone."""
    if isinstance(value, dict):
        return {key: _unshare(each) for key, each in value.items()}
    return [_unshare(each) for each in value] if isinstance(value, list) else value


def _assign(settings: Any, path: list[str], value: Any) -> None:
    key, *rest = path
    if isinstance(settings, list) and rest and all(isinstance(stage, dict) for stage in settings):
        chosen = [
            stage for position, stage in enumerate(settings) if key in ("*", str(position), stage.get("name"))
        ]
        if not chosen:
            raise unknown("stage", key, [str(stage.get("name")) for stage in settings])
        for stage in chosen:
            _assign(stage, rest, value)
    elif not isinstance(settings, dict):
        raise UserError(f"--set cannot reach '{key}' inside {settings!r:.60}. Set the whole value.")
    elif rest:
        settings[key] = settings.get(key) or {}
        _assign(settings[key], rest, value)
    else:
        settings[key] = _unshare(value)
