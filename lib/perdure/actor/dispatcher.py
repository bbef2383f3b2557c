"""The one loop that runs every actor of a system, each handler to completion."""

from perdure.actor.cell import IDLE, PARTLY_DONE, Queue
from perdure.actor.messages import NO_MESSAGE, Control
from perdure.actor.ref import check_ms, check_returned
from perdure.actor.scheduler import Scheduler
from perdure.actor.shortage import PAUSE_MS, Shortage
from perdure.actor.shutdown import wind_up
from perdure.actor.supervision import fail
from perdure.future import keepable
from perdure.toolbox import LONGEST_SLEEP_MS, TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.toolbox import Toolbox

_ONCE = "once"
_NOTHING: "Any" = None, None, None, None

_MESSAGES_PER_TURN = 5
# Signals go first, but an actor that restarts without end must not starve the rest.
_SIGNALS_PER_TURN = 64
# Timers and other asyncio tasks get their turn this often. CPython's loop takes three
# turns to wake a sleeping task, and all three should fit in 10 ms.
_SLICE_MS = 2
# Room enough to stop or restart an actor that has filled the heap.
_RESERVE_WORDS = 512
_MAX_UNLOGGED = 8


class Dispatcher:
    """The half of `ActorSystem` that runs things."""

    # A hard interrupt may do no more than set `_interrupted`. Each of these is then
    # asked to `_collect()`.
    _interrupt_sources: "tuple[Any, ...]" = ()
    # Remoting and connections to servers. Once a slice each is asked to `_poll()`.
    _polled: "tuple[Any, ...]" = ()
    _network: "Any"  # Remoting, if there is any.
    _awaited = False
    # An exception such as Ctrl-C has left a slice, perhaps between two related steps.
    _cut_short = False

    def __init__(self, toolbox: "Toolbox") -> None:
        self.toolbox = toolbox
        self._scheduler = Scheduler(self)
        self._ready: list[Cell] = Queue()  # The first one is having its turn.
        # A call and its argument, then `_ONCE` unless it is safe to repeat.
        self._signals: list[tuple[Any, ...]] = Queue()
        self._postponed = 0  # How many of the first signals are waiting for heap.
        self._shortage = Shortage(self)
        self._work_check = self._has_work  # Bound once, since binding takes heap.
        self._turns = self._dispatch()
        self._message: Any = NO_MESSAGE  # What `stash` would stash.
        self._serial = self._signals_in_a_row = self._polling = 0
        self._busy = self._asleep = self._finished = self._interrupted = False
        self._reserve: list[None] | None = None
        self._unlogged: list[tuple[ActorRef, str, BaseException | None]] = []

    def run_until_idle(self) -> None:
        """Do all the work that is due now. Never sleeps."""
        while self._work() == 0:
            pass

    def run_for(self, ms: int) -> None:
        """Run for `ms`, sleeping whenever nothing is due."""
        check_ms("ms", ms, 0)
        # By ticks, since after 12 days `now_ms` takes heap.
        left_ms, ticks = ms, self.toolbox.ticks_ms()
        while not self._finished:
            idle_ms = self._work()
            earlier, ticks = ticks, self.toolbox.ticks_ms()
            left_ms -= (ticks - earlier) & TICKS_MASK
            # A virtual clock stops exactly at the end, and what is due then still runs.
            if left_ms < 0 or (left_ms == 0 and idle_ms != 0):
                return
            if idle_ms != 0:
                self._sleep(min(idle_ms or left_ms, left_ms, LONGEST_SLEEP_MS))

    def run_forever(self) -> None:
        """Run until `shutdown`, sleeping whenever nothing is due."""
        while not self._finished:
            idle_ms = self._work()
            if idle_ms != 0:
                self._sleep(idle_ms)

    async def run(self) -> None:
        """Run until `shutdown`, as one asyncio task among others."""
        from perdure._asyncio import let_others_run, pause

        self._awaited = True
        try:
            while not self._finished:
                idle_ms = self._work()
                try:
                    if idle_ms == 0:
                        await let_others_run()
                    else:
                        self._asleep = True
                        await self.toolbox.sleep_async(idle_ms, self._work_check)
                except MemoryError:
                    # Another task may hold the heap, and needs turns to give it back.
                    self._asleep = False
                    await pause(0 if idle_ms == 0 else PAUSE_MS)
                self._asleep = False
        finally:
            self._awaited = self._asleep = False

    def _sleep(self, ms: "int | None") -> None:
        try:
            self._asleep = True
            self.toolbox.sleep(ms, self._work_check)
            self._asleep = False
        except MemoryError:
            self._asleep = False  # A sleep may always end early.
        except BaseException:  # Not `finally`, for the same reason as in `_work`.
            self._asleep = False
            raise

    def _has_work(self) -> object:
        signalled = len(self._signals) > self._postponed
        return self._ready or signalled or self._finished or self._interrupted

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
            if self._ready or len(self._signals) > self._postponed:
                while not next(self._turns, False):
                    self._turns = self._dispatch()  # An exception ended the last one.
                idle_ms = 0
            elif self._on_idle() and wind_up(self):
                idle_ms = 0
            self._end_slice()
            return idle_ms
        except MemoryError:
            self._end_slice()
            self._shortage.note()
            return PAUSE_MS
        except BaseException:
            self._end_slice()
            self._cut_short = True
            raise

    def _end_slice(self) -> None:
        self._busy = False
        self._message = NO_MESSAGE

    def _look_around(self) -> "int | None":
        """Take in interrupts, timers and the network. Returns how long they can wait."""
        if self._interrupted:
            self._collect_interrupts()
        try:
            idle_ms = self._scheduler.wait_ms()
            if idle_ms == 0:
                idle_ms = self._scheduler.ring()
        except MemoryError:
            idle_ms = None
            self._shortage.note()
        # A `for`, or one more local, would put this frame on the heap.
        self._polling = 0
        while self._polling < len(self._polled):
            try:
                if self._polled[self._polling]._poll():
                    idle_ms = 0
            except MemoryError:
                self._shortage.note()
            self._polling += 1
        if self._shortage.active:
            return self._shortage.retry(idle_ms)
        if self._reserve is None and not self._signals:
            self._shortage.restock_if_due()
        return idle_ms

    def _collect_interrupts(self) -> None:
        try:
            self._interrupted = False
            for source in self._interrupt_sources:
                source._collect()
        except MemoryError:
            self._shortage.note()
        except BaseException:
            self._interrupted = True
            raise

    if TYPE_CHECKING:

        def _on_idle(self) -> bool:
            """Called at each quiet moment. True if `wind_up` is due."""

    def _dispatch(self) -> "Iterator[bool]":
        """The hot path: each `next` gives actors their turns for one slice.

        It allocates nothing, and calls only the clock and the handler. As a function,
        its large frame would be taken from MicroPython's heap and freed in each slice,
        after which the allocator searches all the garbage anew.
        """
        # A global costs a search, and a built-in two. In pairs, which build no tuple.
        ready, signals = self._ready, self._signals
        type_of, control = type, Control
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
        at = self._postponed
        while at < len(signals) and self._signals_in_a_row < _SIGNALS_PER_TURN:
            self._signals_in_a_row += 1
            # It stays queued meanwhile, since putting it back could need heap.
            signal = signals[at]
            try:
                signal[0](signal[1])
            except MemoryError:
                self._shortage.note()
                if signal[-1] is not _ONCE:
                    at = self._postponed = at + 1
                    continue
            except BaseException:
                del signals[at]
                raise
            del signals[at]
            if signals and (ticks_ms() - started) & TICKS_MASK >= _SLICE_MS:
                return False
        self._signals_in_a_row = 0
        if (
            self._reserve is None
            and not signals
            and not self._shortage.spends_reserve()
        ):
            self._restock()
        return True

    def _spend_reserve(self) -> None:
        if self._reserve:
            # Emptied as well, since a stale word on the C stack may keep the list.
            self._reserve.clear()
            self._reserve = None

    def _restock(self) -> None:
        try:
            self._reserve = self._reserve or [None] * _RESERVE_WORDS
        except MemoryError:
            pass
        while self._unlogged:
            ref, what, error = self._unlogged.pop(0)
            self._log(ref, what, error, False)

    def _signal(self, call: "Callable[[Any], object]", subject: object) -> None:
        """Have `call(subject)` made before the next actor's turn."""
        self._signals.append((call, subject, _ONCE))
        self._wake()

    def _insist(self, call: "Callable[[Any], object]", subject: object) -> None:
        """Like `_signal`, for a call that is safe to repeat if it runs out of heap."""
        self._signals.append((call, subject))
        self._wake()

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _log(
        self,
        ref: "ActorRef",
        what: str,
        error: "BaseException | None",
        may_wait: bool = True,
    ) -> None:
        try:
            starved = isinstance(error, MemoryError) and self._reserve is None
            if (
                starved
                and may_wait
                and self._signals
                and len(self._unlogged) < _MAX_UNLOGGED
            ):
                # Logging would use up the reserve, so it waits until the actor has gone.
                self._unlogged.append((ref, what, keepable(error)))
            else:
                self.toolbox.log("%s %s" % (ref.path, what), error)
        except (MemoryError, OSError):
            pass  # Handling a failure matters more than telling of it.
