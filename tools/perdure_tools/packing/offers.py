"""The names that the packed library's modules give to an app."""

from dataclasses import dataclass, field

from perdure_tools.packing.library import Library, Origin, packages_above
from perdure_tools.packing.symbols import in_library, symbol
from perdure_tools.packing.usage import Usage
from perdure_tools.packing.vocabulary import manual_names

# Always offered, since the manual tells users to type it at the REPL.
_AT_THE_REPL = "perdure.device.pause_watchdog"


@dataclass
class Offers:
    # For each module that can be imported, where each of its names is defined.
    modules: dict[str, dict[str, Origin]] = field(default_factory=dict)
    # The symbols among them that the app names, or that the manual shows.
    expected: set[str] = field(default_factory=set)
    # The modules that offer every public name.
    complete: set[str] = field(default_factory=set)
    # Those of them that load every name at once, for `import *`.
    starred: frozenset[str] = frozenset()
    # The modules that the app is certain to load as it starts.
    certain: set[str] = field(default_factory=set)

    def symbols(self) -> set[str]:
        """All that can be imported, whether expected or not."""
        tables = self.modules.values()
        return {symbol(*origin) for names in tables for origin in names.values()}


def find_offers(library: Library, usage: Usage) -> Offers:
    offers = Offers({"perdure": {}}, starred=usage.starred)
    paths = {*usage.paths, *[_AT_THE_REPL] * uses_device(library, usage)}
    if usage.whole:
        paths |= {f"{name}.*" for name in public_modules(library)}
    for path in sorted(paths):
        module, name = _split(library, path)
        for each in *packages_above(module), module:
            offers.modules.setdefault(each, {})
        if name == "*":
            offers.complete.add(module)
        for each in library[module].public_names() if name == "*" else [name]:
            # A name that the library lacks is an error only if the app comes to it.
            if each and (origin := library.find(module, each)):
                offers.modules[module][each] = origin
                if path in usage.paths or each in manual_names():
                    offers.expected.add(symbol(*origin))
                if in_library(origin[0]) and not origin[1]:
                    offers.modules.setdefault(origin[0], {})
        if path in usage.certain:
            offers.certain.update(library.loaded_by(module, name))
    return offers


def public_modules(library: Library) -> list[str]:
    """The packages, and the modules that the manual shows."""
    return [
        name
        for name, path in library.paths.items()
        if name in manual_names()
        or (path.endswith("/__init__.py") and "._" not in name)
    ]


def uses_device(library: Library, usage: Usage) -> bool:
    """Whether the app names `boot()`, or anything else of its package."""
    for module, name in (_split(library, path) for path in usage.paths):
        for each in library[module].public_names() if name == "*" else [name]:
            if "perdure.device" in library.loaded_by(module, each):
                return True
    return False


def _split(library: Library, path: str) -> tuple[str, str]:
    """The module that `path` leads into, and the name after it, if any."""
    module, *rest = path.split(".")
    while rest and library.find(module, rest[0]) == (f"{module}.{rest[0]}", ""):
        module += "." + rest.pop(0)
    return module, rest[0] if rest else ""
