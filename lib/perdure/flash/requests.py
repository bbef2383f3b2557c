"""Runs requests on the log one at a time, and mounts it again after a failure.

Whichever future is polled advances the oldest request, so one that was abandoned
holds up nobody.

A request's work is written as `Steps`: a generator that yields

    nothing                   to end this poll, so that actors and other tasks can run;
    a generator               to run that, and be sent its result;
    (function, *arguments)    to call that, and be sent its result.

Unlike `yield from` and a direct call, the last two take no more of a board's stack.
"""

from perdure.errors import (
    JournalError,
    PersistenceError,
    SequenceMismatch,
    SnapshotError,
    WriteRejected,
)
from perdure.flash.blocks import BlockFailed
from perdure.flash.damage import MAX_RETIRED, Damaged
from perdure.flash.mount import mount
from perdure.future import PENDING, Future, failed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Generator, Iterable

    from perdure.flash.log import Log

    Steps = Generator[Any, Any, Any]

MAX_REQUESTS = 20_000

# After these errors, RAM still agrees with the flash.
_HARMLESS = (WriteRejected, SequenceMismatch, SnapshotError, Damaged)
_HARMLESS_TO_READS = _HARMLESS + (MemoryError,)


class RequestQueue:
    def __init__(self, log: "Log") -> None:
        self.blocks = log.blocks
        # None after a failure that may have left RAM and flash different. The next
        # request then mounts again.
        self.log: "Log | None" = log
        # Each request's stack of generators, outcome, error class and harmless errors.
        self.waiting: "list[tuple[list[Steps], Future[Any], type, Any]]" = []
        # Whether the log is in use. A device may run callbacks that call the store.
        self.busy = False

    def mounted(self) -> "Log":
        """The log, mounted if need be, for reading now. It may not be settled yet."""
        return self._accept(self.log or mount(self.blocks))

    def _accept(self, log: "Log | None") -> "Log":
        self.log = log
        if log is None:
            raise JournalError("the journal has vanished from its region")
        if log.broken:
            raise Damaged(log.broken)
        return log

    def settled(self, start: "tuple[int, int] | None" = None) -> "Steps":
        """The log, mounted, and settled unless the device refuses that.

        None if an operation that began at the position `start`, and then failed,
        turns out to be stored.
        """
        errors: "list[int]" = []
        attempts = 0
        failure: "Exception | None" = None
        while True:
            log = self._accept(self.log or (yield mount, self.blocks))
            tail = log.tail
            if tail is None or tail.error:
                return log
            if failure:
                tail.error = failure
                # The whole device may have been at fault, so forget which blocks failed.
                self.blocks.worn.clear()
                return log
            self.log = None
            try:
                try:
                    yield tail.settle()
                    self.log = log
                    return None if start and tail.stored > start else log
                except BlockFailed as block_failure:
                    self.blocks.note_failure(block_failure, errors)
                    attempts += 1
                    if attempts > 2 * MAX_RETIRED:
                        failure = JournalError("the flash fails whenever it is written")
            except (JournalError, OSError) as error:
                failure = error
            yield
            self.log = None  # `mounted` may have been called meanwhile.

    def submit(
        self, error_class: type, work: "Callable[..., Any]", *arguments: object
    ) -> "Future[Any]":
        """Queue `work(log, *arguments)`, which returns its result or `Steps`.

        The future fails with `error_class` (JournalError or SnapshotError) or a
        subclass of it, or with MemoryError.
        """
        return self.enqueue(self._call(work, arguments), error_class)

    def query(
        self, error_class: type, work: "Callable[..., Any]", *arguments: object
    ) -> "Future[Any]":
        """Like `submit`, for work that only reads."""
        steps = self._call(work, arguments)
        return self.enqueue(steps, error_class, _HARMLESS_TO_READS)

    def _call(self, work: "Any", arguments: "tuple[object, ...]") -> "Steps":
        log = yield self.settled()
        return (yield (work, log) + arguments)

    def enqueue(
        self,
        steps: "Steps",
        error_class: type = JournalError,
        harmless: "Any" = _HARMLESS,
    ) -> "Future[Any]":
        """Queue `steps`, which must get the log from `settled` themselves."""
        if len(self.waiting) >= MAX_REQUESTS:
            reason = "%d requests are waiting for the flash" % MAX_REQUESTS
            return failed(error_class(reason))
        outcome: "Future[Any]" = Future()
        future = Future(self._serve_until(outcome))
        self.waiting.append(([steps], outcome, error_class, harmless))
        return future

    def serve_all(self) -> "Iterable[None]":
        """Iterating this runs every request, with less of the stack than polling does."""
        return self._serve_until(self.waiting[-1][1]) if self.waiting else ()

    def _serve_until(self, awaited: "Future[Any]") -> "Steps":
        """Run the requests in turn, pausing whenever one does."""
        while awaited.poll() is PENDING:
            if self.busy:
                yield
                continue
            # Until `busy` is set, an interrupt's callback may serve the request itself.
            try:
                stack, outcome, error_class, harmless = request = self.waiting[0]
            except IndexError:
                continue
            value = None
            thrown: "Exception | None" = None
            try:
                self.busy = True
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
                        # It is thrown into the generator that yielded the failed step.
                        if step is None:
                            stack.pop()
                        thrown = failure
                else:
                    if thrown:
                        raise thrown
                    outcome.set_result(value)
            except BaseException as error:
                stack.clear()
                outcome.set_exception(self.failure(error, error_class, harmless))
                if not isinstance(error, Exception):
                    raise
            finally:
                self.busy = False
                try:
                    if not stack:
                        self.waiting.remove(request)
                except ValueError:
                    pass
            if stack:
                yield
        return awaited.poll()

    def failure(
        self,
        error: BaseException,
        error_class: type = JournalError,
        harmless: "Any" = _HARMLESS,
    ) -> "Any":
        """Return the error to fail a request with. Unless it is `harmless`, force a
        remount.

        This works in a full heap.
        """
        if not isinstance(error, harmless):
            self.log = None
        if isinstance(error, error_class) or isinstance(error, MemoryError):
            return error
        try:
            if isinstance(error, PersistenceError):
                return error_class(str(error))
            return error_class("the flash store was interrupted by %r" % error)
        except MemoryError as shortage:
            return shortage
