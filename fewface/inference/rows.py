"""Predictions as CSV."""

import csv
from collections.abc import Iterable
from typing import TextIO

from fewface.inference.predictions import Prediction
from fewface.readers.spreadsheet import as_text


class RowWriter:
    def __init__(self, file: TextIO, classes: list[str], measures: list[str]) -> None:
        self.file, self.classes, self.measures = file, classes, measures
        self.writer = csv.writer(file, lineterminator="\n")
        fixed = ["path", "frame", "face", "status", "label", "confidence"]
        self.writer.writerow([*fixed, *(f"p_{name}" for name in classes), *map(as_text, measures)])

    def write(self, rows: Iterable[Prediction]) -> None:
        """Rows reach the file at once, so stopping the command loses none."""
        for row in rows:
            numbers = [
                row.confidence,
                *map(row.probabilities.get, self.classes),
                *map(row.measures.get, self.measures),
            ]
            path = as_text(row.path.encode(errors="backslashreplace").decode())
            cells = ("" if number is None else f"{number:.4f}" for number in numbers)
            self.writer.writerow([path, row.frame, row.face, row.status, as_text(row.label), *cells])
        self.file.flush()
