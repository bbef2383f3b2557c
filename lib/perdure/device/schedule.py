"""Daily and weekly runs in local time, each at most once; see docs/schedules.md.

Only the latest occurrence is ever due. The store has the times that are in force, the
moment up to which occurrences are over with, and the last few that ran. Those are named
by their local time, so they stay known when the clock goes back or the zone changes.
"""

from perdure.actor.ref import check_ms
from perdure.device.clock import timestamp_ms
from perdure.device.local import local_zone
from perdure.device.trigger import CHECK_EVERY_MS, DUE, Trigger
from perdure.device.weekly_times import WeeklyTimes, parse_days, parse_times
from perdure.device.zones import LocalTime, TimeZone
from perdure.errors import JournalError
from perdure.store.durable_dict import DurableDict

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Sequence

    from perdure.actor.system import ActorSystem
    from perdure.device.trigger import Target
    from perdure.device.weekly_times import Occurrence

    Texts = str | Sequence[str]

_DAY_MS = 86_400_000
# Whatever `late_ms` is, a busy board may be this late.
_ON_TIME_MS = 10_000
# It remembers the runs of two days, and this many more.
_MORE_RUNS_KEPT = 6
_UNSTORED = "could not be stored, and does not run until it can"


class Schedule(Trigger):
    """Fires at `target`, as a `DurableTimer` does, at the times `at` on each of `days`.

    A time that was missed still runs if it is at most `late_ms` old. `zone` is the
    settings' by default. What `change` has stored wins over `at` and `days`.
    """

    kind = "schedule"
    # Nothing happens while the clock reads from the first of these to before the second.
    _idle_from_ms = _idle_to_ms = 0

    def __init__(
        self,
        system: "ActorSystem",
        name: str,
        target: "Target",
        message: object = None,
        *,
        at: "Texts",
        days: "Texts | None" = None,
        late_ms: int = 3_600_000,
        zone: "TimeZone | str | None" = None,
    ) -> None:
        super().__init__(system, name, target)
        check_ms("late_ms", late_ms, 0)
        given = parse_times(at), parse_days("daily" if days is None else days)
        zone = _zone_of(zone)
        self._record: DurableDict = system.store.open(DurableDict, self._id)
        self._times = WeeklyTimes(*self._record.get("changed", given))
        self._zone, self._late_ms = zone, max(late_ms, _ON_TIME_MS)
        self._idle_to_ms = 0
        self._aim(target, message)
        # New times count from now, however late the system runs. Not by `_plan`, whose
        # frames would leave the store too little of a Pico's stack.
        time_ms = timestamp_ms(system)
        try:
            if time_ms is not None:
                self._record.update(self._adoption(self._times, time_ms))
        except JournalError as error:
            self._report(_UNSTORED, error)

    def change(self, at: "Texts | None" = None, days: "Texts | None" = None) -> None:
        """Store new times or days, which count from now. If it raises, the old ones stay."""
        self._record.store.check_caller()
        times = WeeklyTimes(
            self._times.seconds if at is None else parse_times(at),
            self._times.days if days is None else parse_days(days),
        )
        time_ms = timestamp_ms(self._system)
        changes = {} if time_ms is None else self._adoption(times, time_ms)
        changes["changed"] = [times.seconds, times.days]
        self._check_soon()  # First, since nothing may fail after the write.
        self._record.update(changes)
        self._times, self._idle_to_ms = times, 0

    @property
    def at(self) -> "list[str]":
        """The times of day, such as ["06:00", "18:30"]."""
        return self._times.time_texts()

    @property
    def days(self) -> "list[str]":
        """The days, such as ["mon", "thu"]."""
        return self._times.day_names()

    @property
    def next_time(self) -> "LocalTime | None":
        """The next time to come. None without a clock, a time or a day."""
        time_ms = timestamp_ms(self._system)
        found = None if time_ms is None else self._following(time_ms)
        return self._zone.local_time(found.time_ms) if found else None

    def _following(self, time_ms: int) -> "Occurrence | None":
        ran = self._record.get("ran", ())
        found = self._times.following(self._zone, time_ms)
        while found and found.local_s in ran:
            found = self._times.following(self._zone, found.time_ms)
        return found

    def _adoption(self, times: WeeklyTimes, time_ms: int) -> "dict[str, Any]":
        """What to store so that `times` count from `time_ms`, unless they do already."""
        new, old = [times.seconds, times.days], self._record.get("times")
        if new == old:
            return {}
        last = times.last(self._zone, time_ms)
        if old and last and last == WeeklyTimes(*old).last(self._zone, time_ms):
            return {"times": new}  # Both have that time, so it may still be due.
        return {"times": new, "since_ms": time_ms}

    def _due(self, time_ms: int) -> "Occurrence | None":
        """The occurrence to run now, if any. Brings the record up to date on the way."""
        record = self._record
        record.update(self._adoption(self._times, time_ms))
        since_ms = record["since_ms"]
        if since_ms > time_ms:
            # The clock has gone back. If by over a day it was wrong, and may have hidden
            # a time that has only just passed.
            was_wrong = since_ms - time_ms > _DAY_MS
            since_ms = time_ms - self._late_ms - 1 if was_wrong else time_ms
            record["since_ms"] = since_ms
        last = self._times.last(self._zone, time_ms)
        if (
            not last
            or last.time_ms <= since_ms
            or last.local_s in record.get("ran", ())
        ):
            return None
        if time_ms - last.time_ms <= self._late_ms:
            return last
        record["since_ms"] = last.time_ms
        self._log("missed its run of %r" % self._zone.local_time(last.time_ms))
        return None

    def _plan(self) -> "int | None":
        time_ms, now_ms = timestamp_ms(self._system), self._system.toolbox.now_ms()
        if time_ms is None:
            return now_ms + CHECK_EVERY_MS
        if not self._idle_from_ms <= time_ms < self._idle_to_ms:
            try:
                if self._due(time_ms):
                    return DUE
                found = self._following(time_ms)
            except JournalError as error:
                self._report(_UNSTORED, error)
                return now_ms + CHECK_EVERY_MS
            self._idle_from_ms = time_ms
            self._idle_to_ms = found.time_ms if found else time_ms + _DAY_MS
        return now_ms + self._idle_to_ms - time_ms

    def _begin(self) -> bool:
        """The run is stored first, so that no cut can make it happen twice."""
        time_ms = timestamp_ms(self._system)
        try:
            due = None if time_ms is None else self._due(time_ms)
            if due:
                ran = self._record.get("ran", []) + [due.local_s]
                kept = 2 * len(self._times.seconds) + _MORE_RUNS_KEPT
                self._record.update({"since_ms": due.time_ms, "ran": ran[-kept:]})
                self._problem = ""
            return bool(due)
        except JournalError as error:
            self._report(_UNSTORED, error)
            return False


def _zone_of(zone: object) -> TimeZone:
    if zone is None:
        return local_zone()
    if isinstance(zone, TimeZone):
        return zone
    if not isinstance(zone, str):
        raise TypeError("zone is a TimeZone or its text, not %r" % (zone,))
    try:
        return TimeZone(zone.strip())
    except ValueError as error:
        raise ValueError("the zone %r %s" % (zone, error))
