"""From what a user calls a model to the model itself."""

from pathlib import Path

from fewface.errors import UserError
from fewface.models.backbones import Timm, timm_size
from fewface.models.catalogue import TIMM
from fewface.models.file import ModelInfo, StoredModel, Training
from fewface.models.network import floating_state
from fewface.seeds import initialising

BUNDLED = Path(__file__).parent / "bundled"
MODEL_FILE = "model.safetensors"


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in BUNDLED.glob("*.safetensors")}


def find_model(name: str | Path) -> StoredModel:
    """`name` is a bundled model, a run folder, a model file or `timm:NAME`."""
    bundled = bundled_models()
    if name in bundled:
        return StoredModel.read(bundled[str(name)])
    if str(name).startswith(TIMM):
        return _pretrained(str(name).removeprefix(TIMM))
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / MODEL_FILE).exists():
            raise UserError(
                f"{path} holds no {MODEL_FILE}. If its run was stopped, repeat the command that began it."
            )
        path /= MODEL_FILE
    if not path.exists():
        kinds = ", ".join([*sorted(bundled), "a run folder", "a .safetensors file"])
        raise UserError(f"There is no model '{name}'. Give {kinds} or {TIMM}NAME.")
    return StoredModel.read(path)


def _pretrained(name: str) -> StoredModel:
    size = timm_size(name)
    with initialising(name):
        encoder = Timm(name, size, pretrained=True)
    info = ModelInfo(
        encoder=TIMM + name, size=size, colour=True, trained_on=[Training(data=f"the data of {TIMM}{name}")]
    )
    return StoredModel(info, {f"encoder.{key}": v for key, v in floating_state(encoder).items()})
