"""Decides whether an app runs on the firmware's library, or gets one of its own."""

from collections.abc import Collection

from perdure_tools.deploy import cache
from perdure_tools.deploy.app import App
from perdure_tools.deploy.bundle import Packing, bundle, usage_by
from perdure_tools.deploy.compiler import Compiler
from perdure_tools.deploy.layers import all_sources
from perdure_tools.deploy.packed import packed_library
from perdure_tools.firmware.frozen import MARK_MODULE, FrozenLibrary, read_mark
from perdure_tools.link.board_link import BoardLink
from perdure_tools.packing import source_map
from perdure_tools.terminal import complain

_FROZEN = """
def frozen(module):
    path = sys.path[:]
    sys.path[:] = [folder for folder in path if folder.endswith('.frozen')]
    sys.modules.pop(module, None)
    try:
        return __import__(module)
    except ImportError:
        return None
    finally:
        sys.path[:] = path
        sys.modules.pop(module, None)
"""


def frozen_on(link: BoardLink) -> FrozenLibrary | None:
    """The library in the board's firmware, if it has one."""
    link.run(_FROZEN)
    if not link.ask("bool(frozen('perdure'))"):
        return None
    mark = link.ask(f"bytes(getattr(frozen({MARK_MODULE!r}), 'MARK', b''))")
    return read_mark(mark) or FrozenLibrary()


def bundle_for(
    frozen: FrozenLibrary | None,
    app: App,
    compiler: Compiler | None,
    packing: Packing,
    kept_settings: Collection[str] = (),
) -> dict[str, bytes]:
    """What `bundle` gives, for firmware that has this library frozen in."""
    usage = usage_by(app, kept_settings)
    if frozen is None or not usage.paths:
        return bundle(app, compiler, "lib/", packing, kept_settings)
    why = frozen.why_unfit(usage)
    if frozen.usage and packing is Packing.NONE:
        why = why or "has the library packed"
    elif frozen.usage and packing is Packing.WHOLE and not frozen.usage.whole:
        why = why or "has the library packed for one app"
    if why is None:
        return bundle(app, compiler, None) | _map_of(frozen, compiler)
    complain(
        f"warning: the firmware {why}, so the library goes on the filesystem and takes "
        "heap. `perdure firmware`, run in the app's folder, builds one that suits it"
    )
    # Imports look in /, then in the firmware, and only then in /lib.
    return bundle(app, compiler, "", packing, kept_settings)


def _map_of(frozen: FrozenLibrary, compiler: Compiler | None) -> dict[str, bytes]:
    """The firmware has no room for its map. With this, any laptop decodes a crash."""
    if frozen.usage is None:
        return {}
    name = f"{frozen.packing}.map"
    if compiler and not cache.cached(name):
        packed_library(all_sources(), compiler, frozen.usage, frozen=True)
    data = cache.cached(name)
    return {"lib/" + source_map.FILE: data} if data else {}
