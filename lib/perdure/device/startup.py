"""`boot()`: from the settings, through the storage, to an actor system and its network."""

import gc

from perdure._lazy import (
    PERSISTENCE_AT_BOOT,
    PERSISTENCE_ON_DEMAND,
    unload,
    with_gc_threshold,
)
from perdure.device.crashes import DeviceToolbox
from perdure.device.local_flash import (
    close,
    local_engine,
    local_store,
    open_unmounted,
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
    from perdure.flash import Engine, FlashStore
    from perdure.store.store import Store

    Kinds = dict[str, Callable[[str], Actor]] | None
    Homes = dict[str, Callable[[str], str]] | None

_gc: "Any" = gc
_LITTLE_HEAP_BYTES = 40 * 1024

# What the latest boot() has made. A journal on JetStream has no `Engine`.
_settings: "Settings | None" = None
_system: "ActorSystem | None" = None
_engine: "Engine | None" = None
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
    if system.management and system.management.safe_until_ms:
        system.run_forever()  # It ends in a reset, so the app's code does not go on.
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
    if _system is None or _engine is None:
        why = "with a journal on JetStream" if _system else "before perdure.boot()"
        raise RuntimeError("there is no flash store " + why)
    return _flash_stores(_engine)


def is_rebooting() -> bool:
    """True while `boot()` shuts down the system of an earlier call."""
    return _is_rebooting


def wifi_station(system: "ActorSystem") -> "Station | None":
    return _station if system is _system else None


def _boot(kinds: "Kinds", homes: "Homes", journal_kib: "int | None") -> "ActorSystem":
    global _settings, _engine
    settings, app_folder = _read_settings()
    _end_earlier_boot()
    _settings = settings
    # A duty cycle's limit takes the watchdog's place.
    cycle, failed_boots_file = Toolbox.duty_cycle, None
    if settings.management and (settings.mqtt or settings.nats):
        from perdure.device.managed import begin_recording
        from perdure.device.safe_mode import begin_managed_boot

        begin_recording(settings)
        if not cycle:
            failed_boots_file, hold_ms = begin_managed_boot(app_folder)
            if hold_ms:
                return _safe_system(settings, app_folder, journal_kib, hold_ms)
    elif settings.watchdog_ms and not cycle:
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
        if not settings.jetstream:
            kib = settings.journal_kib if journal_kib is None else journal_kib
            _engine = local_engine(kib)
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


def _safe_system(
    settings: Settings, app_folder: str, journal_kib: "int | None", hold_ms: int
) -> "ActorSystem":
    """A system with the network and management, and nothing that the app could break."""
    global _system
    from perdure.device.managed import connect_in_safe_mode

    radio = None
    if settings.wifi:
        from perdure.device.radio import start_radio

        radio = start_radio(settings.wifi)
    toolbox = DeviceToolbox(_state_folder(), settings.secret_texts)
    system = _system = _new_system(settings, toolbox, None)
    if settings.wifi:
        from perdure.device.wifi import start_wifi

        start_wifi(system, settings, radio)
    connect_in_safe_mode(system, settings, app_folder, hold_ms)
    if not settings.jetstream:
        try:
            open_unmounted(settings.journal_kib if journal_kib is None else journal_kib)
        except Exception as error:
            toolbox.log("the journal cannot be opened: %r" % error)
    _unload_start_up_modules()
    return system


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


def _flash_stores(engine: "Engine") -> "FlashStore":
    global _stores
    if _stores is None:
        from perdure.flash import FlashStore

        _stores = FlashStore(engine)
    return _stores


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
    """Persistence if it is needed already, and whatever the settings switch on."""
    global _system, _station
    cycle = Toolbox.duty_cycle
    if settings.wifi and (not cycle or cycle.has_radio):
        from perdure.device.wifi import start_wifi

        # Before any connection, so that the radio is switched off after they have closed.
        _station = start_wifi(system, settings, radio)
    stores = None
    if settings.nats:
        from perdure.device.network import connect_nats

        connect_nats(system, settings, app_folder)
    if settings.jetstream and settings.nats:
        from perdure.device.network import jetstream_stores

        stores = None if _engine else jetstream_stores(system, settings.nats)
    if _engine:
        from perdure.flash.caretaker import start_caretaker

        start_caretaker(system, _engine)
    if PERSISTENCE_AT_BOOT or PERSISTENCE_ON_DEMAND:
        is_needed = stores or settings.cluster or system.is_persistence_loaded
        if PERSISTENCE_AT_BOOT or is_needed:
            if PERSISTENCE_ON_DEMAND:
                unload_set_up()  # Compiling the stores from source needs that heap.
            from perdure.persistence import PersistenceExtensionId

            system.register_extension(PersistenceExtensionId(*stores or _own_stores()))
    system.on_demand = _OnDemand(system)
    share_with(system)
    if settings.mqtt:
        from perdure.device.network import connect_mqtt

        connect_mqtt(system, settings, app_folder)
    if settings.management and (settings.mqtt or settings.nats):
        from perdure.device.managed import start_management

        start_management(system, settings, app_folder)
    _system = system
    if settings.cluster:
        from perdure.device.network import join_cluster

        status = _journal_status if _engine else None
        join_cluster(system, settings, kinds, homes, status)


def _own_stores() -> "Any":
    engine: Any = _engine
    stores = _flash_stores(engine)
    return stores.journal, stores.snapshots


class _OnDemand:
    """Makes `system.store` and `system.journal` at their first use.

    The packer drops the first if no code names it.
    """

    # A store that was opened before persistence started.
    _unshown: "Store | None" = None
    _is_starting = False

    def __init__(self, system: "ActorSystem") -> None:
        self._system = system

    def store(self) -> "Store":
        if self._system.is_finished:
            raise RuntimeError("this system has shut down, and has no store")
        store: Store = with_gc_threshold(self._join_store)
        return store

    if PERSISTENCE_ON_DEMAND:

        def journal(self) -> "Any":
            """Starts persistence, and is called again if that runs out of heap."""
            system = self._system
            if self._is_starting:  # What it starts asks for the extension in turn.
                return None
            try:
                self._is_starting = True
                if not system.persistence:
                    if system.system_guardian.is_stopping():
                        return None
                    # From here and in this order, which takes the least stack.
                    from perdure.persistence import Journal  # noqa: F401, I001
                    from perdure.persistence import PersistenceExtensionId
                    from perdure.flash import FlashStore  # noqa: F401

                    system.register_extension(PersistenceExtensionId(*_own_stores()))
                if self._unshown:
                    with_gc_threshold(_show_values, system, self._unshown)
                    self._unshown = None
            finally:
                self._is_starting = False
            return system.journal

    def _join_store(self) -> "Store":
        system = self._system
        store = local_store(system.toolbox)
        if PERSISTENCE_AT_BOOT or PERSISTENCE_ON_DEMAND:
            if system.persistence:
                _show_values(system, store)
            else:
                self._unshown = store
        store.join_system(system)
        if _station and _station.sntp:
            # Outboxes that were waiting for the time go on without it.
            values = store.values.values
            _station.sntp.on_problem = lambda: list(map(store.announce, values()))
        return store


def _show_values(system: "ActorSystem", store: "Store") -> None:
    """Let outboxes and followers read the store, and keep actors off its names."""
    from perdure.flash.values import ValueJournal

    sntp = _station.sntp if _station else None
    ValueJournal(system, store, sntp.is_expected if sntp else None)


def _end_earlier_boot() -> None:
    global _system, _engine, _stores, _station, _is_rebooting
    if _system and not _system.is_finished:
        try:
            _is_rebooting = True
            _system.abandon()
        finally:
            _is_rebooting = False
            close()
    _system = _engine = _stores = _station = None


def _journal_status() -> "dict[str, int]":
    """What this member adds to the cluster's status."""
    usage = flash_store().usage()
    return {"journal_used": usage.used_bytes, "journal_capacity": usage.capacity_bytes}


def _unload_start_up_modules() -> None:
    """Give a board back the heap of modules whose work ends with the boot.

    That is why this module imports them inside its functions.
    """
    unload_set_up()
    unload("perdure.device", "managed network")
