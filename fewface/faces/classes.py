"""Class names. Case, spacing and the usual synonyms fold to one name; any other name is the user's own."""

import re
import unicodedata
from collections.abc import Iterable

_SYNONYMS = {
    "anger": ["angry"],
    "contempt": ["contemptuous"],
    "disgust": ["disgusted"],
    "fear": ["fearful", "afraid", "scared"],
    "happiness": ["happy", "joy"],
    "sadness": ["sad"],
    "surprise": ["surprised"],
}
_CANONICAL = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms}


def fold(name: str) -> str:
    plain = re.sub(r"\s+", "_", unicodedata.normalize("NFC", name).strip().lower())
    return _CANONICAL.get(plain, plain)


def fold_all(names: Iterable[str]) -> list[str]:
    """The distinct folded names, in their first order."""
    return list(dict.fromkeys(map(fold, names)))
