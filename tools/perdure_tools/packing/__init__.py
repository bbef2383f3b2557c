"""Rewrites the library so that it holds less of a board's heap; see docs/packing.md."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass

from perdure_tools.packing import messages
from perdure_tools.packing.exports import move_exports
from perdure_tools.packing.folding import Folder
from perdure_tools.packing.internals import hide_internals
from perdure_tools.packing.library import Library
from perdure_tools.packing.linking import link, stub
from perdure_tools.packing.shortening import rename, short_names, shorten_parameters
from perdure_tools.packing.writing import write


@dataclass(frozen=True)
class Packed:
    # Source for mpy-cross, and the messages, keyed like "perdure/actor/cell.py".
    files: dict[str, bytes]
    # What each attribute that is no app's business is now called.
    renamed: dict[str, str]
    library: Library


def pack(sources: Mapping[str, bytes]) -> Packed:
    """Only files that were packed together work together."""
    trees = {path: ast.parse(sources[path]) for path in sorted(sources)}
    hidden = hide_internals(trees)
    texts = messages.move_messages(trees)
    library = Library({path: Folder().visit(tree) for path, tree in trees.items()})
    for module in library.modules.values():
        move_exports(library, module, texts)
    linked = {
        home.path: ast.Module([s for each in members for s in link(library, each)], [])
        for home, members in library.files.items()
    }
    shorten_parameters(linked.values())
    short = short_names(linked.values(), library.exported)
    files = {}
    for module in library.modules.values():
        if module.home is module:
            rename(linked[module.path], short)
            files[module.path] = write(linked[module.path]).encode()
        else:
            files[module.path] = stub(module, short).encode()
    renamed = short | {name: short.get(now, now) for name, now in hidden.items()}
    return Packed(files | {messages.FILE: texts.file}, renamed, library)
