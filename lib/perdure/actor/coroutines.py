"""What `Actor.run_async` does: each call, and the source that gives asyncio its turns."""

from perdure._io import MICROPYTHON
from perdure._io.asyncio_bridge import outcome_of
from perdure._io.job import CancelledError, Job, TimedOut, as_coroutine
from perdure.actor.dispatcher import AsyncioSource
from perdure.actor.messages import NO_MESSAGE, Control, Failure
from perdure.actor.ref import check_ms, check_returned

if MICROPYTHON:
    from perdure._io.micropython_loop import new_loop
else:
    from perdure._io.cpython_loop import new_loop  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell
    from perdure.actor.scheduler import Alarm
    from perdure.actor.system import ActorSystem

# For each actor.
_MAX_RUNNING = 32
# How long a cancelled coroutine has for its `finally` blocks.
_CLEAN_UP_MS = 1000
# Virtual time passes only in a sleep. So after this many turns in one millisecond, each
# further turn waits for the next, and a loop around `sleep(0)` meets its timeout.
_MAX_TURNS_AT_ONCE = 1000


class Coroutines(AsyncioSource):
    """A system's running calls. Unless the system is an asyncio task, this gives asyncio
    a turn in each slice, and makes the system's sleep end when a task can go on."""

    def __init__(self, system: "ActorSystem") -> None:
        self._system = system
        self.loop = new_loop(system)
        # Those whose coroutines have not ended.
        self.calls: list[Call] = []
        self._alarm: Alarm | None = None
        self._streams: dict[int, tuple[object, int]] = {}
        # Whether the alarm and the streams may no longer be what the tasks wait for.
        self._is_outdated = self._was_hosted = False
        self._turn_ticks = self._turns = 0
        system.add_pending_work(self.calls)
        system.on_shutdown(self._close)
        system.add_source(self)

    def start(
        self, cell: "Cell", coroutine: object, timeout_ms: int, tag: object
    ) -> None:
        coroutine = as_coroutine(coroutine)
        check_ms("timeout_ms", timeout_ms, 1)
        job = Job(self._system, coroutine)
        running = [c for c in self.calls if c.cell is cell and not c.is_cancelled]
        call = Call(self, cell, job, tag)
        try:
            call.start(timeout_ms)
            if len(running) < _MAX_RUNNING:
                self.loop.start(job, self._system._in_asyncio)
            else:
                # Raising would restart the actor, and so cancel all the others.
                what = "%s already runs %d coroutines" % (cell.path, _MAX_RUNNING)
                job.error = RuntimeError(what)
                job.close()
        except BaseException:
            call.is_cancelled = True
            job.close()
            raise

    def poll(self) -> object:
        system = self._system
        if system._polled[-1] is not self:
            self._move_last()
            return True
        is_hosted, ticks = system._in_asyncio, system.toolbox.ticks_ms()
        if ticks != self._turn_ticks:
            self._turn_ticks = ticks
            if self._turns < _MAX_TURNS_AT_ONCE:
                self._turns = 0
        elif self._turns >= _MAX_TURNS_AT_ONCE:
            return self._is_outdated and self._prepare_sleep(1)
        was_outdated = self._is_outdated or is_hosted != self._was_hosted
        self._is_outdated, self._was_hosted = True, is_hosted
        if self.loop.turn(is_hosted):
            self._turns += 1
            return True
        self._turns, self._is_outdated = 0, was_outdated
        return was_outdated and self._prepare_sleep(self.loop.wait_ms(is_hosted))

    def run_nested(self) -> None:
        self.loop.run_nested(outcome_of(self._system._closed))

    def _move_last(self) -> None:
        """Or the system could sleep after a later source had woken a task."""
        others = [each for each in self._system._polled if each is not self]
        self._system._polled = tuple(others) + (self,)

    def _prepare_sleep(self, wait_ms: "int | None") -> bool:
        """True, since the dispatcher has to look at its alarms again."""
        scheduler = self._system.scheduler
        scheduler.cancel(self._alarm)
        if wait_ms is not None:
            self._alarm = scheduler.after(wait_ms, Coroutines._ring, self)
        self._watch(self.loop.streams(self._was_hosted))
        self._is_outdated = False
        return True

    def _ring(self) -> None:
        self._is_outdated = True

    def _watch(self, wanted: "dict[int, tuple[object, int]]") -> None:
        watched, toolbox = self._streams, self._system.toolbox
        for number in list(watched):
            if watched[number] != wanted.get(number):
                toolbox._wake_for(watched[number][0], 0)
                del watched[number]
        for number in wanted:
            # Noted first, so that a MemoryError leaves no stream watched for ever.
            stream, events = watched.setdefault(number, (wanted[number][0], 0))
            if not events:
                toolbox._wake_for(stream, wanted[number][1])
                watched[number] = wanted[number]

    def _close(self) -> None:
        system = self._system
        system.remove_source(self)
        self._watch({})
        # A shutdown waits for the calls, so any are left only after Ctrl-C.
        for call in self.calls:
            self.loop.end(call.job)
        self.loop.close()


class Call:
    """One `run_async`, until its outcome has been handled.

    It is kept among its actor's timers, so a restart or a stop calls `cancel`. Each step
    is repeated if it runs out of heap.
    """

    def __init__(self, owner: Coroutines, cell: "Cell", job: Job, tag: object) -> None:
        self._owner = owner
        self.cell = cell
        self.job = job
        self._tag = tag
        self._sender = cell.actor.sender
        self._alarm: Alarm | None = None
        self._timeout_ms = 0
        self._message: object = None
        self.is_cancelled = self._is_overdue = False

    def start(self, timeout_ms: int) -> None:
        cell = self.cell
        # First, since it undoes the rest.
        cell.system.when_done(self.job.ended, self._report)
        self._owner.calls.append(self)
        timers: Any = cell._timers or {}
        timers[self] = self
        cell._timers = timers
        self._timeout_ms = timeout_ms
        self._alarm = cell.system.scheduler.after(timeout_ms, Call._expire, self)

    def cancel(self) -> None:
        if not (self.is_cancelled or self._is_overdue):
            self._interrupt()
        self.is_cancelled = True

    def _expire(self) -> None:
        self._is_overdue = self._interrupt()

    def _interrupt(self) -> bool:
        """Cancel the coroutine, and limit its cleaning up. False if it has ended."""
        if self.job.ended.done():
            return False
        scheduler = self.cell.system.scheduler
        self.job.cancel()
        alarm = scheduler.after(_CLEAN_UP_MS, Call._give_up, self)
        scheduler.cancel(self._alarm)
        self._alarm = alarm
        return True

    def _give_up(self) -> None:
        if not self.job.ended.done():
            what = "closed a coroutine that went on for %d ms after it was cancelled"
            self.cell.system.log(self.cell, what % _CLEAN_UP_MS)
            self._owner.loop.end(self.job)

    def _report(self, value: None, _: None) -> None:
        cell, error = self.cell, self.job.error
        if self.is_cancelled:
            self._forget()
        else:
            outcome = self._outcome()
            self._message = outcome if self._tag is None else (self._tag, outcome)
            cell.tell_unbounded(Control(Call._arrive, self), self._sender)
        cell.system.scheduler.cancel(self._alarm)
        if self in self._owner.calls:
            self._owner.calls.remove(self)
        if isinstance(error, Exception):
            if self.is_cancelled or self._is_overdue:
                cell.system.log(cell, "failed in a cancelled coroutine", error)
        elif error is not None and not isinstance(error, CancelledError):
            raise error  # Such as Ctrl-C, which passes through the `run` method.

    def _outcome(self) -> object:
        error, path = self.job.error, self.cell.path
        if self._is_overdue:
            what = "a coroutine of %s did not end within %d ms"
            error = TimedOut(what % (path, self._timeout_ms))
        elif error is None:
            return self.job.value
        elif not isinstance(error, Exception):
            # An actor that raised this one would end the program.
            what = "a coroutine of %s was interrupted by %s"
            error = RuntimeError(what % (path, type(error).__name__))
        return Failure(error)

    def _forget(self) -> None:
        if self.cell._timers:
            self.cell._timers.pop(self, None)

    @staticmethod
    def _arrive(cell: "Cell", call: "Call") -> None:
        # The system's current message stays the `Control`, so that an outcome that is
        # stashed or put back can still be cancelled.
        system = cell.system
        if call.is_cancelled:
            return
        if not system.shortage.has_headroom():
            return cell.put_back(system.message)
        try:
            check_returned(cell.behaviour(call._message))
        finally:
            if system.message is not NO_MESSAGE:  # Else it was stashed.
                call._forget()
