"""Keeping users' text as text in CSV files, where a spreadsheet would run it as a formula."""

import re

_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
