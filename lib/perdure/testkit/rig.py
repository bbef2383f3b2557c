"""A system in virtual time whose storage outlives its reboots."""

from perdure import PENDING, ActorSystem
from perdure.actor.ref import check_ms
from perdure.persistence import MAX_SEQUENCE_NR, PersistenceExtensionId
from perdure.testkit.probe import Probe
from perdure.testkit.scripted import ScriptedStore
from perdure.testkit.virtual_toolbox import VirtualToolbox
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.actor import Actor
    from perdure.actor.ref import ActorRef
    from perdure.flash.engine import Engine
    from perdure.future import Future
    from perdure.store.store import Store
    from perdure.testkit.broker import Broker

_STORE_BLOCKS = 64


class Rig:
    """`system` has persistence, through the `ScriptedStore`s `journal` and `snapshots`.

    The stores are in memory, or a `FlashStore` on `flash` if that is given.
    `store`, which is also `system.store`, is on that flash or on one of its own.
    `settings` go to `PersistenceExtensionId`.
    """

    toolbox: VirtualToolbox
    # The one that booted last, whose store `open_store()` gives under pytest.
    latest: "Rig | None" = None
    _connect: "Callable[[], None] | None" = None

    def __init__(
        self, seed: int = 0, flash: "Any" = None, quiet: bool = False, **settings: int
    ) -> None:
        self.flash = flash
        self._seed = seed
        self._quiet = quiet
        self._settings = settings
        self._boots = self._earlier_ms = 0
        self._on_demand = _OnDemand(self)
        self._stores: tuple[Any, Any]
        if flash is None:
            from perdure.persistence import memory

            self._stores = memory.InMemoryJournal(), memory.InMemorySnapshotStore()
        self.reboot()

    def reboot(self, keep_clock: bool = False, off_ms: int = 0) -> ActorSystem:
        """Lose everything but storage, without a shutdown, and boot `off_ms` later.

        Cues are forgotten, and there are no actors. The clock starts over, as after a
        power cut, or with `keep_clock` runs on, as through a deep sleep.
        """
        check_ms("off_ms", off_ms, 0)
        self._on_demand.forget()
        if self.flash is not None:
            from perdure.flash import FlashStore

            self.flash.power_on()
            store = FlashStore(self.flash, self.flash.program_size)
            self._stores = store.journal, store.snapshots
            self._on_demand.engine = store.engine
        self._boots += 1
        toolbox = VirtualToolbox(self._seed * 1000 + self._boots, self._quiet)
        if self._boots > 1:
            self._earlier_ms += self.toolbox.now_ms() + off_ms
            if keep_clock:
                toolbox.continue_clock(self.toolbox, off_ms)
        self.toolbox = toolbox
        self.system = ActorSystem(self.toolbox)
        journal, snapshots = self._stores
        self.journal = ScriptedStore(journal)
        self.snapshots = ScriptedStore(snapshots)
        scripted: Any = self.journal, self.snapshots
        self.system.register_extension(
            PersistenceExtensionId(scripted[0], scripted[1], **self._settings)
        )
        self.system.on_demand = self._on_demand
        if self._connect:
            self._connect()
        if not MICROPYTHON:  # which has no pytest, and needs a dropped rig's heap
            Rig.latest = self
        return self.system

    def add_broker(self, client_id: str = "node", **options: "Any") -> "Broker":
        """An MQTT broker. Now and at each boot, `system.mqtt` is a client of it.

        `options` go to `MqttClient`.
        """
        from perdure.testkit.broker import Broker
        from perdure.testkit.broker_client import BrokerClient

        def connect() -> None:
            self.system.mqtt = BrokerClient(self.system, broker, client_id, **options)

        def catch_up() -> None:
            if not self.system.is_running:
                self.system.run_until_idle()

        if self._connect:
            raise RuntimeError("this rig has a broker already")
        broker = Broker(lambda: self._earlier_ms + self.toolbox.now_ms(), catch_up)
        connect()
        self._connect = connect
        return broker

    @property
    def store(self) -> "Store":
        """Counters, dicts and logs. Ask for them again after a reboot."""
        store: Store = self.system.store
        return store

    def spawn(
        self,
        factory: "Callable[[], Actor]",
        name: "str | None" = None,
        mailbox_size: int = 1024,
    ) -> "ActorRef":
        """Spawn, and run until idle. On stores that do not wait, it has recovered."""
        ref = self.system.spawn(factory, name, mailbox_size)
        self.system.run_until_idle()
        return ref

    def probe(self, name: "str | None" = None) -> Probe:
        return Probe(self.system, name)

    def ask(self, ref: "ActorRef", message: object, timeout_ms: int = 5000) -> "Any":
        """The reply, once the system has run for as long as that takes."""
        return self.wait(ref.ask(message, timeout_ms), timeout_ms)

    def wait(self, future: "Future[Any]", timeout_ms: int = 60_000) -> "Any":
        """The future's value, once the system has run for as long as that takes."""
        self.system.run_until_idle()
        for _ in range(timeout_ms):
            if future.poll() is not PENDING:
                break
            self.system.run_for(1)
        if future.poll() is PENDING:
            raise AssertionError("a future is still pending after %d ms" % timeout_ms)
        return future.poll()

    def events(self, persistence_id: str) -> "list[Any]":
        """The payloads in the journal for this id, once the system is idle."""
        self.system.run_until_idle()
        everything = MAX_SEQUENCE_NR
        journal, _ = self._stores
        if (
            self._on_demand.was_used
            and self.store.value_named(persistence_id) is not None
        ):
            journal = self._on_demand.values
        replay = journal.replay_messages(persistence_id, 1, everything, everything)
        return [event.payload for event in self.wait(replay)]


class _OnDemand:
    """Makes a rig's store at its first use after each boot."""

    engine: "Engine | None" = None
    values: "Any" = None
    was_used = False
    _store: "Store | None" = None
    _own_flash: "Any" = None

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def forget(self) -> None:
        """A value from before a reboot must not write beside its successor."""
        if self._store:
            self._store.is_closed = True
        self._store = self.values = None

    def store(self) -> "Store":
        from perdure.device.eras import EraClock
        from perdure.flash import Engine
        from perdure.flash.values import ValueJournal
        from perdure.store import Store
        from perdure.testkit.nor_flash import SimulatedFlash

        engine = self.engine
        if engine is None:
            self._own_flash = self._own_flash or SimulatedFlash(_STORE_BLOCKS)
            engine = Engine(self._own_flash)
        store = self._store = Store(engine, EraClock(self._rig.toolbox))
        store.join_system(self._rig.system)
        self.values = ValueJournal(self._rig.system, store)
        self.was_used = True
        return store
