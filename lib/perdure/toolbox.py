"""Everything that actors get from the outside: time, randomness, sleep and the console."""

import os
import sys
import time

from perdure._io import MICROPYTHON as MICROPYTHON
from perdure._io.sleep import Sleeper, SocketSleeper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Awaitable, Callable

    from perdure._io.sleep import Streams

# Ticks wrap here on every interpreter, as they do on a board: each 12.4 days.
TICKS_MASK = 0x3FFF_FFFF
# Well within that period, so that `now_ms` cannot miss a wrap.
LONGEST_SLEEP_MS = 3_600_000

# The two interpreters' modules differ, and each set of type stubs knows only one.
_time: "Any" = time
_sys: "Any" = sys


class Toolbox:
    """The real clock, randomness and console. Tests use `testkit.VirtualToolbox`."""

    # Counts milliseconds, and is meaningful only under TICKS_MASK. Reading it does
    # not allocate, which is why the dispatcher prefers it to `now_ms`.
    ticks_ms: "Callable[[], int]"
    # How far `wall_time_ms` is behind the time to which the clock was set.
    clock_lag_ms = 0
    # While the date is unknown, the store counts from this `now_ms`; see device/eras.py.
    era_start_ms: "int | None" = None
    # Called before and after the library sets the clock.
    on_clock_set: "Callable[[], object] | None" = None
    # The `DutyCycle` whose wake this is. It is set on the class, as a machine has one.
    duty_cycle: "Any" = None
    _streams: "Streams" = ()

    def __init__(self, ticks_ms: "Callable[[], int] | None" = None) -> None:
        if MICROPYTHON:
            self.ticks_ms = ticks_ms or _time.ticks_ms
        else:
            # The tools' virtual board adds `ticks_ms` to CPython's `time`.
            ticks_ms = ticks_ms or getattr(time, "ticks_ms", None)
            self.ticks_ms = ticks_ms or (lambda: _time.monotonic_ns() // 1_000_000)
        self._last_ticks = self.ticks_ms()
        self._now_ms = 0
        self._epoch_ms = 946_684_800_000 if time.gmtime(0)[0] == 2000 else 0
        self._sleeper: Any = None

    def now_ms(self) -> int:
        """Milliseconds since this toolbox was made. Never goes back and never wraps."""
        ticks = self.ticks_ms()
        self._now_ms += (ticks - self._last_ticks) & TICKS_MASK
        self._last_ticks = ticks
        return self._now_ms

    def wall_time_ms(self) -> int:
        """Milliseconds since 1970, as far as the clock knows. It may never be set."""
        # Integers only, since a board's 32-bit float would be a minute off.
        since_epoch: int = _time.time_ns() // 1_000_000
        return since_epoch + self._epoch_ms

    def random_bytes(self, count: int) -> bytes:
        return bytes(os.urandom(count))

    def redact(self, text: str) -> str:
        """`text` without the secrets of the settings. Only `boot()`'s toolbox has any."""
        return text

    def log(self, text: str, error: "BaseException | None" = None) -> None:
        """Print one line, and the error's traceback if there is one."""
        print("perdure:", text, file=_sys.stderr)
        if error is not None:
            if MICROPYTHON:
                _sys.print_exception(error, _sys.stderr)
            else:
                _sys.__excepthook__(type(error), error, error.__traceback__)

    def sleep(self, ms: "int | None", has_work: "Callable[[], object]") -> None:
        """Block for `ms` (None: no timer is set), or until `wake` is called."""
        if getattr(self._sleeper, "streams", None) is not self._streams:
            kind = Sleeper if MICROPYTHON else SocketSleeper
            self._sleeper = kind(streams=self._streams)
        self._sleeper.sleep(_capped(ms), has_work)

    def sleep_async(
        self, ms: "int | None", has_work: "Callable[[], object]"
    ) -> "Awaitable[None]":
        """The same as `sleep`, while other asyncio tasks run."""
        from perdure._io.asyncio_bridge import AsyncSleeper

        self._sleeper = sleeper = AsyncSleeper(streams=self._streams)
        return sleeper.sleep(_capped(ms), has_work)

    def _wake_for(self, stream: object, events: int) -> None:
        """End any sleep when `stream` is ready for `events`: READ, WRITE, or 0 for
        none."""
        others = tuple((s, wanted) for s, wanted in self._streams if s is not stream)
        self._streams = others + ((stream, events),) if events else others
        self.wake()

    def wake(self) -> None:
        if self._sleeper is not None:
            self._sleeper.wake()


def _capped(ms: "int | None") -> int:
    return LONGEST_SLEEP_MS if ms is None else min(ms, LONGEST_SLEEP_MS)
