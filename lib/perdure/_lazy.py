"""Lets a package name everything that it offers while loading only what is used."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def load(package: str, name: str, exports: "tuple[str, ...]") -> "Any":
    """Import `name` from the module that `exports` gives for it.

    Each export is "module Name Name ... ". Text costs a board far less heap than a
    dict would, and the trailing space lets one search find whole names only.
    """
    for export in exports:
        if " " + name + " " in export:
            module = package + "." + export[: export.find(" ")]
            return getattr(__import__(module, None, None, (name,)), name)
    raise AttributeError("module '%s' has no attribute '%s'" % (package, name))
