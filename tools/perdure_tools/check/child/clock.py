"""Simulated time, which passes only when the app waits."""

import threading
import time
from collections.abc import Callable
from typing import Any

from perdure.toolbox import LONGEST_SLEEP_MS, TICKS_MASK, Toolbox

# An app that polls this often without a wait is taken to be in a busy wait.
_POLLS_BEFORE_TIME_PASSES = 2000


class Clock:
    """`on_wait` is called after each wait, and may end the process."""

    def __init__(self, time_ms: int, on_wait: Callable[[], object]) -> None:
        self.elapsed_ms = 0
        self._start_ms = time_ms
        self._on_wait = on_wait
        self._polls = 0
        self._main_thread = threading.get_ident()

    def wait(self, ms: float | None) -> None:
        if threading.get_ident() != self._main_thread:
            threading.Event().wait()  # A second thread would make runs differ.
        self._polls = 0
        self._pass(LONGEST_SLEEP_MS if ms is None else max(1, round(ms)))

    def poll(self) -> None:
        """The app has looked at the clock or the hardware."""
        if threading.get_ident() == self._main_thread:
            self._polls += 1
            if self._polls > _POLLS_BEFORE_TIME_PASSES:
                self._pass(1)

    def note_progress(self) -> None:
        self._polls = 0

    def ticks_ms(self) -> int:
        return self._now_ms() & TICKS_MASK

    def install(self) -> None:
        """Also gives `time` the functions that it has on MicroPython."""
        half = TICKS_MASK // 2 + 1
        gmtime, mktime = time.gmtime, vars(time)["mktime"]

        def date(seconds: float | None = None) -> tuple[int, ...]:
            return tuple(gmtime(time.time() if seconds is None else seconds))[:8]

        def sleep(toolbox: Toolbox, ms: int | None, has_work: Any) -> None:
            if not has_work():
                self.wait(ms)

        vars(time).update(
            sleep=lambda seconds: self.wait(seconds * 1000),
            sleep_ms=self.wait,
            sleep_us=lambda us: self.wait(us / 1000) if us >= 1000 else self.poll(),
            time=lambda: self._now_ms() // 1000,
            time_ns=lambda: self._now_ms() * 1_000_000,
            gmtime=date,
            localtime=date,
            mktime=lambda fields: int(mktime((*fields[:8], 0))),
            ticks_ms=self.ticks_ms,
            ticks_us=lambda: self._now_ms() * 1000 & TICKS_MASK,
            ticks_cpu=lambda: self._now_ms() * 1000 & TICKS_MASK,
            ticks_add=lambda ticks, delta: (ticks + delta) & TICKS_MASK,
            ticks_diff=lambda end, start: ((end - start + half) & TICKS_MASK) - half,
        )
        Toolbox.sleep = sleep  # type: ignore[method-assign,assignment]

    def _now_ms(self) -> int:
        self.poll()
        return self._start_ms + self.elapsed_ms

    def _pass(self, ms: int) -> None:
        self.elapsed_ms += ms
        self._on_wait()
