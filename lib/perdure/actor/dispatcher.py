"""The one loop that runs every actor of a system, each handler to completion."""

from perdure.actor.cell import IDLE, PARTLY_DONE, Queue
from perdure.actor.messages import Control
from perdure.actor.ref import check_ms, check_returned
from perdure.actor.scheduler import Scheduler
from perdure.actor.supervision import fail
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.toolbox import Toolbox

NO_MESSAGE = object()
_NOTHING: "Any" = None, None, None, None

_MESSAGES_PER_TURN = 5
# Signals go first, but an actor that restarts without end must not starve the rest.
_SIGNALS_PER_TURN = 64
# Timers and other asyncio tasks get their turn this often. CPython's loop takes three
# turns to wake a sleeping task, and all three should fit in 10 ms.
_SLICE_MS = 2
# Room enough to stop or restart an actor that has filled the heap.
_RESERVE_BYTES = 2048
_MAX_UNLOGGED = 8


class Dispatcher:
    """The half of `ActorSystem` that runs things."""

    # A hard interrupt may do no more than set `_interrupted`. Each of these is then
    # asked to `_collect()`.
    _interrupt_sources: "tuple[Any, ...]" = ()
    # Remoting and connections to servers. Once a slice each is asked to `_poll()`.
    _polled: "tuple[Any, ...]" = ()
    _network: "Any"  # Remoting, if there is any.
    _wind_up: "Callable[[Any], bool]"
    _awaited = False

    def __init__(self, toolbox: "Toolbox") -> None:
        self.toolbox = toolbox
        self._scheduler = Scheduler(self)
        self._ready: list[Cell] = Queue()  # The first one is having its turn.
        self._signals: list[tuple[Callable[[Any], object], Any]] = Queue()
        self._turns = self._dispatch()
        self._message: Any = NO_MESSAGE  # What `stash` would stash.
        self._serial = self._signals_in_a_row = 0
        self._busy = self._asleep = self._finished = self._interrupted = False
        self._reserve: bytearray | None = None
        self._unlogged: list[tuple[ActorRef, str, BaseException | None]] = []

    def run_until_idle(self) -> None:
        """Do all the work that is due now. Never sleeps."""
        while self._work() == 0:
            pass

    def run_for(self, ms: int) -> None:
        """Run for `ms`, sleeping whenever nothing is due."""
        check_ms("ms", ms, 0)
        end_ms = self.toolbox.now_ms() + ms
        while not self._finished:
            idle_ms = self._work()
            left_ms = end_ms - self.toolbox.now_ms()
            # A virtual clock stops exactly at the end, and what is due then still runs.
            if left_ms < 0 or (left_ms == 0 and idle_ms != 0):
                return
            if idle_ms != 0:
                self._sleep(min(idle_ms or left_ms, left_ms))

    def run_forever(self) -> None:
        """Run until `shutdown`, sleeping whenever nothing is due."""
        while not self._finished:
            idle_ms = self._work()
            if idle_ms != 0:
                self._sleep(idle_ms)

    async def run(self) -> None:
        """Run until `shutdown`, as one asyncio task among others."""
        from perdure._asyncio import let_others_run

        self._awaited = True
        try:
            while not self._finished:
                idle_ms = self._work()
                if idle_ms == 0:
                    await let_others_run()
                else:
                    self._asleep = True
                    await self.toolbox.sleep_async(idle_ms, self._has_work)
                    self._asleep = False
        finally:
            self._awaited = self._asleep = False

    def _sleep(self, ms: "int | None") -> None:
        try:
            self._asleep = True
            self.toolbox.sleep(ms, self._has_work)
            self._asleep = False
        except BaseException:  # Not `finally`, for the same reason as in `_work`.
            self._asleep = False
            raise

    def _has_work(self) -> object:
        return self._ready or self._signals or self._finished or self._interrupted

    def _wake(self) -> None:
        if self._asleep:
            self.toolbox.wake()

    def _work(self) -> "int | None":
        """Work for one slice. Returns how long to sleep: 0 if there is more to do
        now, None if no timer is set."""
        if self._busy:
            raise RuntimeError("the system is already running this actor's handler")
        # One more local, or a `finally`, would put this frame on MicroPython's heap.
        try:
            self._busy = True
            idle_ms = self._look_around()
            if self._ready or self._signals:
                while not next(self._turns, False):
                    self._turns = self._dispatch()  # An exception ended the last one.
                idle_ms = 0
            elif self._on_idle() and self._wind_up(self):
                idle_ms = 0
            self._end_slice()
            return idle_ms
        except MemoryError:
            self._end_slice()
            # From the runtime's own bookkeeping, which needs very little.
            if self._reserve is None:
                raise
            self._reserve = None
            return 0
        except BaseException:
            self._end_slice()
            raise

    def _end_slice(self) -> None:
        self._busy = False
        self._message = NO_MESSAGE

    def _look_around(self) -> "int | None":
        """Take in interrupts, timers and the network. Returns how long they can wait."""
        if self._interrupted:
            self._collect_interrupts()
        idle_ms = self._scheduler.ring()
        for source in self._polled:
            if source._poll():
                idle_ms = 0
        return idle_ms

    def _collect_interrupts(self) -> None:
        try:
            self._interrupted = False
            for source in self._interrupt_sources:
                source._collect()
        except BaseException:
            self._interrupted = True
            raise

    if TYPE_CHECKING:

        def _on_idle(self) -> bool:
            """Called at each quiet moment. True if `_wind_up` is due."""

    def _dispatch(self) -> "Iterator[bool]":
        """The hot path: each `next` gives actors their turns for one slice.

        It allocates nothing, and calls only the clock and the handler. As a function,
        its large frame would be taken from MicroPython's heap and freed in each slice,
        after which the allocator searches all the garbage anew.
        """
        # A global costs a search, and a built-in two.
        ready, signals, type_of, control = self._ready, self._signals, type, Control
        ticks_ms = self.toolbox.ticks_ms
        started = ticks = ticks_ms()
        cell: Any
        mailbox: Any
        while True:
            if (signals and not self._run_signals(started)) or not ready:
                # Unpacking also wipes the frame's stack, which the collector reads.
                cell, mailbox, message, result = _NOTHING
                yield True
                ticks_ms = self.toolbox.ticks_ms
                started = ticks = ticks_ms()
                continue
            cell = ready[0]
            mailbox = cell._mailbox
            quota = _MESSAGES_PER_TURN
            while quota and (mailbox or cell._state):
                try:
                    if cell._state:
                        self._message = NO_MESSAGE
                        if not (result := cell._attend()):
                            break
                        if result == PARTLY_DONE:
                            quota += 1
                    else:
                        self._message = message = mailbox[0]
                        cell._actor.sender = mailbox[1]
                        del mailbox[0]
                        del mailbox[0]
                        if type_of(message) is control:
                            message.act(cell, message.subject)
                        elif (result := cell._behaviour(message)) is not None:
                            check_returned(result)
                except Exception as error:
                    fail(cell, error)
                quota -= 1
                if ticks != (ticks := ticks_ms()):
                    if (ticks - started) & TICKS_MASK >= _SLICE_MS:
                        yield True  # In mid-turn, so the clock never changes the order.
                        started = ticks = ticks_ms()
            del ready[0]
            if quota:
                cell._state |= IDLE
                if mailbox and cell._state == IDLE:
                    cell._schedule()  # An interrupt handler just told it.
            else:
                ready.append(cell)

    def _run_signals(self, started: int) -> bool:
        """False if the slice ran out."""
        self._message = NO_MESSAGE
        signals, ticks_ms = self._signals, self.toolbox.ticks_ms
        while signals and self._signals_in_a_row < _SIGNALS_PER_TURN:
            self._signals_in_a_row += 1
            call, subject = signals[0]
            del signals[0]
            call(subject)
            if signals and (ticks_ms() - started) & TICKS_MASK >= _SLICE_MS:
                return False
        self._signals_in_a_row = 0
        if self._reserve is None and not signals:
            self._restock()
        return True

    def _restock(self) -> None:
        try:
            self._reserve = bytearray(_RESERVE_BYTES)
        except MemoryError:
            pass
        while self._unlogged:
            self._log(*self._unlogged.pop(0))

    def _signal(self, call: "Callable[[Any], object]", subject: object) -> None:
        """Have `call(subject)` made before the next actor's turn."""
        self._signals.append((call, subject))
        self._wake()

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _log(self, ref: "ActorRef", what: str, error: "BaseException | None") -> None:
        try:
            starved = isinstance(error, MemoryError) and self._reserve is None
            if starved and self._signals and len(self._unlogged) < _MAX_UNLOGGED:
                # Logging would use up the reserve, so it waits until the actor has gone.
                self._unlogged.append((ref, what, error))
            else:
                self.toolbox.log("%s %s" % (ref.path, what), error)
        except (MemoryError, OSError):
            pass  # Handling a failure matters more than telling of it.
