"""The board's time: the laptop's, plus whatever has been skipped.

Time is skipped during a pulse, and wherever the program would wait while the laptop
has asked to advance. Nothing on the path of a pulse or of an ordinary wait allocates.
"""

import _thread
import time

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_time: "Any" = time
_gmtime, _localtime, _time_ns = time.gmtime, time.localtime, time.time_ns
if hasattr(time, "ticks_ms"):
    _ticks_ms, _ticks_us, real_sleep_ms = _time.ticks_ms, _time.ticks_us, _time.sleep_ms
    MASK: int = _time.ticks_add(0, -1)
else:
    _monotonic_ns, _sleep = time.monotonic_ns, time.sleep
    MASK = 0x3FFF_FFFF

    def _ticks_ms() -> int:
        return _monotonic_ns() // 1_000_000 & MASK

    def _ticks_us() -> int:
        return _monotonic_ns() // 1000 & MASK

    def real_sleep_ms(ms: int) -> None:
        _sleep(ms / 1000)


# A wait looks up this often, since a poll of sockets holds back interrupts.
_SLICE_MS = 10
_LONGEST_JUMP_MS = 3_600_000

# The world's time is the laptop's plus `lead_ms`. The board's clock adds `error_ms`.
lead_ms = error_ms = 0
has_rtc = at_prompt = False
# Waits are skipped until this time of the world's, if it is not 0.
until_ms = 0
# Held while a handler runs or time is skipped, so that neither interrupts the other.
lock = _thread.allocate_lock()
# Set by the firmware: its `Wiring`, and what else must know of a jump.
wiring: "Any" = None
on_jump: "Callable[[int], None] | None" = None

# Negated, since a sum of two ticks might not be a small int.
_minus_skipped_ms = _minus_skipped_us = 0
_expected_at = _expected_ms = 0
_main_thread = _thread.get_ident()
_timers: "list[Timer]" = []
_soonest: "Timer | None" = None
_has_ticker = _is_asleep = False
# The ticker waits for it while no timer runs, since a sleep keeps the processor busy.
_timer_started = _thread.allocate_lock()


def ticks_ms() -> int:
    ticks: int = (_ticks_ms() - _minus_skipped_ms) & MASK
    return ticks


def ticks_us() -> int:
    ticks: int = (_ticks_us() - _minus_skipped_us) & MASK
    return ticks


def world_ms() -> int:
    return _time_ns() // 1_000_000 + lead_ms


def time_ns() -> int:
    return _time_ns() + (lead_ms + error_ms) * 1_000_000


def gmtime(seconds: "float | None" = None) -> "Any":
    return _gmtime(time_ns() // 1_000_000_000 if seconds is None else seconds)


def localtime(seconds: "float | None" = None) -> "Any":
    convert = _gmtime if has_rtc else _localtime  # A board knows no zone.
    return convert(time_ns() // 1_000_000_000 if seconds is None else seconds)


def sleep_ms(ms: int) -> None:
    wait(max(ms, 0), _Nothing)


def time_functions() -> "dict[str, Any]":
    return {
        "ticks_ms": ticks_ms,
        "ticks_us": ticks_us,
        "time": lambda: time_ns() / 1e9,
        "time_ns": time_ns,
        "gmtime": gmtime,
        "localtime": localtime,
        "sleep": lambda seconds: sleep_ms(-int(-seconds * 1000 // 1)),
        "sleep_ms": sleep_ms,
    }


def report() -> None:
    """The laptop keeps the time through a reset."""
    wire.tell(wire.TIME, lead_ms, error_ms)


def expect_answer(within_ms: int) -> None:
    """Skip nothing for so long, since the network and threads run in real time."""
    global _expected_at, _expected_ms
    _expected_at, _expected_ms = _ticks_ms(), within_ms


class _Nothing:
    @staticmethod
    def is_ready(ms: int) -> bool:
        real_sleep_ms(ms)
        return False


def wait(ms: int, source: "Any") -> None:
    """Until `source.is_ready(real_ms)`, or for `ms` unless that is negative."""
    ticks = ticks_ms()
    while True:
        if _is_asleep and _thread.get_ident() != _main_thread:
            wire.hang()
        skips = until_ms and _may_skip()
        real_ms = 0 if skips else 1 if until_ms else _SLICE_MS
        if source.is_ready(ms if 0 <= ms < real_ms else real_ms):
            return
        if skips and ms:
            wiring.serve(ms)
        elif _is_asleep:
            wiring.serve()
        if ms >= 0:
            earlier, ticks = ticks, ticks_ms()
            ms -= (ticks - earlier) & MASK
            if ms <= 0:
                return


def _may_skip() -> bool:
    return (
        not lock.locked()
        and (_ticks_ms() - _expected_at) & MASK >= _expected_ms
        and _thread.get_ident() == _main_thread
    )


def skip(most_ms: int) -> None:
    """One step of an advance. A negative `most_ms` is no limit."""
    global until_ms, lead_ms
    left_ms = min(until_ms - world_ms(), _LONGEST_JUMP_MS)
    if left_ms > 0:
        lead_ms += _jump(left_ms if most_ms < 0 else min(left_ms, most_ms))
        ring()
    else:
        reached_ms, until_ms = until_ms, 0
        report()
        wire.tell(wire.ARRIVED, reached_ms)


def pass_time(ms: int) -> None:
    """Let `ms` go by at once, for a pulse. A date that is the laptop's stays so."""
    global lead_ms
    start = ticks_ms()
    while (left_ms := ms - ((ticks_ms() - start) & MASK)) > 0:
        jumped_ms = _jump(left_ms)
        if has_rtc:
            lead_ms += jumped_ms
        ring()


def _jump(ms: int) -> int:
    """No further than to the next timer. Returns how far."""
    global _minus_skipped_ms, _minus_skipped_us
    if _soonest:
        ms = max(0, min(ms, _soonest.left_ms()))
    _minus_skipped_ms = (_minus_skipped_ms - ms) & MASK
    _minus_skipped_us = (_minus_skipped_us - ms * 1000) & MASK
    if on_jump:
        on_jump(ms)
    return ms


def sleep_deeply(ms: int) -> None:
    """Stops the timers and every other thread. It may be called from a handler."""
    global lock, at_prompt, _main_thread, _is_asleep, _expected_ms
    for timer in _timers[:]:
        timer.deinit()
    lock, at_prompt, _expected_ms = _thread.allocate_lock(), False, 0
    _main_thread, _is_asleep = _thread.get_ident(), True
    try:
        wait(ms, _Nothing)
    finally:
        _is_asleep = False


class Timer:
    """`machine.Timer`, whose callbacks are always soft."""

    ONE_SHOT, PERIODIC = 0, 1

    def __init__(self, id: int = -1, **options: "Any") -> None:
        global _has_ticker
        self._id, self._mode, self._period_ms, self._started = id, 0, 0, 0
        self._callback: Any = None
        if not _has_ticker:  # Now, since `init` may be called where there is no heap.
            _has_ticker = True
            _thread.start_new_thread(_tick, ())
        if options:
            self.init(**options)

    def init(
        self,
        *,
        mode: int = 1,
        period: int = 1000,
        freq: "float | None" = None,
        callback: "Callable[[Timer], object] | None" = None,
        hard: bool = False,
    ) -> None:
        period = period if freq is None else int(1000 / freq)
        if not 0 <= period < 1 << 29:
            raise ValueError("a timer's period is from 0 ms to 6 days")
        for other in _timers:
            if other._id == self._id != -1:  # They are one hardware timer.
                other.deinit()
                break
        self._mode, self._callback = mode, callback
        self._started, self._period_ms = ticks_ms(), max(period, 1)
        if self not in _timers:
            _timers.append(self)
        _find_soonest()
        if _timer_started.locked():
            _timer_started.release()

    def deinit(self) -> None:
        if self in _timers:
            _timers.remove(self)
            _find_soonest()

    def left_ms(self) -> int:
        return self._period_ms - ((ticks_ms() - self._started) & MASK)


def _find_soonest() -> None:
    global _soonest
    soonest = None
    for timer in _timers:
        if soonest is None or timer.left_ms() < soonest.left_ms():
            soonest = timer
    _soonest = soonest


def ring() -> None:
    """Runs the callbacks that are due. The caller holds `lock`."""
    for _ in range(len(_timers)):
        timer = _soonest
        if not timer or (late_ms := -timer.left_ms()) < 0:
            return
        if timer._mode == Timer.ONE_SHOT:
            timer.deinit()
        else:  # It keeps its beat, and leaves out the beats that it has missed.
            timer._started = (ticks_ms() - late_ms % timer._period_ms) & MASK
            _find_soonest()
        if timer._callback:
            wiring.call(timer._callback, timer)


def _tick() -> None:
    while True:
        real_sleep_ms(1)
        timer = _soonest
        if not timer:
            _timer_started.acquire()
        elif timer.left_ms() <= 0:
            wiring.request()
