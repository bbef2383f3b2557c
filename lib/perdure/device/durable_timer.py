"""A timer that outlives restarts, reboots and deep sleeps; see docs/schedules.md.

While the board runs, it counts on the monotonic clock. The store has how long was left at
some moment, and the next boot works out how long ago that was, or else lets it fire.

The public methods call the store themselves. It needs most of the stack that a Pico has
left in an actor's hook.
"""

from perdure.actor.messages import Control
from perdure.actor.ref import check_ms
from perdure.device.clock import timestamp_ms
from perdure.device.trigger import CHECK_EVERY_MS, DUE, Trigger
from perdure.errors import JournalError
from perdure.store.ring import RingLog
from perdure.store.timeline import era_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.actor import Actor
    from perdure.actor.cell import Cell
    from perdure.actor.system import ActorSystem
    from perdure.device.trigger import Target
    from perdure.store.value import LogEntry

_LONGEST_MS = 3660 * 86_400_000
# The bounds of a boot's wait for the clock. A router needs minutes after a power cut.
_SHORTEST_WAIT_MS = 1000
_LONGEST_WAIT_MS = 300_000
# A smaller step of the clock is not worth a write.
_STEP_MS = 2000
_BUSY_POLL_MS = 5


class DurableTimer(Trigger):
    """Fires at `target` at least once for each `start` that is not cancelled or replaced.

    A function is called with `message`, if there is one. An actor receives `message`, or
    else the name. After a boot it runs again from when it is made again.
    """

    kind = "timer"
    # By `now_ms`, or None if it is not running.
    _due_ms: "int | None" = None
    # The last entry, unless that says that it is not running.
    _stored: "Any" = None
    # The date's lead over `now_ms` that the entry assumes, or None if it has no date.
    _epoch_ms: "int | None" = None
    # Whether `_due_ms` is only the end of this boot's wait for the clock.
    _awaits_clock = False

    def __init__(
        self, system: "ActorSystem", name: str, target: "Target", message: object = None
    ) -> None:
        super().__init__(system, name, target)
        if self._target is None:
            self._entries = entries = system.store.open(RingLog, self._id)
            last = entries.latest()
            if last and last.value:
                _, _, _, writer = entries.read(last.sequence_nr, last.sequence_nr, 1)[0]
                wait_ms = self._recover(last, era_of(writer))
                try:
                    if wait_ms:
                        entries.append(self._stored)
                        self._due_ms = wait_ms
                except JournalError as error:
                    self._report("could not be stored, and fires now", error)
        self._aim(target, message)

    def start(self, ms: int) -> None:
        """Fire in `ms`, in place of any earlier start. If it raises, nothing has changed."""
        store = self._entries.store
        store.check_caller()
        check_ms("ms", ms, 0)
        if ms > _LONGEST_MS:
            raise ValueError("a timer runs for ten years at most, not %d ms" % ms)
        store.check_clock()
        try:
            store.is_busy = True
            store.timeline.stamp()  # Begins an era with less stack than `append` would.
        finally:
            store.is_busy = False
        due_ms = self._system.toolbox.now_ms() + ms
        stored, epoch_ms = self._entry_for(due_ms, True)
        self._check_soon()  # First, since nothing may fail after the write.
        self._entries.append(stored)
        self._set(due_ms, stored, epoch_ms)

    def cancel(self) -> None:
        """It will not fire, even if its message is already queued."""
        self._entries.store.check_caller()
        self._check_soon()
        if self._stored:
            self._entries.append(None)
        self._set(None, None, None)

    @property
    def remaining_ms(self) -> "int | None":
        """None if it is not running. 0 from when it is due until it is done, and while
        it waits for the clock, since it may then be days overdue."""
        left_ms = self._left_ms()
        return 0 if self._awaits_clock else left_ms

    def _left_ms(self) -> "int | None":
        if self._awaits_clock:
            self._resume_by_date()
        due_ms = self._due_ms
        return due_ms and max(due_ms - self._system.toolbox.now_ms(), 0)

    def _set(self, due_ms: "int | None", stored: "Any", epoch_ms: "int | None") -> None:
        self._due_ms, self._stored, self._epoch_ms = due_ms, stored, epoch_ms
        self._firing = self._pause_ms = self._retry_at_ms = 0
        self._awaits_clock, self._problem = False, ""

    def _entry_for(self, due_ms: int, may_wait: bool) -> "tuple[Any, int | None]":
        """What to store now, and the `_epoch_ms` that goes with it."""
        time_ms, now_ms = timestamp_ms(self._system), self._system.toolbox.now_ms()
        left_ms = max(due_ms - now_ms, 0)
        if time_ms is None:
            return {"left_ms": left_ms, "wait_ms": 0, "era_ms": self._era_ms()}, None
        wait_ms = _bounded_wait_ms(left_ms // 10) if may_wait else 0
        stored = {"left_ms": left_ms, "wait_ms": wait_ms, "time_ms": time_ms}
        return stored, time_ms - now_ms

    def _try_to_save(self, may_wait: bool = True) -> None:
        due_ms, stored, epoch_ms = self._due_ms, None, None
        if due_ms is not None:
            stored, epoch_ms = self._entry_for(due_ms, may_wait)
        try:
            self._entries.append(stored)
            self._set(due_ms, stored, epoch_ms)
        except JournalError as error:
            self._report("could not be stored, and goes on in RAM", error)

    def _recover(self, entry: "LogEntry", era: int) -> int:
        """Returns how long to wait for the clock, once `_stored` has been stored again."""
        self._stored = stored = entry.value
        self._due_ms = 0  # Unless one of the following knows better.
        # Since the entry, if the board has counted the time without a break.
        passed_ms = None
        if era and era == self._entries.store.timeline.era:
            passed_ms = self._era_ms() - stored.get("era_ms", 0)
        # An entry from before the clock was set may have been given its time since.
        time_ms = stored.get("time_ms") or entry.time_ms
        if not time_ms:
            if passed_ms is not None:
                self._resume(passed_ms)
            return 0
        stored["time_ms"] = time_ms
        if self._resume_by_date():
            return 0
        self._awaits_clock = True
        # The last boot's wait has gone on during a deep sleep.
        wait_ms: int = min(stored["wait_ms"], 2 * stored["wait_ms"] - (passed_ms or 0))
        if wait_ms <= self._system.toolbox.now_ms():
            return 0
        # Halved before it begins, so that a loop of reboots soon has none left.
        stored["wait_ms"] = _bounded_wait_ms(wait_ms // 2)
        stored["era_ms"] = self._era_ms()
        return wait_ms

    def _era_ms(self) -> int:
        """If there is no era yet, the next write begins one."""
        timeline = self._entries.store.timeline
        return (timeline.era and timeline.clock.era_ms()) or 0

    def _resume_by_date(self) -> bool:
        time_ms = timestamp_ms(self._system)
        if time_ms is None or not self._resume(time_ms - self._stored["time_ms"]):
            return False
        # An entry that lacks its whole wait for the clock is left to be stored again.
        if "era_ms" not in self._stored:
            self._epoch_ms = time_ms - self._system.toolbox.now_ms()
        self._awaits_clock = False
        return True

    def _resume(self, passed_ms: int) -> bool:
        """False for a clock by which the entry is younger than this boot."""
        now_ms = self._system.toolbox.now_ms()
        if passed_ms < now_ms:
            return False
        self._due_ms = now_ms + max(self._stored["left_ms"] - passed_ms, 0)
        return True

    def _plan(self) -> "int | None":
        left_ms = self._left_ms()
        now_ms = self._system.toolbox.now_ms()
        if self._due_ms is None:
            if self._stored:
                self._try_to_save()
            return now_ms + CHECK_EVERY_MS if self._stored else None
        if not left_ms:
            self._awaits_clock = False
            return DUE
        time_ms = timestamp_ms(self._system)
        if self._awaits_clock or time_ms is None:
            return self._due_ms
        epoch_ms = self._epoch_ms
        if epoch_ms is None or abs(time_ms - now_ms - epoch_ms) > _STEP_MS:
            self._try_to_save()
        # The waits of all later boots add up to less than twice the first. They are given
        # up when less than that is left, so that waiting never prolongs a run.
        waits_ms: int = 2 * self._stored["wait_ms"]
        if left_ms > waits_ms:
            return self._due_ms - waits_ms
        self._try_to_save(may_wait=False)
        return self._due_ms

    def _handled(self, firing: int, cell: "Cell | None") -> None:
        if firing != self._firing:
            return  # The target has started or cancelled it.
        if cell and _has_work_left(cell):
            return self._confirm_later(cell, firing, cell.actor)
        self._due_ms = None
        self._end(firing)
        self._try_to_save()

    def _confirm_later(self, cell: "Cell", firing: int, actor: "Actor") -> None:
        """The firing is done once what `actor` has persisted is stored and handled."""

        def confirm(cell: "Cell", _: object) -> None:
            try:
                if cell.actor is not actor:
                    self._fail(firing)
                elif not actor.perdure_busy():
                    self._handled(firing, cell)
                elif firing == self._firing:  # `persist_async` holds no message back.
                    cell.system.scheduler.after(
                        _BUSY_POLL_MS, cell.tell_unbounded, marker
                    )
            except MemoryError:
                cell.put_back(marker)

        marker = Control(confirm, firing)
        marker.discard = lambda: self._fail(firing)
        cell.tell_unbounded(marker)


def _has_work_left(cell: "Cell") -> object:
    # An actor that is short of heap pauses, and puts the message back.
    return cell.actor.perdure_busy() or (cell.is_paused() and not cell.is_stopping())


def _bounded_wait_ms(ms: int) -> int:
    return 0 if ms < _SHORTEST_WAIT_MS else min(ms, _LONGEST_WAIT_MS)
