"""The library's source, and which of its layers, or subpackages, an app can load."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import perdure
from perdure_tools.deploy import cache
from perdure_tools.deploy.packed import digest_of
from perdure_tools.packing.library import Library
from perdure_tools.packing.offers import find_offers
from perdure_tools.packing.shaking import shake
from perdure_tools.packing.usage import Usage

_LIBRARY = Path(perdure.__file__).parent


def all_sources() -> dict[str, bytes]:
    """Keyed like "perdure/actor/cell.py"."""
    paths = sorted(_LIBRARY.rglob("*.py"))
    return {p.relative_to(_LIBRARY.parent).as_posix(): p.read_bytes() for p in paths}


def layers() -> set[str]:
    library = Library(all_sources())
    return set(map(library.layer_of, library.paths)) - {""}


def layers_used(usage: Usage) -> set[str]:
    """The layers that the app needs if it uses every name of the packages it imports."""
    sources = all_sources()
    packages = (path + ".*" for path in usage.paths if path != "perdure")
    usage = replace(usage, paths=usage.paths.union(packages))
    name = digest_of(sources, usage) + ".layers"
    if kept := cache.cached(name):
        return set(json.loads(kept))
    library = Library(sources)
    offers = find_offers(library, usage)
    used = set(map(library.layer_of, shake(library, usage, offers).modules))
    cache.keep(name, json.dumps(sorted(used)).encode())
    return used


def layer_of_file(path: str, known: Collection[str]) -> str:
    """For source, or a packed file. It is "" for those that every layer needs."""
    name = re.sub(
        r"^_[0-9a-f]{8}_|^_(?=[a-z]+\d)|(\d+s?)?\.m?py$", "", path.split("/")[1]
    )
    return name if name in known else ""


def only_layers(
    files: Mapping[str, bytes], wanted: Collection[str]
) -> dict[str, bytes]:
    unwanted = layers().difference(wanted)
    return {n: data for n, data in files.items() if not layer_of_file(n, unwanted)}
