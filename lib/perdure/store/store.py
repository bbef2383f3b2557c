"""`Store`, which gives each name one value and lets one caller at a time use the flash."""

from binascii import hexlify

from perdure._io import MICROPYTHON
from perdure._lazy import unload
from perdure.errors import JournalError
from perdure.errors import JournalFull as JournalFull
from perdure.store.counter import Counter
from perdure.store.durable_dict import DurableDict
from perdure.store.ring import RingLog
from perdure.store.timeline import Timeline

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator, TypeVar

    from perdure.flash.allocator import Usage
    from perdure.flash.engine import Engine
    from perdure.store.timeline import Clock
    from perdure.store.value import Value
    from perdure.toolbox import Toolbox

    V = TypeVar("V", bound=Value)

if MICROPYTHON:
    import micropython

    _micropython: "Any" = micropython

# An outbox keeps its offset under a longer name, which must fit 255 bytes.
MAX_NAME_BYTES = 245
# Made now, since nothing can be allocated where it is raised.
_IN_HARD_INTERRUPT = RuntimeError(
    "a hard interrupt, or a locked heap, cannot use the store; use count_pulses"
)


class Store:
    """The values in `engine`'s log. `perdure.open_store()` makes one."""

    # The actor system that it has joined, if any.
    system: "Any" = None
    # Called with the store by `close`, while it can still be written.
    before_close: "Callable[[Store], object] | None" = None

    def __init__(self, engine: "Engine", clock: "Clock") -> None:
        self.engine = engine
        self.timeline = Timeline(engine, clock)
        self.writer = self.timeline.writer
        # Those that have been asked for, by name.
        self.values: "dict[str, Value]" = {}
        # Each is called with a value that has a new entry, or whose entries have got
        # their times.
        self.listeners: "list[Callable[[Value], object]]" = []
        # Says whether a running actor has this persistence id.
        self.is_actor: "Callable[[str], bool] | None" = None
        self.is_busy = self.is_closed = False
        self.toolbox = clock.toolbox
        self.toolbox.on_clock_set = self.check_clock
        self.check_clock()

    def counter(self, name: str) -> Counter:
        """A whole number, which starts at 0."""
        return self.open(Counter, self._checked(name))

    def dict(self, name: str, defaults: "Any" = None) -> DurableDict:
        """A dict. A key that is not stored has its value in `defaults`, if any."""
        value = self.open(DurableDict, self._checked(name))
        if defaults is not None:
            value.set_defaults(defaults)
        return value

    def log(self, name: str, max_entries: "int | None" = None) -> RingLog:
        """A history, whose oldest entries go when room is short, or beyond the limit."""
        value = self.open(RingLog, self._checked(name))
        if max_entries is not None:
            value.set_limit(max_entries)
        return value

    def usage(self) -> "Usage":
        """How full and how worn the journal is now."""
        return self.engine.usage()

    def has_actor(self, persistence_id: str) -> bool:
        """Whether events or snapshots of this id are stored. Give no value's name."""
        self.check_caller()
        entry = self.engine.queue.mounted().index.find(persistence_id)
        return entry.highest > entry.deleted_to or bool(entry.serial_ranges())

    def retire_actor(
        self, persistence_id: str, convert: "Callable[[Any, Iterator[Any]], object]"
    ) -> None:
        """If a persistent actor has left anything, call `convert(snapshot, events)` and
        then delete it all. A power cut between the two repeats the call."""
        self.check_caller()
        if self.is_actor and self.is_actor(persistence_id):
            raise ValueError("the actor of %r is still running" % persistence_id)
        if self.has_actor(persistence_id):
            from perdure.store.retirement import hand_over

            unload("perdure.store", "retirement")
            hand_over(self.engine, persistence_id, convert)

    def close(self) -> None:
        """Refuse further use. Nothing is lost without this."""
        if not self.is_closed:
            if self.before_close:
                self.before_close(self)
            self.check_clock()
            self.is_closed = True
            self.engine.wait(self.engine.mark_end())

    def open(self, kind: "type[V]", name: str) -> "V":
        """Like the three above, and also for the library's own names, which begin with $."""
        self.check_caller()
        value = self.values.get(name)
        if value is None:
            if self.is_actor and self.is_actor(name):
                raise ValueError("%r is the persistence_id of an actor" % name)
            # Stored with the first entry, and kept. It tells this value from one of
            # the same name on another board, or on this one before it was wiped.
            origin = hexlify(self.toolbox.random_bytes(4)).decode()
            value = kind(self, name, origin)
            value.refresh()
            # An interrupt's callback may have been quicker.
            value = self.values.setdefault(name, value)
        if not isinstance(value, kind):
            raise ValueError("%r is a %s, not a %s" % (name, value.kind, kind.kind))
        return value

    def value_named(self, name: str) -> "Value | None":
        """The value of this name and of any kind, if it is open or stored."""
        for kind in Counter, DurableDict, RingLog:
            if name in self.values or not self.engine.wait(self.engine.highest(name)):
                break
            try:
                self.open(kind, name)
            except ValueError:
                pass
        return self.values.get(name)

    def join_system(self, system: "Any") -> None:
        """Use an actor system's clock, and close at its shutdown."""
        self.system = system
        self.follow(system.toolbox)
        system.on_shutdown(self.close)

    def follow(self, toolbox: "Toolbox") -> None:
        """Take the time from an actor system's toolbox."""
        self.timeline.clock.follow(toolbox)
        self.toolbox = toolbox
        toolbox.on_clock_set = self.check_clock

    def check_caller(self) -> None:
        """Raise unless the flash may be used now. The caller then sets `is_busy`."""
        if MICROPYTHON:
            _micropython.heap_lock()
            if _micropython.heap_unlock():
                raise _IN_HARD_INTERRUPT
        if self.is_busy or self.engine.queue.busy:
            raise RuntimeError(
                "a callback has interrupted the store, and cannot use it until that "
                "call has ended; use count_pulses, or leave the write to the main loop"
            )
        if self.is_closed:
            raise JournalError("the store is closed, as it is at a shutdown")

    def check_clock(self) -> None:
        """If the clock has been set, date the entries that were stored before that."""
        if self.is_busy or self.engine.queue.busy or self.is_closed:
            return  # The next write or read does it.
        try:
            self.is_busy = True
            was_waiting = self.timeline.era
            self.timeline.now_ms()
        finally:
            self.is_busy = False
        if was_waiting and not self.timeline.era:
            for value in list(self.values.values()):
                self.announce(value)

    def announce(self, value: "Value") -> None:
        for listener in self.listeners:
            try:
                listener(value)
            except MemoryError:
                pass  # The write has succeeded, and the next one is announced too.

    def _checked(self, name: str) -> str:
        self.check_caller()  # First, since checking the name allocates.
        if type(name) is not str:
            raise TypeError("a value's name is text, not %r" % (name,))
        if not name.strip() or name[0] == "$" or len(name.encode()) > MAX_NAME_BYTES:
            raise ValueError(
                "a value's name is 1 to %d bytes, not blank and with no $ first, unlike %r"
                % (MAX_NAME_BYTES, name)
            )
        return name
