"""Decides when `boot()` starts persistence in one app, which the source has to find out."""

import ast

from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import Offers
from perdure_tools.packing.usage import Usage

_SWITCHES = "perdure._lazy"
_AT_BOOT, _ON_DEMAND = "PERSISTENCE_AT_BOOT", "PERSISTENCE_ON_DEMAND"
# An app that can load one of these needs its system's journal.
_USERS = {"perdure.persistence.extension", "perdure.cluster.core"}
_SETTINGS = {"cluster", "jetstream"}


def switch_persistence(library: Library, usage: Usage, offers: Offers) -> None:
    """Set the library's two constants. Call it before shaking, which folds them."""
    if usage.whole or _SWITCHES not in library.paths:
        return
    loaded = {
        module
        for package, names in offers.modules.items()
        for name in ("", *names)
        for entry in library.loaded_by(package, name)
        for module in library.closure(entry)
    }
    at_boot = bool(loaded & _USERS or _SETTINGS - usage.absent_settings)
    # It may read `system.journal`, or only have a text with that word.
    on_demand = not at_boot and bool(usage.names & {"journal", "getattr"})
    library[_SWITCHES].constants |= {
        _AT_BOOT: ast.Constant(at_boot),
        _ON_DEMAND: ast.Constant(on_demand),
    }


def starts_persistence(library: Library) -> bool:
    """Whether every boot does."""
    found = _SWITCHES in library.paths and library.constant((_SWITCHES, _AT_BOOT))
    return bool(found and ast.literal_eval(found))
