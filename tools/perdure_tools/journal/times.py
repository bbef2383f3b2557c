"""Gives stored events their times, by the board's own rules."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, TypeGuard

from perdure.device.clock import EARLIEST_MS
from perdure.flash import Event
from perdure.future import Future, ready
from perdure.store.timeline import CLOCK_ID, Timeline
from perdure_tools.journal.salvage import VALUE_WRITER
from perdure_tools.journal.survey import Survey

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# The start of 3000, where Windows' local time ends.
_LATEST_MS = 32_503_680_000_000
# Stands for an actor's writer id, or one that is lost. No era has the number 0.
_WITHOUT_AN_ERA = "$:0:"


class Times:
    def __init__(self, found: Survey) -> None:
        anchors: Any = _Anchors(found)
        self._timeline = Timeline(anchors, anchors)

    def of(self, event: Event) -> int | None:
        """Milliseconds since 1970, if known. Quickest when asked oldest first."""
        if not event.details:
            return None
        writer = event.writer_uuid
        if not VALUE_WRITER.fullmatch(writer):
            writer = _WITHOUT_AN_ERA
        try:
            time_ms = self._timeline.time_of(writer, event.details)
        except (TypeError, ValueError):  # An actor's details may hold anything.
            return None
        return time_ms if is_date(time_ms) else None


class _Anchors:
    """As much of an engine and a clock as a `Timeline` needs to read an image."""

    def __init__(self, found: Survey) -> None:
        self._found = found
        self._history = found.history(CLOCK_ID)
        self._events: Iterator[Event] = iter(())
        # The number that was last asked for, and the first event from that one on.
        self._asked: int | None = None
        self._ahead: Event | None = None

    def era_ms(self) -> None:
        """No era is under way in an image."""

    def read(self, name: str, first: int, last: int, limit: int) -> Future[list[Event]]:
        if self._history is None or first <= 1:  # An anchor follows a beginning.
            return ready([])
        if self._asked is None or first < self._asked:
            self._events = self._found.salvage.events(self._history, lambda line: None)
            self._ahead = next(self._events, None)
        self._asked = first
        while self._ahead and self._ahead.sequence_nr < first:
            self._ahead = next(self._events, None)
        ahead = self._ahead
        return ready([ahead] if ahead and ahead.sequence_nr <= last else [])

    def wait(self, future: Future[Any]) -> Any:
        return future.poll()


def is_date(time_ms: object) -> TypeGuard[int]:
    """False for what a clock reads that was never set."""
    return type(time_ms) is int and EARLIEST_MS <= time_ms < _LATEST_MS


def iso_time(time_ms: int | None, zone: tzinfo | None) -> str | None:
    """With its offset from UTC. Without `zone`, it is in this machine's."""
    if time_ms is None:
        return None
    moment = EPOCH + timedelta(milliseconds=time_ms)
    return moment.astimezone(zone).isoformat(timespec="milliseconds")
