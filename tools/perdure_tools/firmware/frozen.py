"""The library as it is frozen into firmware, and the mark by which it is known again.

The mark is a frozen module whose one constant is a heading, with the format's version,
and JSON. It can be imported on a board, and found in a firmware file.
"""

import hashlib
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import perdure
from perdure_tools.deploy.bundle import compiled
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources, layers, layers_used, only_layers
from perdure_tools.deploy.packed import packed_library, words_in
from perdure_tools.packing import source_map
from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import find_offers
from perdure_tools.packing.usage import Usage
from perdure_tools.packing.vocabulary import manual_names

MARK_MODULE = "_perdure_frozen"
_HEADING = "perdure-frozen 1 "
_NEVER_FROZEN = "testkit"


@dataclass(frozen=True)
class FrozenLibrary:
    """With its defaults, it is a library that has no mark, or one of a later format."""

    release: str = ""
    sources: str = ""
    # The packages that were left out, besides the test kit.
    without: frozenset[str] = frozenset()
    # If it is packed: the packing's name, and what it was packed for.
    packing: str | None = None
    usage: Usage | None = None

    def __str__(self) -> str:
        text = f"Perdure {self.release}" if self.release else "Perdure"
        if self.usage and not self.usage.whole:
            return f"{text} as packed for one app"
        return f"{text} without {_listed(self.without)}" if self.without else text

    def mark(self) -> bytes:
        fields = vars(self) | {"usage": self.usage and vars(self.usage)}
        text = json.dumps(fields, default=sorted, separators=(",", ":"))
        return (_HEADING + text).encode()

    def why_unfit(self, usage: Usage) -> str | None:
        """Why an app cannot run on it, to follow the words "the firmware"."""
        if not self.sources:
            return "has a Perdure that does not say what it was built from"
        if self.release != perdure.__version__:
            return f"has Perdure {self.release}, not {perdure.__version__}"
        if self.sources != sources_digest(is_packed=bool(self.usage)):
            return f"has other code than this Perdure {self.release}"
        needed = layers_used(usage) if self.without else _layers_named(usage)
        if lacking := needed & {*self.without, _NEVER_FROZEN}:
            return f"lacks {_listed(lacking)}"
        return _why_packing_is_unfit(self.usage, usage) if self.usage else None


def read_mark(data: bytes) -> FrozenLibrary | None:
    """From the mark, or from all of a firmware's code. None if it has no library."""
    if found := re.search(_HEADING.encode() + rb"(\{[ -~]*\})", data):
        try:
            fields = json.loads(found[1])
            usage = fields.get("usage")
            return FrozenLibrary(
                str(fields["release"]),
                str(fields["sources"]),
                frozenset(map(str, fields["without"])),
                usage and re.sub(r"[^\w@]", "", fields["packing"]),
                usage and Usage(**{key: _set_or_flag(usage[key]) for key in usage}),
            )
        except (ValueError, TypeError, KeyError, RecursionError):
            return FrozenLibrary()
    return FrozenLibrary() if b"perdure/__init__.py" in data else None


def _set_or_flag(value: bool | list[object]) -> Any:
    return value if isinstance(value, bool) else frozenset(map(str, value))


def sources_digest(is_packed: bool = False) -> str:
    """firmware/manifest.py computes the same. Line ends make no difference."""
    digest = hashlib.sha256()
    if is_packed:  # These decide what the packer keeps.
        digest.update(" ".join(sorted(manual_names())).encode())
    for path, source in sorted(all_sources().items()):
        if not path.startswith(f"perdure/{_NEVER_FROZEN}/"):
            digest.update(path.encode() + source.replace(b"\r", b""))
    return digest.hexdigest()[:16]


def freeze(
    compiler: Compiler, usage: Usage | None, without: Collection[str] = ()
) -> tuple[FrozenLibrary, dict[str, bytes]]:
    """The .mpy files to freeze: packed for `usage`, or unpacked if that is None."""
    sources, wanted = all_sources(), layers() - {*without, _NEVER_FROZEN}
    packing = None
    if usage is None:
        files = compiled(only_layers(sources, wanted), compiler)
    else:
        usage = usage.within(words_in(sources))
        files = packed_library(sources, compiler, usage, frozen=True)
        found = source_map.read_map(files.pop(source_map.FILE))
        packing = found.packing if found else None
        files = only_layers(files, wanted) if usage.whole else files
    digest = sources_digest(is_packed=bool(usage))
    library = FrozenLibrary(
        perdure.__version__, digest, frozenset(without), packing, usage
    )
    mark = {f"{MARK_MODULE}.py": f"MARK = {library.mark()!r}".encode()}
    return library, files | compiled(mark, compiler)


def _layers_named(usage: Usage) -> set[str]:
    return {(path + ".").split(".")[1] for path in usage.paths}


def _why_packing_is_unfit(packed_for: Usage, usage: Usage) -> str | None:
    sources = all_sources()
    library = Library(sources, usage.assigned)
    offered = find_offers(Library(sources, packed_for.assigned), packed_for)
    wanted = find_offers(library, usage)
    for module, names in wanted.modules.items():
        if module not in offered.modules:
            return f"was packed without {module}"
        if absent := names.keys() - offered.modules[module].keys():
            return f"was packed without {module}.{min(absent)}"
        for path in (f"{module}.{name}" for name in sorted(library[module].patched)):
            if path not in packed_for.assigned:
                return f"was packed with a fixed {path}, which the app assigns to"
    if starred := usage.starred - packed_for.starred:
        return f"was not packed for `from {min(starred)} import *`"
    if packed_for.whole:
        return None
    if settings := packed_for.absent_settings - usage.absent_settings:
        return f'was packed for an app without the setting "{min(settings)}"'
    if usage.whole or not wanted.expected <= offered.expected:
        return "was packed for an app that used less of the library"
    if names_used := usage.within(words_in(sources)).names - packed_for.names:
        return f"was packed for an app that did not use the name {min(names_used)}"
    return None


def _listed(packages: Collection[str]) -> str:
    return " and ".join(", ".join(sorted(packages)).rsplit(", ", 1))
