"""`boot()`: from the settings, through the storage, to an actor system and its network."""

import gc

from perdure._lazy import unload, with_gc_threshold
from perdure.device.crashes import DeviceToolbox
from perdure.device.local_flash import (
    close,
    local_engine,
    local_store,
    share_with,
    unload_set_up,
)
from perdure.device.settings import FILE_NAME, Settings, SettingsError
from perdure.toolbox import MICROPYTHON, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.actor.system import ActorSystem
    from perdure.device.radio import Radio
    from perdure.device.wifi import Station
    from perdure.flash import FlashStore
    from perdure.store.store import Store

    Kinds = dict[str, Callable[[str], Actor]] | None
    Homes = dict[str, Callable[[str], str]] | None

_gc: "Any" = gc
_LITTLE_HEAP_BYTES = 40 * 1024

# What the latest boot() has made. A journal on JetStream has no `FlashStore`.
_settings: "Settings | None" = None
_system: "ActorSystem | None" = None
_stores: "FlashStore | None" = None
_station: "Station | None" = None
_is_rebooting = False


def boot(
    kinds: "Kinds" = None, homes: "Homes" = None, *, journal_kib: "int | None" = None
) -> "ActorSystem":
    """A new actor system as perdure.json describes it, with a journal.

    `journal_kib` overrides the setting of that name. `kinds` and `homes` are for the
    cluster that the settings name, which becomes `system.cluster`. A system from an
    earlier call is shut down first, as a journal has one writer.
    """
    try:
        system: ActorSystem = with_gc_threshold(_boot, kinds, homes, journal_kib)
    except BaseException as error:
        if _settings and _settings.watchdog_ms:
            from perdure.device.safe_mode import boot_failed

            boot_failed(error, _settings.secret_texts)
        raise
    # MicroPython collects only when the heap is full. A cluster's frames fill it within
    # seconds, as any work does if little is free. What outlives that garbage would be
    # scattered, leaving no gap for a frame or an open file. So collect early, unless the
    # app has a threshold of its own.
    if MICROPYTHON and _gc.threshold() < 0:
        gc.collect()
        if system.cluster or _gc.mem_free() < _LITTLE_HEAP_BYTES:
            _gc.threshold(_gc.mem_free() // 4)
    return system


def current_settings() -> Settings:
    """What `boot()` read from this app's files. Before that, it reads them itself."""
    global _settings
    if _settings is None:
        try:
            _settings, _ = with_gc_threshold(_read_settings)
        finally:
            _unload_start_up_modules()
    return _settings


def flash_store() -> "FlashStore":
    """The store that `boot()` mounted, which knows its usage and wear."""
    if _system is None or _stores is None:
        why = "with a journal on JetStream" if _system else "before perdure.boot()"
        raise RuntimeError("there is no flash store " + why)
    return _stores


def is_rebooting() -> bool:
    """True while `boot()` shuts down the system of an earlier call."""
    return _is_rebooting


def wifi_station(system: "ActorSystem") -> "Station | None":
    return _station if system is _system else None


def _boot(kinds: "Kinds", homes: "Homes", journal_kib: "int | None") -> "ActorSystem":
    global _settings, _stores
    settings, app_folder = _read_settings()
    _end_earlier_boot()
    _settings = settings
    # A duty cycle's limit takes the watchdog's place.
    cycle, failed_boots_file = Toolbox.duty_cycle, None
    if settings.watchdog_ms and not cycle:
        failed_boots_file = _start_watchdog()
    radio = None
    if (kinds or homes) and not settings.cluster:
        raise SettingsError(
            'boot() was given kinds or homes, but there is no "cluster" in %s'
            % (app_folder + FILE_NAME)
        )
    try:
        if settings.wifi and (not cycle or cycle.has_radio):
            from perdure.device.radio import start_radio

            # Before the storage and the actors, whose heap an ESP32's radio would lack.
            radio = start_radio(settings.wifi)
        if not settings.nats or settings.nats.journal == "flash":
            _stores = _open_flash(settings, journal_kib)
        toolbox = DeviceToolbox(_state_folder(), settings.secret_texts)
        system = _new_system(settings, toolbox, failed_boots_file)
        _restore_time(system)
        if cycle:
            cycle._prepare(system, settings)
        _add_services(system, settings, kinds, homes, app_folder, radio)
        if cycle:
            cycle._attach(system, radio)
        _unload_start_up_modules()
        return system
    except BaseException:
        close()
        if radio:
            radio.switch_off()
        raise


def _read_settings() -> "tuple[Settings, str]":
    """The settings, and the app's folder."""
    from perdure.device.storage import read_settings

    settings, folder = read_settings()
    from perdure.device.node_names import name_node

    name_node(settings, folder)
    unload("perdure.device", "node_names")
    if settings.time_zone:
        from perdure.device.zones import TimeZone

        try:
            TimeZone(settings.time_zone)
        except ValueError as error:
            raise SettingsError('%s: "time_zone" %s' % (folder + FILE_NAME, error))
    return settings, folder


def _start_watchdog() -> "str | None":
    from perdure.device.safe_mode import begin_boot

    return begin_boot()


def _open_flash(settings: Settings, journal_kib: "int | None") -> "FlashStore":
    engine = local_engine(settings.journal_kib if journal_kib is None else journal_kib)
    from perdure.flash import FlashStore

    return FlashStore(engine)


def _state_folder() -> str:
    """Call it after opening the region, since on FAT the two are made together."""
    from perdure.device.storage import state_folder

    return state_folder(make=True)


def _new_system(
    settings: Settings, toolbox: DeviceToolbox, failed_boots_file: "str | None"
) -> "ActorSystem":
    # Not at the top: loading it can fill a board's heap, which the watchdog must cover.
    from perdure.actor.system import ActorSystem

    if settings.watchdog_ms and not toolbox.duty_cycle:
        from perdure.device.watchdog import WatchedSystem

        toolbox.system = WatchedSystem(toolbox, settings.watchdog_ms, failed_boots_file)
    else:
        toolbox.system = ActorSystem(toolbox)
    return toolbox.system


def _restore_time(system: "ActorSystem") -> None:
    from perdure.device.ports import is_rp2

    if is_rp2():
        from perdure.device.rp2_clock import restore_time

        restore_time(system.toolbox)


def _add_services(
    system: "ActorSystem",
    settings: Settings,
    kinds: "Kinds",
    homes: "Homes",
    app_folder: str,
    radio: "Radio | None",
) -> None:
    """Persistence, and whatever else the settings switch on."""
    global _system, _station
    from perdure.persistence import PersistenceExtensionId

    cycle = Toolbox.duty_cycle
    if settings.wifi and (not cycle or cycle.has_radio):
        from perdure.device.wifi import start_wifi

        # Before any connection, so that the radio is switched off after they have closed.
        _station = start_wifi(system, settings, radio)
    stores: Any = _stores and (_stores.journal, _stores.snapshots)
    if settings.nats:
        from perdure.device.network import connect_nats, jetstream_stores

        connect_nats(system, settings, app_folder)
        stores = stores or jetstream_stores(system, settings.nats)
    system.register_extension(PersistenceExtensionId(*stores))
    system.on_demand = _OnDemand(system)
    share_with(system)
    if settings.mqtt:
        from perdure.device.network import connect_mqtt

        connect_mqtt(system, settings, app_folder)
    _system = system
    if settings.cluster:
        from perdure.device.network import join_cluster

        status = _journal_status if _stores else None
        join_cluster(system, settings, kinds, homes, status)


class _OnDemand:
    """Makes `system.store` at its first use. The packer drops it if no code names it."""

    def __init__(self, system: "ActorSystem") -> None:
        self._system = system

    def store(self) -> "Store":
        if self._system.is_finished:
            raise RuntimeError("this system has shut down, and has no store")
        store: Store = with_gc_threshold(self._join_store)
        return store

    def _join_store(self) -> "Store":
        store = local_store(self._system.toolbox)
        from perdure.flash.values import ValueJournal

        sntp = _station.sntp if _station else None
        ValueJournal(self._system, store, sntp.is_expected if sntp else None)
        if sntp:
            # Outboxes that were waiting for the time go on without it.
            sntp.on_problem = lambda: list(map(store.announce, store.values.values()))
        return store


def _end_earlier_boot() -> None:
    global _system, _stores, _station, _is_rebooting
    if _system and not _system.is_finished:
        try:
            _is_rebooting = True
            _system.abandon()
        finally:
            _is_rebooting = False
            close()
    _system = _stores = _station = None


def _journal_status() -> "dict[str, int]":
    """What this member adds to the cluster's status."""
    usage = flash_store().usage()
    return {"journal_used": usage.used_bytes, "journal_capacity": usage.capacity_bytes}


def _unload_start_up_modules() -> None:
    """Give a board back the heap of modules whose work ends with the boot.

    That is why this module imports them inside its functions.
    """
    unload_set_up()
    unload("perdure.device", "network")
