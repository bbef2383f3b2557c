"""The actor system: the root of the hierarchy, what its actors share, and shutdown."""

from perdure._lazy import PERSISTENCE_ON_DEMAND
from perdure.actor.actor import Actor
from perdure.actor.ask import Asker, Pipe
from perdure.actor.cell import Cell
from perdure.actor.dispatcher import Dispatcher
from perdure.actor.event_stream import EventStream
from perdure.actor.messages import Failure
from perdure.actor.ref import ActorRef
from perdure.future import Future, T
from perdure.toolbox import MICROPYTHON, Toolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generic

    from perdure.actor.ask import Then
    from perdure.actor.coroutines import Coroutines
else:
    from perdure.future import Generic

# How long a shutdown waits for pending work, and how long after Ctrl-C.
_SHUTDOWN_MS = 30_000
_INTERRUPTED_SHUTDOWN_MS = 1000
_SHUTDOWN_STEP_MS = 10


class Extension:
    """A base for what an `ExtensionId` creates. Any other object will do too."""


class ExtensionId(Generic[T]):
    """Creates an extension. Ids of the same class name the same extension."""

    def create_extension(self, system: "ActorSystem") -> "T":
        raise NotImplementedError

    if not TYPE_CHECKING:
        __class_getitem__ = classmethod(lambda cls, item: cls)


class ActorSystem(Dispatcher):
    """Nothing happens until one of the four `run` methods drives it."""

    # Set by `perdure.boot()` if the settings name a cluster, or NATS servers.
    cluster: "Any" = None
    mqtt: "Any" = None  # Likewise, if they name a broker.
    nats: "Any" = None
    management: "Any" = None
    # Set by the extensions for remoting and for persistence.
    remoting: "Any" = None
    persistence: "Any" = None
    # Set by `perdure.persistence` as it loads, and read by `boot()`.
    is_persistence_loaded = False
    # Each of its methods makes the attribute of that name, when that is first read.
    on_demand: "Any" = None

    if TYPE_CHECKING:
        store: Any
        journal: Any
    elif MICROPYTHON:  # There a property would slow down every other attribute.

        def __getattr__(self, name):
            if name[0] == "_" or not hasattr(self.on_demand, name):
                if name == "journal":
                    return None
                raise AttributeError("this ActorSystem has no %r" % name)
            setattr(self, name, getattr(self.on_demand, name)())
            return getattr(self, name)

    else:  # Here `__getattr__` would.
        _store = _journal = None

        @property
        def store(self):
            if self.on_demand is None:
                raise AttributeError("this ActorSystem has no 'store'")
            self._store = self._store or self.on_demand.store()
            return self._store

        @property
        def journal(self):
            if self._journal is None and hasattr(self.on_demand, "journal"):
                return self.on_demand.journal()
            return self._journal

        @journal.setter
        def journal(self, journal):
            self._journal = journal

    def __init__(self, toolbox: "Toolbox | None" = None) -> None:
        super().__init__(toolbox or Toolbox())
        self.event_stream = EventStream(self)
        self._extensions: dict[type, Any] = {}
        self._shutdown_hooks: list[Callable[[], object]] = []
        self._pending_work: list[object] = []
        self._closed: Future[None] = Future()
        # The library's own actors are under a second root, and are stopped last.
        self.user_guardian = self._guardian("user")
        self.system_guardian = self._guardian("system")

    def spawn(
        self,
        factory: "Callable[[], Actor]",
        name: "str | None" = None,
        mailbox_size: int = 1024,
    ) -> ActorRef:
        """Start an actor. `factory()` makes it, and makes it anew on each restart."""
        return self.user_guardian.spawn(factory, name, mailbox_size)

    def stop(self, ref: ActorRef) -> None:
        """Stop an actor and its descendants, ahead of their queued messages."""
        if not isinstance(ref, Cell):
            raise TypeError("stop takes an actor's ref, not %r" % (ref,))
        ref.stop()

    def find(self, path: str) -> "ActorRef | None":
        """The actor now at `path`, such as "/user/meter", if there is one."""
        names = path.split("/")
        cell = self.user_guardian if names[:2] == ["", "user"] and names[2:] else None
        for name in names[2:]:
            unnamed = name[:1] == "$" and name[1:].isdigit()
            cell = cell and cell.child(int(name[1:]) if unnamed else name)
        return cell

    def ask(self, ref: ActorRef, message: object, timeout_ms: int) -> "Future[Any]":
        """What `ActorRef.ask` does."""
        asker = Asker(ref, timeout_ms)
        if not ref.tell(message, asker):
            asker.give_up("has a full mailbox" if ref.is_alive() else "has stopped")
        return asker.future

    def pipe(
        self, future: "Future[Any]", ref: ActorRef, sender: "ActorRef | None" = None
    ) -> None:
        """Drive `future`, then tell `ref` its value, or `Failure(error)`."""
        if not isinstance(future, Future) or not isinstance(ref, ActorRef):
            raise TypeError("pipe takes a Future and a ref: %r, %r" % (future, ref))

        def tell(value: object, error: "BaseException | None") -> None:
            ref.tell(value if error is None else Failure(error), sender)

        self.when_done(future, tell, ref)

    def when_done(
        self, future: "Future[Any]", then: "Then", owner: "ActorRef | None" = None
    ) -> Pipe:
        """Drive `future`, then call `then(value, None)` or `then(None, error)`.

        The call comes from the dispatcher, and again if it runs out of heap. A generator
        that only polling can advance is given up once `owner` has stopped.
        """
        pipe = Pipe(self, future, then, owner)
        pipe()
        return pipe

    def _coroutine_source(self) -> "Coroutines":
        from perdure.actor.coroutines import Coroutines

        for source in self._polled:
            if isinstance(source, Coroutines):
                return source
        return Coroutines(self)

    def register_extension(self, extension_id: "ExtensionId[T]") -> "T":
        """The extension of this kind, which is created if this is the first call."""
        kind = type(extension_id)
        if isinstance(extension_id, type) or not hasattr(kind, "create_extension"):
            raise TypeError("%r is not an instance of an ExtensionId" % (extension_id,))
        extensions = self._extensions
        if PERSISTENCE_ON_DEMAND:
            self.extension(kind)  # The journal of `boot()` comes before any other.
        if kind not in extensions:
            extensions[kind] = None  # While it is being created.
            try:
                extensions[kind] = extension_id.create_extension(self)
            finally:
                if extensions[kind] is None:
                    del extensions[kind]
        extension: T | None = extensions.get(kind)
        if extension is None:
            raise RuntimeError("%s needs itself, or created nothing" % kind.__name__)
        return extension

    def extension(self, kind: "type[ExtensionId[T]]") -> "T | None":
        """The extension that an id of the class `kind` has created, if any."""
        if PERSISTENCE_ON_DEMAND:
            if hasattr(kind, "gives_journal") and hasattr(self.on_demand, "journal"):
                self.on_demand.journal()
        return self._extensions.get(kind)

    def on_shutdown(self, close: "Callable[[], object]", last: bool = False) -> None:
        """Call `close` once every actor has stopped. The newest is called first, or
        with `last`, after all others."""
        self._shutdown_hooks.insert(0 if last else len(self._shutdown_hooks), close)

    def add_pending_work(self, table: object) -> None:
        """A shutdown or a deep sleep waits until this dict or list is empty."""
        self._pending_work.append(table)

    def has_pending_work(self) -> bool:
        return any(self._pending_work)

    def is_stopping(self) -> bool:
        return self.user_guardian.is_stopping()

    def shutdown(self) -> "Future[None]":
        """Stop every actor, and make the `run` methods return.

        Pending calls to the stores finish first. If a `run` method is under way, it waits
        for them; otherwise this method does.
        """
        self.user_guardian.stop()
        if self.is_running:
            pass
        elif self._was_interrupted:
            self._shut_down_after_interrupt()
        else:
            self.run_until_idle()
            end_ms = self.toolbox.now_ms() + _SHUTDOWN_MS
            while not (self.is_finished or self.is_asleep or self._in_asyncio):
                if not self.has_pending_work() or self.toolbox.now_ms() >= end_ms:
                    break
                self.run_for(_SHUTDOWN_STEP_MS)
        return self._closed

    def abandon(self) -> None:
        """Shut down a system that no loop will run again, as after Ctrl-C in asyncio."""
        self._was_interrupted = self._was_interrupted or self._in_asyncio
        self.shutdown()

    def on_idle(self) -> bool:
        """Once the app's actors are gone, this takes the next step of the shutdown."""
        if self.is_finished or self.user_guardian.is_alive():
            return False
        if not self.system_guardian.is_stopping():
            # The stores must first serve what the actors' `post_stop` asked of them.
            if self.has_pending_work():
                return False
            self.system_guardian.stop()
        elif self.system_guardian.is_alive():
            return False  # Its actors are waiting for heap.
        else:
            self._close()
        return True

    def _shut_down_after_interrupt(self) -> None:
        """Ctrl-C may have left a step half done, so an orderly shutdown may hang or
        raise. Try one for a second, and then close whatever is still open."""
        for cell in self.system_guardian.children():
            # A store's request may have been queued, and never begun.
            cell.run_hook("perdure_resume")
        end_ms = self.toolbox.now_ms() + _INTERRUPTED_SHUTDOWN_MS
        while not self.is_finished and self.toolbox.now_ms() < end_ms:
            try:
                self.run_for(_SHUTDOWN_STEP_MS)
            except Exception as error:
                self.log(self.system_guardian, "failed to stop", error)
                break
        if not self._closed.done():
            self._close()

    def _close(self) -> None:
        # The remaining alarms are timeouts. They fire now, so that no future stays
        # pending.
        timeouts = self.scheduler.alarms[:]
        self.is_finished = True
        for alarm in timeouts:
            self.scheduler.cancel(alarm)
            try:
                alarm.call(alarm.subject)
            except Exception as error:  # The stores must still be closed.
                self.log(self.system_guardian, "failed in a timeout", error)
        while self._shutdown_hooks:
            try:
                self._shutdown_hooks.pop()()
            except Exception as error:
                self.log(self.system_guardian, "failed in a shutdown callback", error)
        self._closed.set_result(None)
        self._wake()

    def _guardian(self, name: str) -> Cell:
        cell = Cell(self, None, name, 0, Actor, 1)
        cell._start()
        return cell
