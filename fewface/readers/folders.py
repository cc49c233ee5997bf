"""A folder of images laid out as [split/][subject/]label/image."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fewface.faces.classes import fold
from fewface.readers.listing import SPLITS, Listing, as_columns, text

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif")
IMAGES += (".pgm", ".ppm", ".pbm", ".pnm")  # type: ignore[assignment]
UNLABELLED = {"unlabelled", "unlabeled"}
EXPRESSIONS = {"neutral", "anger", "contempt", "disgust", "fear", "happiness", "sadness", "surprise"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

Parts = tuple[str, ...]


def walk(root: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[Parts, list[str]]]:
    """Each folder that holds such files, with their names, in a fixed order. Hidden things are passed over."""

    def visit(folder: Path, parts: Parts, above: frozenset[Path]) -> Iterator[tuple[Parts, list[str]]]:
        if (real := folder.resolve()) in above:  # a link back to a parent
            return
        names, children = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                    continue
                if entry.is_dir():
                    children.append(entry.name)
                elif entry.name.lower().endswith(suffixes):
                    names.append(entry.name)
        if names:
            yield parts, sorted(names)
        for child in sorted(children):
            yield from visit(folder / child, (*parts, child), above | {real})

    return visit(root, (), frozenset())


def list_folder(root: Path) -> Listing:
    folders = dict(walk(root, IMAGES))
    parents = {parts[:depth] for parts in folders for depth in range(len(parts))}
    shared = os.path.commonprefix(list(folders))  # type: ignore[type-var]
    meanings = [_meaning(parts, len(shared), parts in parents) for parts in folders]
    counts = [len(names) for names in folders.values()]
    paths = [prefix + name for parts, names in folders.items() for prefix in [_prefix(parts)] for name in names]
    columns = {name: np.repeat(values, counts) for name, values in as_columns(meanings).items()}
    return Listing([f"{root}/{path}" for path in paths], {"path": text(paths)} | columns, "folder")


def _prefix(parts: Parts) -> str:
    return "".join(f"{part}/" for part in parts)


def _meaning(parts: Parts, shared: int, has_children: bool) -> dict[str, str]:
    """The split, subject and label that the names of an image's folders stand for."""
    names, split = list(parts), ""
    for depth, name in enumerate(parts):
        if name.lower() in SPLITS:
            # Folders that wrap the whole set, as archives add, name nobody.
            names, split = [*parts[min(shared, depth) : depth], *parts[depth + 1 :]], SPLITS[name.lower()]
            break
    folded = [fold(name) for name in names]
    for depth, name in enumerate(folded):
        if name in UNLABELLED:
            return {"split": split, "subject": "/".join(names[:depth])}
    known = [depth for depth, name in enumerate(folded) if name in EXPRESSIONS]
    if not names or (has_children and not known):
        return {"split": split, "subject": "/".join(names)}
    depth = known[-1] if known else len(names) - 1
    return {"split": split, "subject": "/".join(names[:depth]), "label": folded[depth]}
