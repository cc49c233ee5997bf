import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewface.cli import options


def check(
    data: Annotated[Path, Argument(help="A folder or a table.")],
    every: Annotated[
        bool, Option("--all", help="Name every file with a problem, not the first few.")
    ] = False,
    label: options.Label = None,
    cropped: options.Cropped = None,
    largest_face: options.LargestFace = False,
) -> None:
    """Count the faces in DATA, and find unreadable files, duplicates and leaks."""
    from fewface.readers.columns import column_name
    from fewface.readers.cropper import Cropper
    from fewface.readers.read import read
    from fewface.readers.survey import survey

    reading = read(data.expanduser(), Cropper(cropped=cropped, largest_face=largest_face))
    if label:
        reading = replace(reading, faces=reading.faces.labelled_by(column_name(label)))
    print(survey(reading, most_names=sys.maxsize if every else 5))
