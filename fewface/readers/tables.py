"""A CSV or Parquet table with a row for each face."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fewface.errors import UserError
from fewface.faces.classes import fold
from fewface.readers.listing import SPLITS, Listing, renamed, text

TEXT = ("path", "label", "split", "client", "subject", "clip", "annotator", "clip_label")


def list_table(path: Path) -> Listing:
    if path.suffix == ".parquet":
        table = pyarrow.parquet.read_table(path)
    else:
        options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(TEXT, pa.string()))
        table = pyarrow.csv.read_csv(path, convert_options=options)
    columns = {}
    for name in table.column_names:
        values = table[name]
        if name == "image":
            continue
        if name in TEXT or pa.types.is_string(values.type):
            columns[name] = text(value or "" for value in values.cast(pa.string()).to_pylist())
        else:
            name = "votes_" + fold(name[6:]) if name.startswith("votes_") else name
            columns[name] = values.cast(pa.float32(), safe=False).to_numpy().astype(np.float32)
    for name in {"label", "clip_label"} & set(columns):
        columns[name] = renamed(columns[name], fold)
    if "split" in columns:
        columns["split"] = renamed(columns["split"], lambda name: SPLITS.get(name.lower(), name))
    if "image" in table.column_names:
        sources = [each["bytes"] if isinstance(each, dict) else each for each in table["image"].to_pylist()]
        columns.setdefault("path", text(f"{path.name}#{row}" for row in range(len(sources))))
    elif "path" in columns:
        sources = [str(path.parent / name) for name in columns["path"]]
    else:
        raise UserError(f"{path} has no `path` or `image` column. Add one that names each face's file.")
    return Listing(sources, columns, "table")
