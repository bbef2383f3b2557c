"""The one loop that runs every actor of a system, each handler to completion."""

from perdure.actor.cell import IDLE, PARTLY_DONE, Queue
from perdure.actor.messages import NO_MESSAGE, Control, Signal
from perdure.actor.ref import check_ms, check_returned
from perdure.actor.scheduler import Scheduler
from perdure.actor.shortage import PAUSE_MS, Shortage
from perdure.actor.supervision import Supervisor
from perdure.future import keepable
from perdure.toolbox import LONGEST_SLEEP_MS, TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.toolbox import Toolbox

_NOTHING: "Any" = None, None, None, None

_MESSAGES_PER_TURN = 5
# Signals go first, but an actor that restarts without end must not starve the rest.
_SIGNALS_PER_TURN = 64
# Timers and other asyncio tasks get to run this often. CPython's event loop needs three
# iterations to wake a sleeping task, and all three should fit in 10 ms.
_SLICE_MS = 2
# How many log lines can be deferred while the heap is full.
_MAX_DEFERRED_LOG = 8


class Source:
    """Something outside that brings messages: a socket, a serial port or an interrupt."""

    # If set, it is polled only after `notify`. Otherwise it is polled in each slice.
    is_interrupt = False

    def poll(self) -> object:
        """Take in what has arrived. True if the system should not sleep yet."""

    def is_busy(self) -> object:
        """Whether it has work that a deep sleep should wait for."""
        return False

    def subscribers(self) -> "list[ActorRef]":
        """The actors that are waiting to hear from it."""
        return []


class AsyncioSource(Source):
    """The source that gives asyncio its turns, for `run_async`. It is polled last."""

    def run_nested(self) -> None:
        """What `run_forever` does in a task beside `run`, as for a deep sleep. To block
        asyncio would keep the coroutines from ending, so the work is left to `run`."""
        raise NotImplementedError


class Dispatcher:
    """The base of `ActorSystem` that runs actors, alarms, signals and sources.

    `ready` holds the actors that have work, and the first of them is having its turn.
    `message` is the one being handled, and `is_running` is true throughout a slice.
    """

    _interrupt_sources: "tuple[Source, ...]" = ()
    _polled: "tuple[Source, ...]" = ()
    _in_asyncio = False
    # An exception such as Ctrl-C has left a slice, perhaps between two related steps.
    _was_interrupted = False

    def __init__(self, toolbox: "Toolbox") -> None:
        self.toolbox = toolbox
        self.scheduler = Scheduler(self)
        self.ready: list[Cell] = Queue()
        self._signals: list[Signal] = Queue()
        self._postponed = 0  # How many of the first signals are waiting for heap.
        system: Any = self
        self.shortage = Shortage(system)
        self.supervisor = Supervisor(system)
        self._work_check = self.has_work  # Bound once, since binding takes heap.
        self._turns = self._dispatch()
        self.message: Any = NO_MESSAGE
        # The actor whose constructor, `pre_start` or replay of events is running, if any.
        self.starting_actor: Cell | None = None
        self._serial = self._signals_in_a_row = self._polling = 0
        self.is_running = self.is_asleep = self.is_finished = self.is_notified = False
        self._deferred_log: list[tuple[ActorRef, str, BaseException | None]] = []

    def run_until_idle(self) -> None:
        """Do all the work that is due now. Never sleeps."""
        while self.run_slice() == 0:
            pass

    def run_for(self, ms: int) -> None:
        """Run for `ms`, sleeping whenever nothing is due."""
        check_ms("ms", ms, 0)
        # By ticks, since after 12 days `now_ms` takes heap.
        left_ms, ticks = ms, self.toolbox.ticks_ms()
        while not self.is_finished:
            idle_ms = self.run_slice()
            earlier, ticks = ticks, self.toolbox.ticks_ms()
            left_ms -= (ticks - earlier) & TICKS_MASK
            # A virtual clock stops exactly at the end, and what is due then still runs.
            if left_ms < 0 or (left_ms == 0 and idle_ms != 0):
                return
            if idle_ms != 0:
                self._sleep(min(idle_ms or left_ms, left_ms, LONGEST_SLEEP_MS))

    def run_forever(self) -> None:
        """Run until `shutdown`, sleeping whenever nothing is due."""
        while not self.is_finished:
            if self._polled and isinstance(self._polled[-1], AsyncioSource):
                if self._in_asyncio and not self.is_running:
                    return self._polled[-1].run_nested()
            idle_ms = self.run_slice()
            if idle_ms != 0:
                self._sleep(idle_ms)

    async def run(self) -> None:
        """Run until `shutdown`, as one asyncio task among others."""
        from perdure._io.asyncio_bridge import let_others_run, pause

        self._in_asyncio = True
        try:
            while not self.is_finished:
                idle_ms = self.run_slice()
                try:
                    if idle_ms == 0:
                        await let_others_run()
                    else:
                        self.is_asleep = True
                        await self.toolbox.sleep_async(idle_ms, self._work_check)
                except MemoryError:
                    # Another task may hold the heap, and needs turns to give it back.
                    self.is_asleep = False
                    await pause(0 if idle_ms == 0 else PAUSE_MS)
                self.is_asleep = False
        finally:
            self._in_asyncio = self.is_asleep = False

    def call_soon(self, call: "Callable[[Any], object]", subject: object) -> None:
        """Have `call(subject)` made once, before the next actor's turn."""
        self._signals.append(Signal(call, subject, False))
        self._wake()

    def call_with_retry(self, call: "Callable[[Any], object]", subject: object) -> None:
        """Like `call_soon`, and made again if it runs out of heap."""
        self._signals.append(Signal(call, subject, True))
        self._wake()

    def add_source(self, source: Source) -> None:
        if source.is_interrupt:
            self._interrupt_sources += (source,)
        else:
            self._polled += (source,)

    def remove_source(self, source: Source) -> None:
        self._polled = tuple(each for each in self._polled if each is not source)
        self._interrupt_sources = tuple(
            each for each in self._interrupt_sources if each is not source
        )

    def sources(self) -> "tuple[Source, ...]":
        return self._polled + self._interrupt_sources

    def poll_again(self) -> None:
        """Have one more slice run, even by `run_until_idle`, to poll the sources."""
        self.call_soon(bool, None)  # Any signal will do.

    def notify(self) -> None:
        """Have every source polled before the next sleep. Safe in a hard interrupt.

        An interrupt handler that has no stack for this call may inline it.
        """
        self.is_notified = True
        if self.is_asleep:
            self.toolbox.wake()

    def running_actor(self) -> "Cell | None":
        """The actor that is handling a message, if any."""
        # During a signal, such as a `pre_start`, the first ready actor is only waiting.
        return self.ready[0] if self.ready and self.message is not NO_MESSAGE else None

    def _sleep(self, ms: "int | None") -> None:
        try:
            self.is_asleep = True
            self.toolbox.sleep(ms, self._work_check)
            self.is_asleep = False
        except MemoryError:
            self.is_asleep = False  # A sleep may always end early.
        except BaseException:  # Not `finally`, for the same reason as in `run_slice`.
            self.is_asleep = False
            raise

    def has_work(self) -> object:
        signalled = len(self._signals) > self._postponed
        return self.ready or signalled or self.is_finished or self.is_notified

    def _wake(self) -> None:
        if self.is_asleep:
            self.toolbox.wake()

    def run_slice(self) -> "int | None":
        """Work for one slice. Returns how long to sleep: 0 if there is more to do
        now, None if no timer is set."""
        if self.is_running:
            raise RuntimeError("the system is already running this actor's handler")
        # One more local, or a `finally`, would make this frame too large for the C stack,
        # and MicroPython would allocate it on the heap.
        try:
            self.is_running = True
            idle_ms = self._poll_sources()
            if self.ready or len(self._signals) > self._postponed:
                while not next(self._turns, False):
                    self._turns = self._dispatch()  # An exception ended the last one.
                idle_ms = 0
            elif self.on_idle():
                idle_ms = 0
            self._end_slice()
            return idle_ms
        except MemoryError:
            self._end_slice()
            self.shortage.note()
            return PAUSE_MS
        except BaseException:
            self._end_slice()
            self._was_interrupted = True
            raise

    def on_idle(self) -> bool:
        """Called in each slice that finds nothing to do. True if it made more work."""
        raise NotImplementedError

    def _end_slice(self) -> None:
        self.is_running = False
        self.message = NO_MESSAGE

    def _poll_sources(self) -> "int | None":
        """Take in interrupts, timers and the network. Returns how long they can wait."""
        if self.is_notified:
            self._collect_interrupts()
        try:
            idle_ms = self.scheduler.wait_ms()
            if idle_ms == 0:
                idle_ms = self.scheduler.ring()
        except MemoryError:
            idle_ms = None
            self.shortage.note()
        # The index is an attribute for the same reason as in `run_slice`.
        self._polling = 0
        while self._polling < len(self._polled):
            try:
                if self._polled[self._polling].poll():
                    idle_ms = 0
            except MemoryError:
                self.shortage.note()
            self._polling += 1
        if self.shortage.active:
            return self.shortage.retry(idle_ms)
        if self.shortage.reserve is None and not self._signals:
            self.shortage.restock_if_due()
        return idle_ms

    def _collect_interrupts(self) -> None:
        try:
            self.is_notified = False
            for source in self._interrupt_sources:
                source.poll()
        except MemoryError:
            self.shortage.note()
        except BaseException:
            self.is_notified = True
            raise

    def _dispatch(self) -> "Iterator[bool]":
        """The hot path: each `next` gives actors their turns for one slice.

        It allocates nothing, and calls only the clock and the handler. It is a generator
        so that its large frame is allocated once. Freeing a frame in each slice would
        make MicroPython's allocator scan the heap again from that address.
        """
        # Locals are faster than globals and built-ins. Assigning two at a time builds no
        # tuple, whereas three would.
        ready, signals = self.ready, self._signals
        type_of, control = type, Control
        ticks_ms = self.toolbox.ticks_ms
        started = ticks = ticks_ms()
        cell: Any
        mailbox: Any
        while True:
            if (signals and not self._run_signals(started)) or not ready:
                # Drops the references to the last message. Unpacking also overwrites the
                # frame's value stack, which the garbage collector scans.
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
                        self.message = NO_MESSAGE
                        if not (result := cell._handle_urgent()):
                            break
                        if result == PARTLY_DONE:
                            quota += 1
                    else:
                        self.message = message = mailbox[0]
                        cell.actor.sender = mailbox[1]
                        del mailbox[0]
                        del mailbox[0]
                        if type_of(message) is control:
                            message.act(cell, message.subject)
                        elif (result := cell.behaviour(message)) is not None:
                            check_returned(result)
                except Exception as error:
                    self.supervisor.fail(cell, error)
                quota -= 1
                if ticks != (ticks := ticks_ms()):
                    if (ticks - started) & TICKS_MASK >= _SLICE_MS:
                        # The next slice resumes this turn, so timing never changes the
                        # order.
                        yield True
                        started = ticks = ticks_ms()
            del ready[0]
            if quota:
                cell._state |= IDLE
                if mailbox and cell._state == IDLE:
                    cell._schedule()  # An interrupt handler has just sent it a message.
            else:
                ready.append(cell)

    def _run_signals(self, started: int) -> bool:
        """Make the queued `call_soon` calls. False if the slice's time ran out."""
        self.message = NO_MESSAGE
        signals, ticks_ms = self._signals, self.toolbox.ticks_ms
        at = self._postponed
        while at < len(signals) and self._signals_in_a_row < _SIGNALS_PER_TURN:
            self._signals_in_a_row += 1
            # It stays queued meanwhile, since putting it back could need heap.
            signal = signals[at]
            try:
                signal.call(signal.subject)
            except MemoryError:
                self.shortage.note()
                if signal.retry:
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
            self.shortage.reserve is None
            and not signals
            and not self.shortage.needs_reserve()
        ):
            self.shortage.restock()
        return True

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def log(
        self,
        ref: "ActorRef",
        what: str,
        error: "BaseException | None" = None,
        may_wait: bool = True,
    ) -> None:
        """Log "<path> <what>", with the error's traceback. It never raises."""
        try:
            starved = isinstance(error, MemoryError) and self.shortage.reserve is None
            if (
                starved
                and may_wait
                and self._signals
                and len(self._deferred_log) < _MAX_DEFERRED_LOG
            ):
                # Logging would use up the reserve, so it waits until the actor has gone.
                self._deferred_log.append((ref, what, keepable(error)))
            else:
                self.toolbox.log("%s %s" % (ref.path, what), error)
        except (MemoryError, OSError):
            pass  # A failure to log must not stop the handling of the error.

    def _flush_log(self) -> None:
        while self._deferred_log:
            ref, what, error = self._deferred_log.pop(0)
            self.log(ref, what, error, False)
