"""Put a run's model into the package: `python -m benchmarks.bundle runs/starter starter`."""

import sys
from dataclasses import replace

from fewface.models.find import BUNDLED, find_model


def bundle(run: str, name: str) -> None:
    """Matrices are stored as float16, which halves the file."""
    model = find_model(run)
    weights = {key: values.half() if values.dim() > 1 else values for key, values in model.weights.items()}
    replace(model, weights=weights).save(BUNDLED / f"{name}.safetensors")


if __name__ == "__main__":
    bundle(*sys.argv[1:])
