"""The files that a board needs for an app: its own and the library's, compiled."""

import ast
import posixpath

from perdure_tools.deploy.app import App
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources, library_sources
from perdure_tools.deploy.packed import packed_library

# The firmware runs these two only from source.
SCRIPTS = ("boot.py", "main.py")


def bundle(
    app: App,
    compiler: Compiler | None,
    library_in: str | None = "lib/",
    packed: bool = True,
) -> dict[str, bytes]:
    """Keyed by paths such as "main.py" and "lib/perdure/future.mpy".

    With no `compiler`, modules stay source. `library_in` is None for firmware that has
    the library frozen in.
    """
    files = compiled(app.files, compiler)
    if library_in is not None:
        clustered = getattr(app.settings, "cluster", None) is not None
        modules = list(app.modules())
        if app.settings.mqtt:  # boot() loads it, though the app may never name it.
            modules.append(ast.parse("import perdure.mqtt"))
        sources = library_sources(modules, clustered, bool(app.settings.nats))
        if packed and compiler is not None and sources:
            # Packed whole, so that taking on another layer changes no file of these.
            whole = packed_library(all_sources(), compiler)
            folders = {posixpath.dirname(name) for name in sources}
            library = {n: whole[n] for n in whole if posixpath.dirname(n) in folders}
        else:
            library = compiled(sources, compiler)
        files |= {library_in + name: data for name, data in library.items()}
    return files


def compiled(sources: dict[str, bytes], compiler: Compiler | None) -> dict[str, bytes]:
    files = dict(sources)
    for name, source in sources.items():
        if compiler is not None and name.endswith(".py"):
            bytecode = compiler.compile(name, source)  # Also to check the scripts.
            if name not in SCRIPTS:
                del files[name]
                files[name.removesuffix(".py") + ".mpy"] = bytecode
    return files
