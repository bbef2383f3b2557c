"""One periodic `machine.Timer` for all who need one, since an ESP32 has only 1 to 4.

Its callbacks are soft: they may allocate, and no other soft callback interrupts them.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

# A virtual timer, which an ESP32 has only from MicroPython 1.29. Otherwise the last in
# hardware, since apps count from 0.
_TIMER_IDS = (-1, 3, 2, 1, 0)

_timer: "Any" = None
# Each callback and its period. It is replaced whole, so a tick never sees half a change.
_callbacks: "tuple[tuple[Callable[[], object], int], ...]" = ()
_may_pause = _is_paused = False


def start_ticks(callback: "Callable[[], object]", period_ms: int) -> None:
    """Call `callback` at least this often. It returns True if it is idle."""
    _use(_callbacks + ((callback, period_ms),))


def stop_ticks(callback: "Callable[[], object]") -> None:
    """`callback` is the very object that `start_ticks` was given."""
    _use(tuple(each for each in _callbacks if each[0] is not callback))


def tick_until_idle() -> None:
    """From now on, pause whenever all are idle, until this is called again.

    That is for the virtual board, on which a test may skip days.
    """
    global _may_pause
    _may_pause = True
    if _is_paused:
        _use(_callbacks)


def _use(callbacks: "Any") -> None:
    global _timer, _callbacks, _is_paused
    if callbacks:
        _timer = _timer or _new_timer()
        _timer.init(period=min(each[1] for each in callbacks), callback=_tick)
    elif _timer:
        _timer.deinit()
        _timer = None
    _callbacks, _is_paused = callbacks, False


def _new_timer() -> "Any":
    from machine import Timer  # type: ignore[import-not-found,unused-ignore]

    for number in _TIMER_IDS:
        try:
            return Timer(number)
        except ValueError:
            pass
    raise OSError("counting pulses needs a machine.Timer, and this board has none")


def _tick(timer: "Any") -> None:
    global _is_paused
    called, pauses = _callbacks, _may_pause
    for callback, _ in called:
        if not callback():
            pauses = False
    if pauses and called is _callbacks:
        timer.deinit()
        _is_paused = True
