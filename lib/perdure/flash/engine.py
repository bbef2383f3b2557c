"""Runs the stores' requests on the log, one at a time and in the order of arrival.

Whichever future is polled advances the oldest request, so one that was abandoned
holds up nobody. A request is a generator. It yields bare to end the poll. To call
another generator it yields that, and to call a function it yields that with its
arguments: unlike a direct call, this takes no more of a board's stack.
"""

from perdure.flash import quota
from perdure.flash.blocks import BlockFailed
from perdure.flash.damage import blame
from perdure.flash.layout import DISTANCE, MARK, OVERHEAD, PIECE, SPACE_TO_BEGIN
from perdure.flash.log import MAX_RETIRED
from perdure.flash.mount import mount
from perdure.flash.quota import DELETION, EVENTS
from perdure.flash.room import admit
from perdure.flash.settling import settle
from perdure.flash.streams import MAX_IDS, Damaged, Stream
from perdure.flash.usage import JournalNearlyFull
from perdure.future import PENDING, Future, failed, ready
from perdure.persistence.errors import (
    JournalError,
    JournalFull,
    PersistenceError,
    SequenceMismatch,
    SnapshotError,
    WriteRejected,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.flash.layout import Item, Steps
    from perdure.flash.log import Log

    # Makes an id's state record. Not before there is room, since evicting changes it.
    State = Callable[[Stream], Item]

MAX_WRITE_BYTES = 32_768
MAX_REQUESTS = 2 * MAX_IDS

_DONE = ready(None)
# After these, RAM still agrees with the flash.
_HARMLESS = (WriteRejected, SequenceMismatch, SnapshotError, Damaged)
_HARMLESS_TO_READS = _HARMLESS + (MemoryError,)


class Engine:
    def __init__(self, log: "Log") -> None:
        self._blocks = log.blocks
        # None when a failure has left RAM in doubt. The next request remounts.
        self.log: "Log | None" = log
        # The bytes that may be appended without a look at room or usage.
        self.credit = 0
        # Gets the warning, and the id that holds the most.
        self.warn: "Callable[[JournalNearlyFull, str], object] | None" = None
        self.requests: "list[Any]" = []
        # A device may run callbacks, and a callback may call the store.
        self._busy = False
        self._warned = False

    def mounted(self) -> "Log":
        return self._adopt(self.log or mount(self._blocks))

    def _adopt(self, log: "Log | None") -> "Log":
        self.log = log
        if log is None:
            raise JournalError("the journal has vanished from its region")
        if log.broken:
            raise Damaged(log.broken)
        return log

    def settle(self) -> None:
        """Do now what the first request would have to. That reports any failure."""
        settling = self._queue(JournalError, self._settled(), _HARMLESS)
        try:
            while settling.poll() is PENDING:
                pass
        except JournalError:
            pass

    def _settled(self, start: "tuple[int, int] | None" = None) -> "Steps":
        """The log, settled unless the device refuses that.

        None if an operation that began at `start`, and then failed, is there all the same.
        """
        errors: "list[int]" = []
        attempts = 0
        failure: "Exception | None" = None
        while True:
            log = self._adopt(self.log or (yield mount, self._blocks))
            tail = log.tail
            if tail is None or tail.error:
                return log
            if failure:
                tail.error = failure
                # If the device was at fault and recovers, they get another chance.
                self._blocks.worn.clear()
                return log
            self.log = None
            try:
                try:
                    yield settle(log, tail)
                    self.log = log
                    return None if start and tail.stored > start else log
                except BlockFailed as block_failure:
                    blame(self._blocks, block_failure, errors)
                    attempts += 1
                    if attempts > 2 * MAX_RETIRED:
                        failure = JournalError("the flash fails whenever it is written")
            except (JournalError, OSError) as error:
                failure = error
            yield
            self.log = None  # `mounted` may have been called meanwhile.

    def submit(self, root: type, work: "Any", *arguments: "Any") -> "Future[Any]":
        """Queue `work(log, *arguments)`, which may be a generator.

        It fails with `root`, JournalError or SnapshotError, or a subclass of that, or
        with MemoryError.
        """
        return self._queue(root, self._start(work, arguments), _HARMLESS)

    def query(self, root: type, work: "Any", *arguments: "Any") -> "Future[Any]":
        """Like `submit`, for work that only reads."""
        return self._queue(root, self._start(work, arguments), _HARMLESS_TO_READS)

    def _queue(self, root: type, steps: "Steps", harmless: "Any") -> "Future[Any]":
        if len(self.requests) >= MAX_REQUESTS:
            return failed(root("%d requests are waiting for the flash" % MAX_REQUESTS))
        outcome: "Future[Any]" = Future()
        future = Future(self._serve_until(outcome))
        self.requests.append(([steps], outcome, root, harmless))
        return future

    def _start(self, work: "Any", arguments: "Any") -> "Steps":
        log = yield self._settled()
        return (yield (work, log) + arguments)

    def _serve_until(self, awaited: "Future[Any]") -> "Steps":
        """Run the requests in turn, pausing whenever one does."""
        while awaited.poll() is PENDING:
            if self._busy:
                yield
                continue
            stack, outcome, root, harmless = self.requests[0]
            value = None
            thrown: "Exception | None" = None
            try:
                self._busy = True
                while stack:
                    step = None
                    try:
                        top = stack[-1]
                        step = top.throw(thrown) if thrown else top.send(value)
                        if step is None:
                            break
                        value = step[0](*step[1:]) if type(step) is tuple else step
                        thrown = None
                        if hasattr(value, "send"):
                            stack.append(value)
                            value = None
                    except StopIteration as stop:
                        stack.pop()
                        value, thrown = stop.value, None
                    except (BlockFailed, JournalError, OSError) as failure:
                        # It goes to the caller of the generator or the function.
                        if step is None:
                            stack.pop()
                        thrown = failure
                else:
                    if thrown:
                        raise thrown
                    outcome.set_result(value)
            except BaseException as error:
                stack.clear()
                outcome.set_exception(self._explain(error, root, harmless))
                if not isinstance(error, Exception):
                    raise
            finally:
                self._busy = False
                if not stack:
                    self.requests.pop(0)
            if stack:
                yield
        return awaited.poll()

    def _explain(self, error: BaseException, root: type, harmless: "Any") -> "Any":
        """The error that a request fails with. This works in a full heap."""
        if not isinstance(error, harmless):
            self.log = None
        if isinstance(error, root) or isinstance(error, MemoryError):
            return error
        try:
            if isinstance(error, PersistenceError):
                return root(str(error))
            return root("the flash store was interrupted by %r" % error)
        except MemoryError as shortage:
            return shortage

    def append_at_once(
        self, stream: "Stream", events: "list[Item]", size: int, writer: str
    ) -> "Future[None] | None":
        """Store a few events, if that takes nothing but programming; else None."""
        log = self.log
        if self._busy or not log or size > PIECE + OVERHEAD or size + 4 > self.credit:
            return None
        _, number, note, _ = events[-1]
        if size + 4 > log.head.space or log.head.space < SPACE_TO_BEGIN or number >> 32:
            return None
        start = log.head.end
        try:
            self._busy = True
            log.append_small(events)
            stream.highest = number
            stream.writer = writer
            stream.bearer = number - (note & DISTANCE)
            stream.event_bytes += size
            log.streams.data_bytes += size
            self.credit -= size + 8
            return _DONE
        except BlockFailed as failure:
            self.log = None
            retry = failure, (log.position()[0], start)
            # Its own first step is to mount, so it needs no log to start with.
            steps = self._append(log, stream, events, EVENTS, None, 0, retry)
            future = self._queue(JournalError, steps, _HARMLESS)
            # Ahead of whatever a callback has queued meanwhile.
            self.requests.insert(0, self.requests.pop())
            return future
        except BaseException as error:
            explained = self._explain(error, JournalError, _HARMLESS)
            if not isinstance(error, Exception):
                raise
            return failed(explained)
        finally:
            self._busy = False

    def mark_end(self) -> "Future[bool]":
        """Put a mark after the newest operation. False if there is no need."""
        log = self.log
        if log and (log.broken or not _needs_mark(log)):
            return ready(False)
        return self.submit(JournalError, self._mark_end)

    def _mark_end(self, log: "Log") -> "Steps":
        if not _needs_mark(log):
            return False
        yield self._append(log, Stream(MARK), [(MARK, 0, 0, b"")], DELETION, None, 0)
        return True

    def write(
        self,
        log: "Log",
        stream: "Stream",
        items: "list[Item]",
        kind: int,
        state: "State | None" = None,
        freed: int = 0,
    ) -> "Steps":
        """Store one id's items and its state as one operation.

        `freed` is how many bytes that makes dead or expendable.
        """
        size = _size_of(items)
        if size > MAX_WRITE_BYTES:
            raise WriteRejected(
                "%d bytes of %r are too many for one write: the limit is %d"
                % (size, stream.name, MAX_WRITE_BYTES)
            )
        if len(log.streams.by_tag) >= MAX_IDS and stream.tag not in log.streams.by_tag:
            raise WriteRejected(
                "%r is an id too many: the limit is %d" % (stream.name, MAX_IDS)
            )
        return self._append(log, stream, items, kind, state, freed)

    def _append(
        self,
        log: "Log",
        stream: "Stream",
        items: "list[Item]",
        kind: int,
        state: "State | None",
        freed: int,
        retry: "Any" = None,
    ) -> "Steps":
        """Make room and append, elsewhere if a block fails."""
        self.credit = 0
        errors: "list[int]" = []
        if log.tail:
            # Settling has failed before. The device may have recovered since.
            self.log = None
            log = yield self._settled()
        while True:
            if retry:
                # The flash knows better than RAM how far the attempt came.
                self.log = None
                blame(self._blocks, retry[0], errors)
                yield
                log = yield self._settled(retry[1])
                if log is None:
                    return
            if log.tail and log.tail.error:
                raise log.tail.error
            stream = log.streams.by_tag.get(stream.tag, stream)
            start = None
            try:
                size = quota.stored_size(items + [state(stream)] if state else items)
                if not (yield admit(log, stream, size, kind, freed)):
                    if retry:
                        # The device may be at fault, so its blocks get another chance.
                        self._blocks.worn.clear()
                        self.log = None
                    self._review(log, True)
                    raise _full(log, stream, _size_of(items))
                start = log.position()
                yield log.append(items + [state(stream)] if state else items)
                break
            except BlockFailed as failure:
                retry = failure, start
        log.exhausted = False
        self._review(log, False)

    def _review(self, log: "Log", full: bool) -> None:
        """Warn at 80%, once until usage has been below 70%, and renew the credit."""
        headroom = quota.headroom(log, quota.capacity(log))
        limit = max(quota.capacity(log) - headroom, 1)
        held = quota.held_bytes(log)
        # Counting the index entries takes a look at every id, and adds a quarter at most.
        roughly = held + held // 4
        if full or roughly >= limit * 7 // 10:
            held += min(quota.index_bytes(log), held // 4)
        else:
            held = roughly
        self.credit = quota.room(log) - quota.reserve(log, EVENTS) - 512
        self.credit -= max(headroom - log.streams.expendable_bytes, 0)
        if held < limit * 8 // 10 and not full:
            self._warned = self._warned and held >= limit * 7 // 10
            self.credit = min(self.credit, limit * 8 // 10 - held)
        elif self.warn and not self._warned:
            streams = log.streams.by_tag.values()
            largest = max(streams, key=Stream.held_bytes).name if streams else ""
            self._warned = True
            self.warn(JournalNearlyFull(held, max(held, limit)), largest)


def _size_of(items: "list[Item]") -> int:
    return sum(len(item[3]) + OVERHEAD for item in items)


def _needs_mark(log: "Log") -> bool:
    return bool(log.streams.by_tag) and log.link >> 8 != MARK


def _full(log: "Log", stream: "Stream", size: int) -> JournalFull:
    return JournalFull(
        "no room for %d bytes of %r (it holds %d of the %d bytes that are live). If an "
        "outbox is behind, let it catch up. If not, save a snapshot and delete old "
        "events, as snapshot_fields does, or enlarge the region."
        % (size, stream.name, stream.held_bytes(), quota.held_bytes(log))
    )
