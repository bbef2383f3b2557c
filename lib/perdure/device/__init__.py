"""Starts an actor system whose journal is in the right place for this machine."""

import os
import sys

from perdure._lazy import tidily

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.flash import FlashStore
    from perdure.flash.regions.region import Region

_booted: "tuple[ActorSystem, Region, FlashStore] | None" = None


def boot(*, journal_kib: "int | None" = None) -> "ActorSystem":
    """A new actor system, with a journal and snapshots that outlive power cuts.

    `journal_kib` is the size of the journal if one has to be made: 256 by default.
    A system from an earlier call is shut down first, as a journal has one writer.
    """
    system: ActorSystem = tidily(_boot, journal_kib)
    return system


def _boot(journal_kib: "int | None") -> "ActorSystem":
    global _booted
    from perdure.device.placement import blocks_in, open_region

    block_count = blocks_in(journal_kib)
    if _booted is not None:
        try:
            _booted[0].shutdown()
        finally:
            _booted[1].close()
        _booted = None
    region = open_region(block_count)
    del blocks_in, open_region
    _unload_set_up_code()
    try:
        # Only now, so that these never share the heap with the set-up code.
        from perdure.actor.system import ActorSystem
        from perdure.flash import FlashStore
        from perdure.persistence import PersistenceExtensionId

        store = FlashStore(region, store_id=int.from_bytes(os.urandom(4), "big"))
        system = ActorSystem()
        system.register_extension(
            PersistenceExtensionId(store.journal, store.snapshots)
        )
        system.on_shutdown(region.close)
        _booted = (system, region, store)
    except BaseException:
        region.close()
        raise
    return system


def flash_store() -> "FlashStore":
    """The store that `boot()` mounted, which knows its usage and wear."""
    if _booted is None:
        raise RuntimeError("there is no flash store before perdure.boot()")
    return _booted[2]


def _unload_set_up_code() -> None:
    """Give a board back the heap of the modules that only choose and make a region."""
    if sys.implementation.name == "micropython":
        for package, names in (
            ("perdure.device", ("placement", "board")),
            ("perdure.flash.regions", ("block_map", "folder", "mounts")),
        ):
            for name in names:
                if sys.modules.pop(package + "." + name, None):
                    delattr(sys.modules[package], name)
