"""One id's entries within a period, as `export` and `plot` choose and read them."""

import argparse
from collections.abc import Iterator

from perdure.store import LogEntry
from perdure.store.timeline import CLOCK_ID
from perdure_tools.errors import CommandError
from perdure_tools.journal.ids import find_id, only_id
from perdure_tools.journal.image import Image
from perdure_tools.journal.payloads import Undecodable, decode
from perdure_tools.journal.periods import Period, read_period, time_zone
from perdure_tools.journal.places import add_source, exists, read_journal
from perdure_tools.journal.report import count
from perdure_tools.journal.salvage import History
from perdure_tools.journal.survey import Survey
from perdure_tools.journal.times import Times
from perdure_tools.management.reach import add_reach
from perdure_tools.terminal import complain

_MOST_LINES = 20


def add_excerpt(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument(
        "--id", help="a value's name or a persistence id (default: the only one)"
    )
    parser.add_argument(
        "--since",
        metavar="WHEN",
        help='such as 2027-01-31, "2027-01-31 18:00", 2027-01, yesterday or 7d',
    )
    parser.add_argument(
        "--until", metavar="WHEN", help="likewise; a day or a month is included whole"
    )
    parser.add_argument(
        "--zone",
        type=time_zone,
        help="for dates and times, such as UTC or Europe/Berlin (default: this machine's)",
    )
    add_reach(parser)


def read_excerpt(args: argparse.Namespace, image: Image | None = None) -> "Excerpt":
    """From `image`, or else from the journal that the arguments name."""
    period = read_period(args.since, args.until, args.zone)
    if args.id is None and not exists(args.source):
        raise CommandError(
            f"there is no port, folder or file named {args.source}. "
            "If that is an id, put --id before it."
        )
    image = image or read_journal(args)
    found = image.survey(outline=True)
    try:
        if args.id is None:
            return Excerpt(found, only_id(found, image.origin), period)
        return Excerpt(found, find_id(found, args.id, image.origin), period)
    except CommandError as error:
        if found.damage:
            raise CommandError(f"{error} (it is damaged: {found.damage[0]})")
        raise


class _Lines:
    """Counts all lines, and keeps the first few."""

    def __init__(self) -> None:
        self.count = 0
        self._kept: list[str] = []

    def add(self, line: str) -> None:
        self.count += 1
        if self.count <= _MOST_LINES:
            self._kept.append(line)

    def __iter__(self) -> Iterator[str]:
        yield from self._kept
        if self.count > _MOST_LINES:
            yield f"and {self.count - _MOST_LINES:,} more of the kind"


class Excerpt:
    """Each iteration reads the image anew, oldest first, and holds a block or two."""

    def __init__(self, found: Survey, history: History, period: Period) -> None:
        self.history = history
        self._found = found
        self._period = period
        self._begin()

    def _begin(self) -> None:
        # These describe the latest iteration.
        self.length = 0
        self._undated = 0
        self._gaps, self._damage = _Lines(), _Lines()

    @property
    def is_damaged(self) -> bool:
        return bool(self._damage.count)

    def __iter__(self) -> Iterator[LogEntry]:
        found, history = self._found, self.history
        name, times = history.persistence_id, Times(found)
        self._begin()
        damage = self._damage
        for line in found.damage + history.damage:
            damage.add(line)
        expected, explained = history.deleted_to + 1, damage.count
        for event in found.salvage.events(history, damage.add):
            number, time_ms = event.sequence_nr, times.of(event)
            if number > expected and damage.count == explained:
                self._note_gap(expected, number - 1)
            self._undated += time_ms is None
            if self._period.holds(time_ms):
                value = decode(event.payload)
                if isinstance(value, Undecodable):
                    damage.add(f"event {number} of {name!r} cannot be decoded")
                self.length += 1
                yield LogEntry(number, time_ms, value)
            expected, explained = number + 1, damage.count
        if expected <= history.highest and damage.count == explained:
            self._note_gap(expected, history.highest)
        clock = found.history(CLOCK_ID)
        if self._undated and history.kind and clock and clock is not history:
            # Its losses may be why.
            for _ in found.salvage.events(clock, damage.add):
                pass

    def report(self) -> None:
        """After an iteration: says what it lacked, and raises if that was by damage."""
        history = self.history
        if history.deleted_to:
            complain(f"the history up to number {history.deleted_to} has been deleted")
        for line in self._gaps:
            complain(line)
        undated = count(self._undated, "undated entry", "undated entries")
        if self._undated and not self._period.holds(None):
            complain(f"left out {undated}, which no range of dates can hold")
        elif self._undated and history.kind:
            complain(f"{history.persistence_id!r} has {undated}")
        for line in self._damage:
            complain(line)
        if self.is_damaged:
            raise CommandError(
                "the journal is damaged, so this is only what could be read. "
                "`perdure repair` makes a sound journal of that."
            )

    def _note_gap(self, first: int, last: int) -> None:
        which = f"number {first}" if first == last else f"numbers {first} to {last}"
        self._gaps.add(f"gap at {which}: never stored, or lost in a repair or restore")
