"""Public data sets, as they are distributed.

Each module here has `recognise(tree) -> Listing | None`. It sees every folder, so it says no quickly.
"""

import pkgutil
from importlib import import_module

from fewface.readers.listing import Listing
from fewface.readers.tree import Tree


def recognise(tree: Tree) -> Listing | None:
    readers = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return next(filter(None, (reader.recognise(tree) for reader in readers)), None)
