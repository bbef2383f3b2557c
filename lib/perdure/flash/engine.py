"""The interface of the flash log: durable, numbered events for each name."""

from perdure.errors import JournalError, JournalFull, WriteRejected
from perdure.flash.allocator import DELETION, EVENTS, Allocator, space_for
from perdure.flash.blocks import BlockFailed
from perdure.flash.damage import Damaged
from perdure.flash.events import Event, StoredEvents, pack_events
from perdure.flash.index import Entry
from perdure.flash.layout import (
    DISTANCE,
    GAP,
    MARK,
    OVERHEAD,
    PIECE,
    SPACE_TO_BEGIN,
    Item,
)
from perdure.flash.requests import RequestQueue
from perdure.future import PENDING, failed, ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    from perdure.flash.allocator import Usage
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps
    from perdure.future import Future

    T = TypeVar("T")

MAX_IDS = 10_000
MAX_WRITE_BYTES = 32_768

_DONE = ready(None)
_UNREADABLE = "the flash cannot be mounted: %r"


class Engine:
    """Mounts the log on `block_device`, formatting the device only if it is blank.

    The arguments are those of `FlashStore`. A name is a persistence id. Requests are
    served in the order of arrival, and a write is durable when its future completes.
    A future fails with `JournalError` or MemoryError. Polling it does at most one
    erase, and `wait` polls it to its end.
    """

    # What the fast path returns when it succeeds.
    _stored_at_once = _DONE

    def __init__(
        self, block_device: "Any", program_size: int = 256, *, store_id: int = 0
    ) -> None:
        # Imported here, so that nothing refers to it later and `boot()` can unload it.
        from perdure.flash.opening import open_log

        try:
            self.queue = RequestQueue(open_log(block_device, program_size, store_id))
        except OSError as error:
            raise JournalError(_UNREADABLE % error)
        # Called at 80% with the bytes in use, the capacity, and the id that holds most.
        self.on_nearly_full: "Callable[[int, int, str], object] | None" = None
        self._warned = False
        # The bytes that `append`'s fast path may write without asking the allocator.
        self._credit = 0
        try:
            self.wait(self.queue.enqueue(self.queue.settled()))
        except JournalError:
            pass  # The first request tries again, and reports the failure.

    def wait(self, future: "Future[T]") -> "T":
        """The result of one of this engine's futures. Nothing else runs meanwhile."""
        while (result := future.poll()) is PENDING:
            if self.queue.busy:
                raise JournalError(
                    "a callback that interrupts the flash cannot wait for it"
                )
        return result

    def append(
        self, name: str, events: "list[Event]", after: "int | None" = None
    ) -> "Future[None]":
        """Store consecutive events, all or none. The list must be left as it is.

        They must follow the id's highest number, or the future fails with
        `SequenceMismatch`. To skip numbers, state the highest in `after`.
        """
        if not events:
            return _DONE
        queue = self.queue
        log = queue.log
        # The usual write follows the id's last event, and need not join the queue.
        if log and not queue.waiting and not queue.busy:
            entry = log.index.by_name.get(name)
            if entry and entry.writer is not None:
                try:
                    items, size = pack_events(events, after, entry)
                except JournalError as error:
                    return failed(error)
                if items[-1].number == entry.highest + len(items):
                    writer = events[-1].writer_uuid
                    future = self._append_at_once(log, entry, items, size, writer)
                    if future:
                        return future
        return queue.submit(JournalError, self._append, name, events, after)

    def read(
        self,
        name: str,
        first: int,
        last: int,
        limit: int,
        build: "Callable[[int, bytes, str, bytes], Any]" = Event,
    ) -> "Future[list[Any]]":
        """The first `limit` events from `first` to `last` that are not deleted.

        `build` makes each result from the fields of an `Event`.
        """
        return self.queue.query(JournalError, _read, name, first, last, limit, build)

    def delete_to(self, name: str, last: int) -> "Future[None]":
        """Delete events up to this number. The highest number stays as it is."""
        return self.queue.submit(JournalError, self._discard, name, last, False)

    def mark_expendable(self, name: str, last: int) -> "Future[None]":
        """Allow events up to this number to be evicted, oldest first, when space is
        short."""
        return self.queue.submit(JournalError, self._discard, name, last, True)

    def highest(self, name: str) -> "Future[int]":
        """The highest number ever stored, or 0."""
        return self.queue.query(JournalError, lambda log: log.index.find(name).highest)

    def deleted_to(self, name: str) -> "Future[int]":
        """The highest number deleted or evicted, or 0."""
        return self.queue.query(
            JournalError, lambda log: log.index.find(name).deleted_to
        )

    def names(self) -> "Future[list[str]]":
        """Every id that has stored an event, sorted."""
        return self.queue.query(JournalError, _names)

    def room(self, name: str) -> "int | None":
        """About how many bytes of events the id can still write; None if unknown."""
        log = self.queue.log
        if log is None or log.broken:
            return None
        return Allocator(log).room_for_events(log.index.by_name.get(name))

    def usage(self) -> "Usage":
        """How full and how worn the region is now."""
        try:
            return Allocator(self.queue.mounted()).usage()
        except OSError as error:
            raise JournalError(_UNREADABLE % error)

    def position(self) -> "tuple[int, int] | None":
        """The log's end, which changes with every write. None after a failure."""
        log = self.queue.log
        return log.position() if log and not log.broken else None

    def mark_end(self) -> "Future[None]":
        """Put a mark after the newest operation, if it has none.

        Until then, damage to that operation passes for a torn write.
        """
        log = self.queue.log
        if log and (log.broken or not _needs_mark(log)):
            return _DONE
        return self.queue.submit(JournalError, self._mark_end)

    def write(
        self,
        log: "Log",
        entry: Entry,
        items: "list[Item]",
        priority: int,
        state: "Callable[[Entry], Item] | None" = None,
        freed: int = 0,
    ) -> "Steps":
        """Within a request: store one id's items and its state as one operation.

        `state` makes the state record. It is called once there is room, since evicting
        changes the entry. `freed` is how many bytes the write makes dead or expendable.
        Afterwards `log` and `entry` may have been replaced by those of a new mount.
        """
        size = _size_of(items)
        if size > MAX_WRITE_BYTES:
            raise WriteRejected(
                "%d bytes of %r are too many for one write: the limit is %d"
                % (size, entry.name, MAX_WRITE_BYTES)
            )
        if len(log.index.by_tag) >= MAX_IDS and entry.tag not in log.index.by_tag:
            raise WriteRejected(
                "%r is an id too many: the limit is %d" % (entry.name, MAX_IDS)
            )
        return self._store(log, entry, items, priority, state, freed)

    def _small_ids_share(self, log: "Log") -> int:
        return Allocator(log)._share()

    def _append_at_once(
        self, log: "Log", entry: Entry, items: "list[Item]", size: int, writer: str
    ) -> "Future[None] | None":
        """The fast path: store events with no erase and no queueing. None, and nothing
        is done, unless they fit the head."""
        queue = self.queue
        _, number, note, _ = items[-1]
        try:
            # First, since until now an interrupt's callback may have written.
            queue.busy = True
            offset, space = log.head.end, log.head.space
            if not (
                queue.log is log
                and size <= PIECE + OVERHEAD
                and size + 4 <= self._credit
                and size + 4 <= space >= SPACE_TO_BEGIN
                and not number >> 32
            ):
                return None
            log.append_small(items)
            entry.highest = number
            entry.writer = writer
            entry.bearer = number - (note & DISTANCE)
            entry.event_bytes += size
            log.index.data_bytes += size
            self._credit -= size + 8
            return _DONE
        except BlockFailed as failure:
            queue.log = None
            start = log.head_key(), offset
            retry = self._store(log, entry, items, EVENTS, None, 0, failure, start)
            future = queue.enqueue(retry)
            # The retry goes ahead of any request that an interrupt's callback has queued.
            queue.waiting.insert(0, queue.waiting.pop())
            return future
        except BaseException as error:
            explained = queue.failure(error)
            if not isinstance(error, Exception):
                raise
            return failed(explained)
        finally:
            queue.busy = False

    def _append(
        self,
        log: "Log",
        name: str,
        events: "list[Event]",
        after: "int | None",
        supersedes: bool = False,
    ) -> "Steps":
        entry = log.index.find(name)
        items, size = pack_events(events, after, entry)
        _, number, note, _ = items[-1]

        def state(current: Entry) -> Item:
            earlier = current.highest, current.event_bytes
            are_marked = supersedes and current.highest > current.deleted_to
            return current.state(
                number,
                event_bytes=current.event_bytes + size,
                expendable=earlier if are_marked else None,
            )

        needs_state = supersedes or items[0].note & GAP or name not in log.index.by_name
        key = log.head_key()
        yield self.write(log, entry, items, EVENTS, state if needs_state else None)
        log = self.queue.mounted()
        entry = log.index.at(entry.tag)
        entry.writer, entry.bearer = events[-1].writer_uuid, number - (note & DISTANCE)
        if log.head_key() != key:
            # A new block has begun. The next event repeats the writer id, so that the
            # previous block can be freed without losing it.
            entry.bearer = number - DISTANCE

    def _discard(self, log: "Log", name: str, last: int, only_mark: bool) -> "Steps":
        """Delete events up to `last`, or only mark them as expendable."""
        entry = log.index.find(name)
        last = min(last, entry.highest)
        if last <= entry.deleted_to:
            last = 0
        if last == (entry.expendable_to if only_mark else 0):
            return
        stored = StoredEvents(log, entry)
        size = last and (yield stored.bytes_up_to(last))
        if last == entry.highest:
            # All events may now be deleted, so the next one must repeat the writer id.
            entry.writer = None
        if only_mark:
            state = entry.state(expendable=(last, size))
            size -= entry.expendable_bytes
        else:
            state = yield stored.state_without, last, size
        yield self.write(log, entry, [state], DELETION, None, size)
        log = self.queue.mounted()
        if not only_mark:
            log.forget_live_bytes()
        # Cached, since the next deletion is likely to be near this number.
        entry = log.index.at(entry.tag)
        entry.counted_to, entry.counted_bytes = entry.highest, entry.event_bytes

    def _mark_end(self, log: "Log") -> "Steps":
        if _needs_mark(log):
            mark = [Item(MARK, 0, 0, b"")]
            yield self._store(log, Entry(MARK), mark, DELETION, None, 0)

    def _store(
        self,
        log: "Log",
        entry: Entry,
        items: "list[Item]",
        priority: int,
        state: "Callable[[Entry], Item] | None",
        freed: int,
        failure: "BlockFailed | None" = None,
        start: "tuple[int, int] | None" = None,
    ) -> "Steps":
        """Make room and append. If a block fails, mount again and append elsewhere.

        `failure` is that of an earlier attempt, which began at the position `start`.
        """
        queue = self.queue
        self._credit = 0
        errors: "list[int]" = []
        if log.tail:
            # Settling has failed before. The device may have recovered since.
            queue.log = None
            log = yield queue.settled()
        while True:
            if failure:
                # Only the flash can tell how far the attempt came.
                queue.log = None
                queue.blocks.note_failure(failure, errors)
                yield
                log = yield queue.settled(start)
                if log is None:
                    return
            if log.tail and log.tail.error:
                raise log.tail.error
            entry = log.index.by_tag.get(entry.tag, entry)
            start = None
            try:
                size = space_for(items + [state(entry)] if state else items)
                if not (yield Allocator(log).admit(entry, size, priority, freed)):
                    if failure:
                        # The whole device may have been at fault, so forget which blocks
                        # failed.
                        queue.blocks.worn.clear()
                        queue.log = None
                    self._check_usage(log, True)
                    raise JournalFull(
                        "no room for %d bytes of %r (it holds %d of the %d bytes that "
                        "are live). If an outbox is behind, let it catch up. If not, "
                        "save a snapshot and delete old events, as snapshot_fields "
                        "does, or enlarge the region."
                        % (
                            _size_of(items),
                            entry.name,
                            entry.held_bytes(),
                            log.index.held_bytes(),
                        )
                    )
                start = log.position()
                yield log.append(items + [state(entry)] if state else items)
                break
            except BlockFailed as error:
                failure = error
        log.exhausted = False
        self._check_usage(log, False)

    def _check_usage(self, log: "Log", refused: bool) -> None:
        """Warn at 80%, once until usage has been below 70%, and renew the credit."""
        allocator = Allocator(log)
        limit = allocator.limit_per_id()
        held = log.index.held_bytes()
        # Run indexes add a quarter at most. An exact count has to visit every id.
        indexes = held // 4
        if refused or held + indexes >= limit * 7 // 10:
            indexes = min(allocator.run_index_bytes(), indexes)
        held += indexes
        self._credit = allocator.credit()
        if held < limit * 8 // 10 and not refused:
            self._warned = self._warned and held >= limit * 7 // 10
            self._credit = min(self._credit, limit * 8 // 10 - held)
        elif self.on_nearly_full and not self._warned:
            entries = log.index.by_tag.values()
            largest = max(entries, key=Entry.held_bytes).name if entries else ""
            self._warned = True
            self.on_nearly_full(held, max(held, limit), largest)


def _read(log: "Log", name: str, *arguments: "Any") -> "Steps":
    return (yield (StoredEvents(log, log.index.find(name)).read,) + arguments)


def _names(log: "Log") -> "list[str]":
    entries = log.index.by_tag.values()
    if not all(entry.name for entry in entries):
        raise Damaged(
            "the flash is damaged where it names an id. Run `perdure repair`."
        )
    return sorted(entry.name for entry in entries if entry.highest or entry.damaged)


def _size_of(items: "list[Item]") -> int:
    return sum(len(item.body) + OVERHEAD for item in items)


def _needs_mark(log: "Log") -> bool:
    return bool(log.index.by_tag) and not log.ends_in_mark()
