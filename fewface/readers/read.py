"""The one way in."""

from pathlib import Path

import numpy as np
import torch

from fewface.errors import UserError
from fewface.faces.container import Faces
from fewface.readers.folders import list_folder
from fewface.readers.images import open_image, resized
from fewface.readers.tables import list_table


def read_faces(
    path: str | Path,
    *,
    size: int = 48,
    colour: bool = False,
    cropped: bool | None = None,
    label: str | None = None,
    cache: Path | None = None,
) -> Faces:
    path = Path(path).expanduser()
    if not path.exists():
        raise UserError(f"There is no folder or table at {path}. Check the path.")
    listing = list_folder(path) if path.is_dir() else list_table(path)
    if not listing.sources:
        raise UserError(f"{path} holds no images. Lay a folder out as [split/][subject/]label/image.")
    images = np.empty((len(listing.sources), 3 if colour else 1, size, size), np.uint8)
    for row, source in enumerate(listing.sources):
        contents = Path(source).read_bytes() if isinstance(source, str) else source
        images[row] = resized(open_image(contents), size, colour)
    faces = Faces(torch.from_numpy(images), listing.columns)
    return faces.labelled_by(label) if label else faces
