"""The files that a board needs for an app: its own and the library's, compiled."""

import ast
import enum
from collections.abc import Collection
from dataclasses import replace

from perdure.management.protocol import FLEET_SECRET_FILE
from perdure_tools.deploy.app import App
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources, layers_used, only_layers
from perdure_tools.deploy.main_scripts import APP_MAIN, MANAGED_MAIN
from perdure_tools.deploy.packed import packed_library
from perdure_tools.deploy.provenance import describe_app
from perdure_tools.errors import CommandError
from perdure_tools.keys import own_key
from perdure_tools.packing import bytecode
from perdure_tools.packing.usage import Usage, usage_of

# These are run only from source.
SCRIPTS = ("boot.py", "main.py", APP_MAIN)


class Packing(enum.Enum):
    # Only what the app can reach.
    FOR_THE_APP = enum.auto()
    # All of each layer that it uses.
    WHOLE = enum.auto()
    # The same, as it is in the source.
    NONE = enum.auto()


def bundle(
    app: App,
    compiler: Compiler | None,
    library_in: str | None = "lib/",
    packing: Packing = Packing.FOR_THE_APP,
    kept_settings: Collection[str] = (),
) -> dict[str, bytes]:
    """Keyed by paths such as "main.py" and "lib/perdure/__init__.mpy".

    With no `compiler`, modules stay source. `library_in` is None for firmware that has
    the library frozen in. `kept_settings` are those in files that only the board has.
    """
    files = compiled(app.files, compiler)
    _require_mpy_version(app, compiler)
    if app.settings.management:
        key = own_key(app.folder, app.settings)
        files |= describe_app(app.files, files, key)
        if key:
            files[FLEET_SECRET_FILE] = key.fleet_secret
        files |= {APP_MAIN: files["main.py"], "main.py": MANAGED_MAIN}
    usage = usage_by(app, kept_settings)
    if library_in is None or not usage.paths:
        return files
    if (
        compiler is None
        or compiler.version[0] != bytecode.VERSION
        or packing is Packing.NONE
    ):
        used = layers_used(usage)
        library = compiled(only_layers(all_sources(), used), compiler)
    elif packing is Packing.WHOLE:
        everything = replace(usage, whole=True, absent_settings=frozenset())
        whole = packed_library(all_sources(), compiler, everything)
        library = only_layers(whole, layers_used(usage))
    else:
        library = packed_library(all_sources(), compiler, usage)
    return files | {library_in + name: data for name, data in library.items()}


def _require_mpy_version(app: App, compiler: Compiler | None) -> None:
    """Of the modules that came compiled."""
    for name, data in app.files.items() if compiler else ():
        if compiler and name.endswith(".mpy"):
            wanted = compiler.version[0]
            if data[:2] != bytes([ord("M"), wanted]):
                has = (
                    f"is of .mpy version {data[1]}"
                    if data[:1] == b"M" and data[1:]
                    else "is no .mpy file"
                )
                raise CommandError(
                    f"{name} {has}, and the board takes version {wanted}. Compile it "
                    "again, or put its source in the app."
                )


def usage_by(app: App, kept_settings: Collection[str] = ()) -> Usage:
    added = [ast.parse(MANAGED_MAIN)] if app.settings.management else []
    usage = usage_of([*app.modules(), *added])
    for name, data in app.files.items():
        if name.endswith(".mpy"):
            usage = usage.with_compiled(data)
    absent = {name for name in dir(app.settings) if not getattr(app.settings, name)}
    if "journal" in kept_settings:
        absent.discard("jetstream")
    return replace(usage, absent_settings=frozenset(absent.difference(kept_settings)))


def compiled(sources: dict[str, bytes], compiler: Compiler | None) -> dict[str, bytes]:
    files = dict(sources)
    for name, source in sources.items():
        if compiler is not None and name.endswith(".py"):
            mpy = compiler.compile(name, source)  # Also to check the scripts.
            if name not in SCRIPTS:
                del files[name]
                files[name.removesuffix(".py") + ".mpy"] = mpy
    return files
