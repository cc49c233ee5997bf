"""The labels that the label page saves: a table of its own beside the data, which is never changed."""

import csv
import io
from pathlib import Path

import numpy as np
from filelock import FileLock

from fewface.faces.container import Faces
from fewface.files import write_atomically
from fewface.readers.listing import text
from fewface.readers.spreadsheet import as_text
from fewface.readers.tables import read_table

SAVED = "fewface-labels.csv"

Key = tuple[str, str]  # a face's path, and its frame or ""


def saved_path(data: Path) -> Path:
    return data / SAVED if data.is_dir() else data.with_name(f"{data.name}.{SAVED}")


def keys_of(columns: dict[str, np.ndarray]) -> list[Key]:
    frames = columns.get("frame", np.full(len(columns["path"]), np.nan))
    return [
        (path, f"{frame:.0f}" if frame >= 0 else "")
        for path, frame in zip(columns["path"], frames.tolist(), strict=True)
    ]


def read_saved(data: Path) -> dict[Key, str]:
    if not saved_path(data).exists():
        return {}
    columns, _, _ = read_table(saved_path(data))
    return {
        key: label for key, label in zip(keys_of(columns), columns.get("label", []), strict=False) if label
    }


def save_label(data: Path, key: Key, label: str) -> None:
    """An empty label takes one back. The file is read afresh, so edits made meanwhile are kept."""
    path = saved_path(data)
    with FileLock(path.with_name(f".{path.name}.lock")):
        labels = read_saved(data) | {(_storable(key[0]), key[1]): label}
        rows = [(as_text(file), frame, as_text(name)) for (file, frame), name in labels.items() if name]
        table = io.StringIO()
        csv.writer(table).writerows([("path", "frame", "label"), *rows])
        write_atomically(path, table.getvalue())


def with_saved_labels(faces: Faces, data: Path) -> Faces:
    """They fill gaps only: a label that the data gives a face itself comes first."""
    if not (saved := read_saved(data)):
        return faces
    pairs = zip(keys_of(faces.columns), faces.text("label"), strict=True)
    return faces.with_columns(
        label=text(label or saved.get((_storable(path), frame), "") for (path, frame), label in pairs)
    )


def _storable(path: str) -> str:
    return path.encode(errors="backslashreplace").decode().strip()
