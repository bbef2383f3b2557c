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


def start_ticks(callback: "Callable[[], object]", period_ms: int) -> None:
    """Call `callback` at least this often."""
    _use(_callbacks + ((callback, period_ms),))


def stop_ticks(callback: "Callable[[], object]") -> None:
    """`callback` is the very object that `start_ticks` was given."""
    _use(tuple(each for each in _callbacks if each[0] is not callback))


def _use(callbacks: "Any") -> None:
    global _timer, _callbacks
    if callbacks:
        _timer = _timer or _new_timer()
        _timer.init(period=min(each[1] for each in callbacks), callback=_tick)
    elif _timer:
        _timer.deinit()
        _timer = None
    _callbacks = callbacks


def _new_timer() -> "Any":
    from machine import Timer  # type: ignore[import-not-found,unused-ignore]

    for number in _TIMER_IDS:
        try:
            return Timer(number)
        except ValueError:
            pass
    raise OSError("counting pulses needs a machine.Timer, and this board has none")


def _tick(_timer: object) -> None:
    for callback, _ in _callbacks:
        callback()
