"""Rewrites the library so that it holds less of a board's heap; see docs/packing.md.

`pack` has the steps in order, and each step has a file.
"""

import hashlib
from collections.abc import Callable, Mapping

from perdure_tools.packing import source_map, texts
from perdure_tools.packing.attributes import Attributes
from perdure_tools.packing.bytecode import Mpy
from perdure_tools.packing.facades import Facades
from perdure_tools.packing.frames import Frames, find_functions
from perdure_tools.packing.inlining import inline_small_functions
from perdure_tools.packing.interning import intern_strings
from perdure_tools.packing.joining import join_parts
from perdure_tools.packing.library import Library, module_name
from perdure_tools.packing.namespaces import Namespace
from perdure_tools.packing.offers import find_offers
from perdure_tools.packing.overridden import drop_overridden_methods
from perdure_tools.packing.persistence import switch_persistence
from perdure_tools.packing.shaking import shake
from perdure_tools.packing.source_map import Function, SourceMap
from perdure_tools.packing.splitting import Part, Parts
from perdure_tools.packing.start_up import set_start_up_apart
from perdure_tools.packing.trimming import trim_classes
from perdure_tools.packing.usage import Usage
from perdure_tools.packing.writing import Place, write

# Called with the file name for tracebacks and the source. Returns bytecode.
Compile = Callable[[str, bytes], bytes]

# A placeholder for the packing's name, which is a hash of the output.
_UNNAMED = "perdure@????????"
# The same, as it begins the name of a frozen part.
_UNNAMED_TAG = "UNNAMED__"
_LOADER = "perdure_tools/packing/onboard.py"


def pack(
    sources: Mapping[str, bytes], usage: Usage, compile: Compile, frozen: bool = False
) -> dict[str, bytes]:
    """Pack sources such as "perdure/codec.py" into files that work only as a set.

    Files to be `frozen` hold their texts themselves. A frozen module's frames must show
    its path, so the path of each part has the name of the packing in it.
    """
    library = Library(sources, usage.assigned)
    offers = find_offers(library, usage)
    switch_persistence(library, usage, offers)
    program = shake(library, usage, offers)
    drop_overridden_methods(program, offers.symbols())

    attributes = Attributes(program, usage, offers.expected)
    attributes.shorten_parameters()
    spellings = attributes.spellings()
    inline_small_functions(library, program, spellings, offers.symbols())
    functions = find_functions(program, spellings, attributes.documented_functions())

    outside = offers.expected | attributes.called_from_outside()
    set_start_up_apart(library, program, attributes.heirs, outside)
    trim_classes(program, usage, attributes.heirs, offers.expected)
    messages = texts.Texts(_UNNAMED)
    for unit in program.units:
        messages.move_from(unit.statement)

    parts = Parts(library, program, offers, usage.whole, _UNNAMED_TAG * frozen)
    names: dict[Part, Namespace] = {}
    for part in parts.all:
        names[part] = Namespace(part, parts, names, spellings, library.variables)
    written = {part: write(names[part], _UNNAMED) for part in parts.all}
    joined = "perdure.management" in program.modules and not (frozen or usage.whole)
    # The app imports a part that is a module itself, which then imports others as files.
    joined = joined and not any(part.module for part in parts.all)
    facades = Facades(library, offers, parts, names, messages).sources(
        _UNNAMED, frozen, joined
    )
    settings = sorted(program.settings_left_out)
    files = _files(written, facades, functions, messages, settings, compile, frozen)
    return join_parts(files, compile) if joined else files


def _files(
    written: Mapping[Part, tuple[str, dict[int, Place]]],
    facades: dict[str, str],
    functions: Mapping[str, list[Function]],
    messages: texts.Texts,
    settings_left_out: list[str],
    compile: Compile,
    frozen: bool,
) -> dict[str, bytes]:
    """Name the packing by a hash of its contents, and compile it."""
    contents = repr((list(written.values()), facades, functions, messages.offsets))
    digest = hashlib.sha256(contents.encode()).hexdigest()[:8]
    name = "perdure@" + digest

    def named(text: str) -> str:
        return text.replace(_UNNAMED, name).replace(_UNNAMED_TAG, digest + "_")

    def compiled(path: str, shown: str, source: str) -> bytes:
        return compile(path if frozen else shown, named(source).encode())

    mpys, staying, top_levels = {}, [], {}
    paths = {module_name(path): path for path in facades}
    for part, (source, places) in written.items():
        path = paths.get(f"perdure.{part.name}", named(f"perdure/{part.name}.py"))
        frames = Frames(named(part.name), places, functions)
        source += facades.pop(path, "")
        mpys[path] = Mpy(compiled(path, name, source), frames.relabel)
        staying += [mpys[path]] * (not part.is_start_up)
        top_levels[named(part.name)] = frames.top_level
    for path, source in facades.items():
        is_loader = path == "perdure/__init__.py"
        data = compiled(path, _LOADER if is_loader else module_name(path), source)
        mpys[path] = Mpy(data, lambda *_: None)
        staying += [mpys[path]] * is_loader
    intern_strings(staying, mpys.values())

    wording = {at: text for text, at in messages.offsets.items() if "\t" not in text}
    return {
        **{path[:-2] + "mpy": mpy.to_bytes() for path, mpy in mpys.items()},
        source_map.FILE: SourceMap(
            name, functions, top_levels, wording, settings_left_out
        ).to_bytes(),
        **({} if frozen else {texts.FILE: messages.file(name)}),
    }
