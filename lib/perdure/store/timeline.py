"""Gives entries their times, also those that were stored before the clock was set.

An *era* is a stretch through which the board could measure time without knowing the
date. An entry in one stores how far into it it came. The id `$clock` has an event for each
era's beginning, whose number is the era's. If the date became known, the next event is the
*anchor*: the time at which the era began.
"""

import struct

from perdure import codec
from perdure.errors import JournalError
from perdure.flash.damage import Damaged
from perdure.flash.latest import LatestWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from perdure.flash.engine import Engine
    from perdure.toolbox import Toolbox

    class Clock(Protocol):
        toolbox: Toolbox

        def follow(self, toolbox: Toolbox) -> None:
            """Go on with an actor system's toolbox."""

        def time_ms(self) -> int | None:
            """Since 1970, or None if the clock is not set."""

        def era_ms(self) -> int | None:
            """How far the era had come at the last `time_ms`. None if none is measured."""

        def begin_era(self) -> None: ...

        def end_era(self) -> None: ...


CLOCK_ID = "$clock"
_WRITER = "$clock:0:"
_BEGINNING = b"\xf6"  # None.


class Timeline:
    # The era that is waiting for its anchor, or 0.
    era = 0

    def __init__(self, engine: "Engine", clock: "Clock") -> None:
        self._engine = engine
        self.writer = LatestWriter(engine)
        self.clock = clock
        # The era that was looked up last, and its anchor.
        self._known: "tuple[int, int | None]" = 0, None
        if clock.era_ms() is not None:  # It was carried through a sleep or a reset.
            last = engine.wait(engine.highest(CLOCK_ID))
            if self._payload(last) == _BEGINNING:
                self.era = last

    def now_ms(self) -> "int | None":
        """The time, if it is known. It is then also given to the era, which ends."""
        time_ms = self.clock.time_ms()
        if self.era:
            era_ms = self.clock.era_ms()
            if era_ms is None:
                self.era = 0
            elif time_ms is not None:
                self._known = self.era, time_ms - era_ms
                try:
                    anchor = codec.encode(time_ms - era_ms)
                    self.writer.put_latest(CLOCK_ID, self.era + 1, anchor, _WRITER, b"")
                    self.era = 0
                    self.clock.end_era()
                except JournalError:
                    pass  # It is tried again at the next call.
        return time_ms

    def stamp(self) -> "tuple[int, bytes]":
        """The era, or 0, and the details of an event that is stored now."""
        time_ms = self.now_ms()
        if time_ms is not None:
            # The CBOR of ["", time_ms, None], in a fraction of the codec's time.
            return 0, struct.pack(">3sQB", b"\x83\x60\x1b", time_ms, 0xF6)
        if not self.era:
            number = self._engine.wait(self._engine.highest(CLOCK_ID)) + 1
            self.writer.put_latest(CLOCK_ID, number, _BEGINNING, _WRITER, b"")
            self.clock.begin_era()
            self.era = number
        era_ms = self.clock.era_ms() or 0
        if era_ms >> 30:
            return self.era, codec.encode(["", 0, era_ms])
        return self.era, struct.pack(">4sI", b"\x83\x60\x00\x1a", era_ms)

    def time_of(self, writer: str, details: bytes) -> "int | None":
        """The time of the event that has this writer id and these details."""
        _, time_ms, era_ms = codec.decode(details)
        if not time_ms:
            era = era_of(writer)
            if era != self._known[0]:
                self._known = era, codec.decode(self._payload(era + 1) or _BEGINNING)
            anchor = self._known[1]
            time_ms = anchor and anchor + era_ms
        found: "int | None" = time_ms
        return found

    def _payload(self, number: int) -> bytes:
        """Empty if that event is not there, or is damaged: a time is then unknown."""
        try:
            found = self._engine.wait(self._engine.read(CLOCK_ID, number, number, 1))
        except Damaged:
            return b""
        return found[0].payload if found else b""


def era_of(writer: str) -> int:
    """The era of an entry, by its writer id. 0 if it was stored with its time."""
    return int(writer.split(":")[1])
