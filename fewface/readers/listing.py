"""What a folder or a table says about its faces, before any pixel is decoded."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Source = str | bytes  # a file's path, or its contents

SPLITS = {
    **dict.fromkeys(["train", "training", "train_set"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "val_set", "validation_set"], "validation"),
    **dict.fromkeys(["test", "testing", "test_set"], "test"),
}


@dataclass
class Listing:
    """One entry of each column for each source. Columns are as in Faces, and always include `path`."""

    sources: list[Source]
    columns: dict[str, np.ndarray]
    layout: str
    # Whether the images are face crops, where the layout settles it.
    cropped: bool | None = None
    notes: list[str] = field(default_factory=list)


def text(values: Iterable[str]) -> np.ndarray:
    return np.array(list(values), dtype=object)


def renamed(values: np.ndarray, rename: Callable[[str], str]) -> np.ndarray:
    names = {value: rename(value) for value in set(values)}
    return text(map(names.__getitem__, values))


def as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Rows of text and numbers as columns. A row may leave any column out; one that all leave empty is dropped."""
    examples = {name: value for row in rows for name, value in row.items() if value != ""}
    return {
        name: text(row.get(name, "") for row in rows)
        if isinstance(example, str)
        else np.array([row.get(name, np.nan) for row in rows], dtype=np.float32)
        for name, example in examples.items()
    }
