"""Runs the stores' requests on the log, one at a time and in the order of arrival.

Whichever future is polled advances the oldest request, so one that was abandoned
holds up nobody. A request is a generator. It yields bare to end the poll. To call
another generator it yields that, and to call a function it yields that with its
arguments: unlike a direct call, this takes no more of a board's stack.
"""

from perdure.flash.blocks import BlockFailed
from perdure.flash.layout import DISTANCE, OVERHEAD, PIECE
from perdure.flash.room import ORDINARY, make_room, reserve, room, stored_size
from perdure.flash.streams import MAX_IDS, Damaged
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

    from perdure.flash.blocks import Blocks
    from perdure.flash.layout import Item, Steps
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream

MAX_WRITE_BYTES = 32_768
MAX_REQUESTS = 2 * MAX_IDS

_DONE = ready(None)
# After these, RAM still agrees with the flash.
_HARMLESS = (WriteRejected, SequenceMismatch, SnapshotError, Damaged)


class Engine:
    def __init__(self, blocks: "Blocks", log: "Log | None") -> None:
        self._blocks = blocks
        # None when a failure has left RAM in doubt. The next request remounts.
        self.log = log
        # The bytes that may be appended without a look at room or usage.
        self.credit = 0
        self.publish: "Callable[[object], object] | None" = None
        self.requests: "list[Any]" = []
        # A device may run callbacks, and a callback may call the store.
        self._busy = False
        self._warned = False

    def mounted(self) -> "Log":
        return self._adopt(self.log or _mounter()(self._blocks))

    def _mounting(self) -> "Steps":
        return self._adopt(self.log or (yield _mounter(), self._blocks))

    def _adopt(self, log: "Log | None") -> "Log":
        self.log = log
        if log is None:
            raise JournalError("the journal has vanished from its region")
        if log.broken:
            raise Damaged(log.broken)
        return log

    def submit(self, root: type, work: "Any", *arguments: "Any") -> "Future[Any]":
        """Queue `work(log, *arguments)`, which may be a generator.

        It fails with `root`, JournalError or SnapshotError, or a subclass of that.
        """
        if len(self.requests) >= MAX_REQUESTS:
            return failed(root("%d requests are waiting for the flash" % MAX_REQUESTS))
        outcome: "Future[Any]" = Future()
        future = Future(self._serve_until(outcome))
        self.requests.append(([self._start(work, arguments)], outcome, root))
        return future

    def _start(self, work: "Any", arguments: "Any") -> "Steps":
        log = yield self._mounting()
        return (yield (work, log) + arguments)

    def _serve_until(self, awaited: "Future[Any]") -> "Steps":
        """Run the requests in turn, pausing whenever one does."""
        while awaited.poll() is PENDING:
            if self._busy:
                yield
                continue
            stack, outcome, root = self.requests[0]
            value = thrown = None
            try:
                self._busy = True
                while stack:
                    try:
                        top = stack[-1]
                        step = top.throw(thrown) if thrown else top.send(value)
                    except StopIteration as stop:
                        stack.pop()
                        value, thrown = stop.value, None
                        continue
                    except BlockFailed as failure:
                        stack.pop()
                        thrown = failure
                        continue
                    if step is None:
                        break
                    value = step[0](*step[1:]) if type(step) is tuple else step
                    thrown = None
                    if hasattr(value, "send"):
                        stack.append(value)
                        value = None
                else:
                    if thrown:
                        raise thrown
                    outcome.set_result(value)
            except BaseException as error:
                stack.clear()
                outcome.set_exception(self._explain(error, root))
                if not isinstance(error, Exception):
                    raise
            finally:
                self._busy = False
                if not stack:
                    self.requests.pop(0)
            if stack:
                yield
        return awaited.poll()

    def _explain(self, error: BaseException, root: type) -> "Any":
        if not isinstance(error, _HARMLESS):
            self.log = None
            self.credit = 0
        if isinstance(error, root):
            return error
        if isinstance(error, PersistenceError):
            return root(str(error))
        return root("the flash store was interrupted by %r" % error)

    def append_at_once(
        self, stream: "Stream", events: "list[Item]", size: int, writer: str
    ) -> "Future[None] | None":
        """Store a few events, if that takes nothing but a program; else None."""
        log = self.log
        if self._busy or not log or size > PIECE + OVERHEAD:
            return None
        _, number, note, _ = events[-1]
        if size + 4 > self.credit or size + 4 > log.head.space or number >> 32:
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
            future = self.submit(
                JournalError, self.write, stream, events, ORDINARY, retry
            )
            # Ahead of whatever a callback has queued meanwhile.
            self.requests.insert(0, self.requests.pop())
            return future
        except BaseException as error:
            explained = self._explain(error, JournalError)
            if not isinstance(error, Exception):
                raise
            return failed(explained)
        finally:
            self._busy = False

    def write(
        self,
        log: "Log",
        stream: "Stream",
        items: "list[Item]",
        kind: int,
        retry: "Any" = None,
    ) -> "Steps":
        """Store one id's items as one operation, elsewhere if a block fails."""
        size = sum(len(item[3]) + OVERHEAD for item in items if not item[0] & 2)
        if size > MAX_WRITE_BYTES:
            raise WriteRejected(
                "%d bytes of %r are too many for one write: the limit is %d"
                % (size, stream.name, MAX_WRITE_BYTES)
            )
        if len(log.streams.by_tag) >= MAX_IDS and stream.tag not in log.streams.by_tag:
            raise WriteRejected(
                "%r is an id too many: the limit is %d" % (stream.name, MAX_IDS)
            )
        self.credit = 0
        errors: "list[int]" = []
        while True:
            if retry:
                from perdure.flash.damage import blame

                # The flash knows better than RAM how far the attempt came.
                self.log = None
                blame(self._blocks, retry[0], errors)
                yield
                log = yield self._mounting()
                if retry[1] and log.position() > retry[1]:
                    return
            start = None
            try:
                if not (yield make_room(log, stored_size(items), kind)):
                    self._review(log, True)
                    raise JournalFull(
                        "no room for %d bytes of %r (%d of %d bytes are live). Save a "
                        "snapshot and delete old events, or enlarge the region."
                        % ((size, stream.name) + fill(log))
                    )
                start = log.position()
                yield log.append(items)
                break
            except BlockFailed as failure:
                retry = failure, start
        log.exhausted = False
        self._review(log, False)

    def _review(self, log: "Log", full: bool) -> None:
        """Warn at 80%, once until usage has been below 70%, and renew the credit."""
        used, capacity = fill(log, roughly=True)
        if full or used >= capacity * 7 // 10:
            used, capacity = fill(log)
        self.credit = room(log) - reserve(log, ORDINARY) - 512
        if used < capacity * 8 // 10 and not full:
            self._warned = self._warned and used >= capacity * 7 // 10
            self.credit = min(self.credit, capacity * 8 // 10 - used)
        elif self.publish and not self._warned:
            from perdure.flash.usage import JournalNearlyFull

            self._warned = True
            self.publish(JournalNearlyFull(used, capacity))


def _mounter() -> "Callable[[Blocks], Log | None]":
    from perdure.flash.mount import mount

    return mount


def fill(log: "Log", roughly: bool = False) -> "tuple[int, int]":
    """The bytes in use, and the most that could be. `roughly` is quick, and errs high."""
    space = (log.blocks.count - len(log.retired) - 1) * log.usable
    used = log.streams.data_bytes + log.streams.state_bytes
    # Each change of id takes an index entry, which is a fifth of a small event.
    entries = used // OVERHEAD
    if not roughly:
        events = most = 0
        for stream in log.streams.by_tag.values():
            count = stream.highest - stream.deleted_to
            count = min(count, stream.event_bytes // OVERHEAD)
            events, most = events + count, max(most, count)
        entries = min(events, 2 * (events - most))
    return used + 4 * entries, max(space - reserve(log, ORDINARY), 1)
