"""`open_store()`, and this machine's one flash log, which it shares with `boot()`."""

import os
import sys

from perdure._lazy import unload, with_gc_threshold
from perdure.toolbox import MICROPYTHON, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.system import ActorSystem
    from perdure.flash.engine import Engine
    from perdure.flash.regions.region import Region
    from perdure.store.store import Store

# Between collections, each of which adds 12 ms to a Pico's wake.
_GARBAGE_KIB = 32

_region: "Region | None" = None
_engine: "Engine | None" = None
_store: "Store | None" = None
# The system that `boot()` has made, until it shuts down.
_system: "ActorSystem | None" = None
# Joins a store that was opened first to that system. Only `open_store` sets it, so that
# the packer can leave the store out of other apps.
_join: "Callable[[ActorSystem], object] | None" = None


def open_store(block_device: "Any" = None) -> "Store":
    """The store in this machine's journal, or in the one on `block_device`.

    The first is the same object at each call, and is also `system.store`.
    """
    global _join
    store: Store
    if not MICROPYTHON and block_device is None and _engine is None:
        pytest_plugin: Any = sys.modules.get("perdure_tools.pytest_plugin")
        simulated: "Store | None" = pytest_plugin and pytest_plugin.simulated_store()
        if simulated:
            return simulated
    if block_device is not None:
        store = with_gc_threshold(_store_on, block_device, kib=_GARBAGE_KIB)
    elif _system:
        store = _store_of(_system)
    else:
        store = with_gc_threshold(local_store, None, kib=_GARBAGE_KIB)
        _join = _store_of
    return store


def local_store(toolbox: "Toolbox | None") -> "Store":
    """`toolbox` is that of the system, if there is one."""
    global _store
    if _store is None or _store.is_closed:
        engine = _engine or local_engine(_journal_kib())
        from perdure.device.eras import board_clock
        from perdure.store import Store

        _store = Store(engine, board_clock(toolbox))
        unload_set_up()
    return _store


def local_engine(journal_kib: "int | None") -> "Engine":
    """The log, which is mounted unless it is already."""
    global _region, _engine
    if _engine is None:
        from perdure.device.storage import open_region

        cycle = Toolbox.duty_cycle
        if cycle:
            cycle._begin_mount()
        try:
            _region = open_region(journal_kib)
            _unload_storage_set_up()  # Loading the flash log needs that heap.
            _engine = _mount(_region)
        finally:
            if _engine is None:
                close()
            if cycle:
                cycle._end_mount()
    return _engine


def opened() -> "ActorSystem | Store | None":
    """The booted system, or else this machine's store if that is open."""
    return _system or (_store if _store and not _store.is_closed else None)


def open_unmounted(journal_kib: "int | None") -> None:
    """For safe mode, in which a laptop may copy even a journal that does not mount."""
    global _region
    from perdure.device.storage import open_region

    _region = _region or open_region(journal_kib)


def opened_journal() -> "tuple[Any, Engine | None]":
    """The region, if it is open, and the log, if that is mounted."""
    return _region, _engine


def share_with(system: "ActorSystem") -> None:
    """The log now lasts until `system` shuts down."""
    global _system
    _system = system
    system.on_shutdown(close)
    if _join:
        _join(system)


def close() -> None:
    """Let another writer have the region."""
    global _region, _engine, _store, _system, _join
    region, store = _region, _store
    _region = _engine = _store = _system = _join = None
    if store:
        store.is_closed = True
    if region:
        region.close()


def unload_set_up() -> None:
    """Give a board back the heap of modules whose work ends with the mount.

    That is why they are imported inside functions.
    """
    _unload_storage_set_up()
    unload("perdure.device", "rp2_clock")
    unload("perdure.flash", "opening")


def _unload_storage_set_up() -> None:
    unload("perdure.device", "fat ports safe_mode storage")
    unload("perdure.flash.regions", "block_map fat folder mounts")


def _mount(block_device: "Any") -> "Engine":
    from perdure.flash import Engine

    page = getattr(block_device, "program_size", 256)
    return Engine(block_device, page, store_id=int.from_bytes(os.urandom(4), "big"))


def _store_on(block_device: "Any") -> "Store":
    if not hasattr(block_device, "readblocks"):
        raise TypeError("open_store takes a block device, not %r" % (block_device,))
    engine = _mount(block_device)
    from perdure.device.eras import EraClock
    from perdure.store import Store

    return Store(engine, EraClock(Toolbox()))


def _store_of(system: "ActorSystem") -> "Store":
    store: Store = system.store
    return store


def _journal_kib() -> "int | None":
    from perdure.device.storage import size_of_new_journal

    return size_of_new_journal()
