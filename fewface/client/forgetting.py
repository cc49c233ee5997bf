"""`client forget`: one person leaves this device's part in the federation."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from fewface.client.store import ELSEWHERE, Store
from fewface.errors import UserError
from fewface.readers.cache import drop_crops
from fewface.readers.read import list_data


def forget(store: Store, subject: str) -> str:
    """Returns what the user must be told. The subject's files may be gone already, so any name is taken."""
    if not (subject := subject.strip()):
        raise UserError("SUBJECT is empty. Give the name that the data uses.")
    store.forget(subject)
    lines = [
        f"Removed the cached crops and local weights in {store.path}. Your own files are untouched.",
        f"Faces of the subject '{subject}' are left out of every later round.",
        "The shared model has not unlearned them: it, and each copy of it, keeps what past rounds taught it.",
    ]
    if source := store.source():
        drop_crops(source.data)  # those that `label`, `check` and `enrol` left in the user's cache
        lines += _doubt_spelling(source.data, subject)
    else:
        lines.append(f"But no client has run from this store. {ELSEWHERE}")
    return "\n".join(lines)


def _doubt_spelling(data: Path, subject: str) -> list[str]:
    with suppress(UserError, OSError):
        known = {name.casefold() for name in list_data(data).columns.get("subject", ())}
        if subject.casefold() not in known:
            hint = "".join(
                f" Did you mean '{name}'?" for name in get_close_matches(subject.casefold(), known, 1)
            )
            return [f"But no face in {data} has the subject '{subject}', so none is left out today.{hint}"]
    return []
