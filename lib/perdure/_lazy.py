"""Lets a package name everything that it offers while loading only what is used."""

import gc
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# When a booted system gets its journal and snapshot store. The packer sets these two for
# an app: at boot if it uses persistence, and never if it cannot.
PERSISTENCE_AT_BOOT = False
PERSISTENCE_ON_DEMAND = True

_gc: "Any" = gc
_SMALL_HEAP_BYTES = 256 * 1024
# The class's name is the text that the user sees; see `refuse_star_import`.
_NotAName = type("import * is not possible here: name what you need", (), {})


def load(package: str, name: str, exports: "tuple[str, ...]") -> "Any":
    """Import `name` for a package's `__getattr__`, from the module that `exports` gives.

    Each export is "module Name Name ... ". Text costs a board far less heap than a
    dict would, and the trailing space lets one search find whole names only.

    A module marked "*" is needed by all that follow it, and is imported before them:
    left to nest, imports overflow a board's stack at about seven deep.
    """
    for place, export in enumerate(exports):
        if " " + name + " " in export:
            for earlier in exports[:place]:
                if earlier[0] == "*":
                    _module(package, earlier.split()[0][1:])
            value = getattr(_module(package, export.split()[0].lstrip("*")), name)
            # So that `perdure.PENDING` in a loop is searched for only once.
            setattr(sys.modules[package], name, value)
            return value
    if name == "__all__":
        return [name for export in exports for name in export.split()[1:]]
    if not name.startswith("__"):
        # MicroPython leaves `from package import module` to `__getattr__` too.
        try:
            return _module(package, name)
        except ImportError as error:
            if package + "." + name not in str(error):
                raise
    raise AttributeError("module '%s' has no attribute '%s'" % (package, name))


def refuse_star_import(package_globals: "dict[Any, Any]") -> None:
    """Make `from package import *` fail where it would define nothing.

    MicroPython 1.25 takes the names from the module's globals, and calls no hook. A key
    that is not text makes it raise a TypeError, which quotes the name of the key's class.
    """
    if sys.implementation.name == "micropython":
        package_globals[_NotAName()] = None


def unload(package: str, names: str) -> None:
    """On MicroPython, drop these modules of `package`, so that their heap is freed."""
    if sys.implementation.name == "micropython":
        for name in names.split():
            if sys.modules.pop(package + "." + name, None):
                delattr(sys.modules[package], name)


def _module(package: str, name: str) -> "Any":
    """In a small heap, source is compiled without line numbers, which saves 7 KB."""
    arguments = __import__, package + "." + name, None, None, ("__name__",)
    if sys.implementation.name != "micropython" or _gc.mem_free() > _SMALL_HEAP_BYTES:
        return with_gc_threshold(*arguments)
    opt_level = getattr(__import__("micropython"), "opt_level", lambda *level: 0)
    before = opt_level()
    opt_level(3)
    try:
        return with_gc_threshold(*arguments)
    finally:
        opt_level(before)


def with_gc_threshold(function: "Any", *arguments: object, kib: int = 8) -> "Any":
    """Call `function` with a garbage collection every `kib`, to limit fragmentation.

    MicroPython collects only when the heap is full, and never moves anything. Modules
    loaded amid their own garbage would leave no free block of even 2 KB.
    """
    threshold = getattr(gc, "threshold", None)
    if threshold is None:
        return function(*arguments)
    before = threshold()
    threshold(kib * 1024)
    try:
        return function(*arguments)
    finally:
        threshold(before)
