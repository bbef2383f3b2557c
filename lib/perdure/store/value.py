"""What counters, dicts and logs share: a history in the flash log, one event an entry.

Each entry stands alone, so opening reads only the last, and all the others may be
evicted. docs/data-formats.md#counters-dicts-and-logs has the bytes.
"""

from perdure import codec
from perdure.errors import JournalError, WriteRejected

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from perdure.flash.events import Event
    from perdure.store.store import Store

MAX_VALUE_BYTES = 8192
# `entries` reads this many at a time, or as many as fit these bytes.
_BATCH = 8
_BATCH_BYTES = 512


class LogEntry:
    """`time_ms` counts from 1970 UTC, and is None if it is not known."""

    def __init__(self, sequence_nr: int, time_ms: "int | None", value: "Any") -> None:
        self.sequence_nr = sequence_nr
        self.time_ms = time_ms
        self.value = value

    def __repr__(self) -> str:
        return "LogEntry(%d, %r, %r)" % (self.sequence_nr, self.time_ms, self.value)


class Value:
    kind = ""

    def __init__(self, store: "Store", name: str, origin: str) -> None:
        self.store = store
        self.name = name
        self._origin = origin
        # The highest number used, and what the subclass keeps of the newest entry.
        self._number = 0
        self._latest: Any = None
        # How many numbers up to that one have no entry.
        self._gap = 0
        # Whether those may differ from the flash.
        self._is_stale = True
        self._era = -1
        self._writer = ""

    def entries(self, after: int = 0) -> "Iterator[LogEntry]":
        """The entries that are stored now and numbered above `after`, oldest first."""
        if type(after) is not int:
            raise TypeError("after is a sequence number, not %r" % (after,))
        self.store.check_caller()
        self.refresh()
        return self._entries(max(after + 1, self._first_number()), self._number)

    def latest(self) -> "LogEntry | None":
        """The newest entry, if there is one."""
        self.refresh()
        for entry in self.entries(self._number - self._gap - 1):
            return entry
        return None

    def read(self, first: int, last: int, limit: int) -> "list[tuple[Any, ...]]":
        """Entries as their number, time, encoded value and writer id."""
        store = self.store
        store.check_caller()
        store.check_clock()
        try:
            store.is_busy = True
            engine, time_of = store.engine, store.timeline.time_of
            events = engine.wait(engine.read(self.name, first, last, limit))
            return [
                (number, time_of(writer, details), payload, writer)
                for number, payload, writer, details in events
            ]
        finally:
            store.is_busy = False

    def refresh(self) -> None:
        """Read the last entry, unless it is known. An interrupt gets what is in RAM."""
        store = self.store
        if self._is_stale and not store.is_busy:
            store.check_caller()
            try:
                store.is_busy = True
                self._load()
            finally:
                store.is_busy = False

    def _change(self, step: "Callable[[Any], Any]", argument: "Any") -> "Any":
        """`step(argument)` gives the next `_latest`, which is returned, and the bytes
        of the entry to store, which are empty if nothing changes.

        Call `check_caller` first, and pass a bound method. Allocating that fills the hole
        left by the last call, from which each search of MicroPython's heap would start.
        """
        store = self.store
        try:
            store.is_busy = True
            if self._is_stale:
                self._load()
            latest, payload = step(argument)
            if not payload:
                return latest
            if len(payload) > MAX_VALUE_BYTES:
                raise ValueError(
                    "%d bytes are too many for %r: the limit is %d"
                    % (len(payload), self.name, MAX_VALUE_BYTES)
                )
            era, details = store.timeline.stamp()
            if era != self._era:
                self._writer = "$%s:%d:%s" % (self.kind, era, self._origin)
                self._era = era
            number = self._number + 1
            self._is_stale = True
            try:
                store.writer.put_latest(
                    self.name, number, payload, self._writer, details
                )
                self._number, self._latest, self._gap = number, latest, 0
                self._is_stale = False
            except WriteRejected:
                self._is_stale = False
                raise
            except Exception:
                # Only the flash can tell whether the entry is there.
                last = self._load()
                if not last or last[:3] != (number, payload, self._writer):
                    raise
        finally:
            store.is_busy = False
        if store.listeners:
            store.announce(self)
        return latest

    def _restore(self, payload: bytes) -> "Any":
        """`_latest`, from the last entry's bytes."""
        return codec.decode(payload)

    def _first_number(self) -> int:
        return 1

    def _load(self) -> "Event | None":
        engine, name = self.store.engine, self.name
        highest = engine.wait(engine.highest(name))
        last = self._newest(highest)
        if last and last.writer_uuid[:1] == "$":
            kind, _, self._origin = last.writer_uuid[1:].split(":")
            if kind != self.kind:
                raise ValueError("%r is a %s, not a %s" % (name, kind, self.kind))
            self._latest = self._restore(last.payload)
        elif highest or self.store.writer.has_snapshots(name):
            raise ValueError("%r is the persistence_id of an actor" % name)
        self._gap = highest - last.sequence_nr if last else 0
        self._number, self._is_stale = highest, False
        return last

    def _newest(self, highest: int) -> "Event | None":
        """It has the highest number, unless a repair or a restore has left a gap."""
        engine, newest = self.store.engine, None
        low, first, last = 0, highest, highest
        while low < last:
            found = engine.wait(engine.read(self.name, first, last, 1))
            if found:
                newest = found[0]
                low = newest.sequence_nr
            else:
                last = first - 1
            first = (low + last) // 2 + 1
        return newest

    def _entries(self, first: int, last: int) -> "Iterator[LogEntry]":
        limit = 1
        while first <= last:
            try:
                batch = self.read(first, last, limit)
            except MemoryError:
                if limit == 1:
                    raise
                limit = 1  # The entries have become larger.
                continue
            if not batch:
                return
            for number, time_ms, payload, _ in batch:
                try:
                    value = codec.decode(payload)
                except codec.CodecError as error:
                    what = "entry %d of %r: %s" % (number, self.name, error)
                    raise JournalError(what)
                yield LogEntry(number, time_ms, value)
            first = number + 1
            limit = min(_BATCH, _BATCH_BYTES // len(payload) + 1)
