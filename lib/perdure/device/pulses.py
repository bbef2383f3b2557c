"""`count_pulses()`, which adds a pin's pulses to a store's counter; see docs/pulses.md.

The input keeps a running total, and this remembers how much of it is stored. So a write
that fails, or has to wait, loses nothing.
"""

import sys

from perdure import codec
from perdure.device.callbacks import is_plain_function
from perdure.device.pulse_input import COUNT_MASK, DEBOUNCE_MS
from perdure.device.ticker import start_ticks, stop_ticks
from perdure.store.counter import Counter
from perdure.toolbox import MICROPYTHON, TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.store.store import Store

if MICROPYTHON:
    import micropython

    _micropython: "Any" = micropython

_TICK_MS = 100
_MAX_BATCH_MS = 86_400_000
_RETRY_MS = 1000
# How long an actor system has to make a write, before the timer's callback makes it.
_DISPATCHER_MS = 500
# With more of the stack in use, a write that must collect garbage might not fit. An RP2
# has 8 KiB, and an ESP32 16.
_MOST_STACK_BYTES = {"rp2": 3000, "esp32": 7000}.get(sys.platform)
# After so many such ticks the write is tried anyway, since most need far less.
_MAX_DEEP_TICKS = 100

# Those that are open, or have pulses left to store.
_pulse_counters: "list[PulseCounter]" = []


def count_pulses(
    pin: "Any",
    counter: Counter,
    *,
    debounce_ms: int = DEBOUNCE_MS,
    batch_ms: int = 1000,
    on_change: "Callable[[int], object] | None" = None,
) -> "PulseCounter":
    """Add each pulse on `pin` to `counter`, with at most one write in `batch_ms`.

    `on_change(total)` is called after each write.
    """
    if not isinstance(counter, Counter):
        raise TypeError("pulses go to a store.counter(name), not %r" % (counter,))
    if type(batch_ms) is not int or not 0 <= batch_ms <= _MAX_BATCH_MS:
        raise ValueError(
            "batch_ms is an int from 0 to %d, not %r" % (_MAX_BATCH_MS, batch_ms)
        )
    if on_change is not None and not is_plain_function(on_change):
        raise TypeError("on_change must be a plain function, not %r" % (on_change,))
    counter.store.check_caller()
    return PulseCounter(pin, counter, debounce_ms, batch_ms, on_change)


class PulseCounter:
    """What `count_pulses` returns. It goes on counting if the app drops it."""

    def __init__(
        self,
        pin: "Any",
        counter: Counter,
        debounce_ms: int,
        batch_ms: int,
        on_change: "Callable[[int], object] | None",
    ) -> None:
        from perdure.device.pulse_pins import open_input

        self._counter, self._batch_ms, self._on_change = counter, batch_ms, on_change
        self._store = store = counter.store
        # The input's total, as far as it is stored.
        self._stored = 0
        # A write that raised, and may be on the flash all the same: its entry's number,
        # the counter's total and the input's.
        self._attempt: "tuple[int, int, int] | None" = None
        self._has_news = False  # For `on_change`.
        self._rest_start = self._rest_ms = self._deep_ticks = 0
        self._is_writing = self._is_signalled = self._is_failing = False
        self._on_tick = self._tick  # Bound once, for `stop_ticks`.
        self._input = open_input(
            pin, debounce_ms, store.toolbox, lambda: not store.is_closed
        )
        self.in_hardware = self._input.in_hardware
        try:
            start_ticks(self._on_tick, _TICK_MS)
        except BaseException:
            self._input.close()
            raise
        _pulse_counters.append(self)
        store.before_close = _close_all

    def pending(self) -> int:
        """The pulses that are counted, and not yet stored."""
        return (self._input.total() - self._stored) & COUNT_MASK

    def flush(self) -> None:
        """Store the pending pulses now. If that raises, they stay pending."""
        self._write()
        self._announce()

    def close(self) -> None:
        """Free the pin, and flush. If that raises, the write is tried again later."""
        self._input.close()
        self.flush()
        self._forget()

    def _tick(self) -> bool:
        """True if idle. This may have interrupted anything but another soft callback."""
        store = self._store
        if store.is_closed or not (self.pending() or self._has_news):
            if store.is_closed or not self._input.is_open:
                self._input.close()
                self._forget()
            return True
        if (store.toolbox.ticks_ms() - self._rest_start) & TICKS_MASK < self._rest_ms:
            return False
        if self._is_writing or store.is_busy or store.engine.queue.busy:
            return False
        system = store.system
        # Not by `_on_signal`, since each call takes stack that the write may need.
        try:
            if system and not self._is_signalled:
                # Between two handlers, `on_change` can use whatever an actor can.
                self._rest(_DISPATCHER_MS)
                # First, since on CPython the system runs beside this thread.
                self._is_signalled = True
                try:
                    system.call_soon(PulseCounter._on_signal, self)
                except BaseException:
                    self._is_signalled = False
                    raise
            elif self._has_stack():
                self._write()
                if not (system and system.is_running):
                    self._announce()
        except Exception as error:
            self._retry_later(error)
        return False

    def _on_signal(self) -> None:
        self._is_signalled = False
        if self._is_writing:
            return  # On CPython the tick is a thread. Its next one signals again.
        try:
            self.flush()
        except Exception as error:
            self._retry_later(error)

    def _has_stack(self) -> bool:
        """A callback runs on top of what it interrupted, and a board's stack is small."""
        if _MOST_STACK_BYTES and _micropython.stack_use() > _MOST_STACK_BYTES:
            self._deep_ticks += 1
            if self._deep_ticks < _MAX_DEEP_TICKS:
                return False
        self._deep_ticks = 0
        return True

    def _retry_later(self, error: Exception) -> None:
        self._rest(_RETRY_MS)
        if not self._is_failing:
            self._is_failing = True
            self._log("could not store the pulses of %r yet", error)

    def _write(self) -> None:
        if not self.pending():
            return
        self._store.check_caller()
        # In one step, since a callback may run at any jump.
        was_writing, self._is_writing = self._is_writing, True
        if was_writing:
            return  # This is a callback, and the write that it interrupted goes on.
        try:
            counter, engine = self._counter, self._store.engine
            if self._attempt:
                number, total, counted = self._attempt
                found = engine.wait(engine.read(counter.name, number, number, 1))
                if found and found[0].payload == codec.encode(total):
                    self._stored, self._has_news = counted, True
                self._attempt = None
            counted = self._input.total()
            pulses = (counted - self._stored) & COUNT_MASK
            if pulses:
                number = engine.wait(engine.highest(counter.name)) + 1
                self._rest(self._batch_ms)
                self._attempt = number, counter.value + pulses, counted
                counter.add(pulses)
                self._stored, self._attempt = counted, None
                self._has_news = True
            self._is_failing = False
        finally:
            self._is_writing = False

    def _announce(self) -> None:
        has_news, self._has_news = self._has_news, False
        if has_news and self._on_change:
            try:
                if hasattr(self._on_change(self._counter.value), "send"):
                    raise TypeError("on_change must be a plain function, not async")
            except Exception as error:
                self._log("on_change of %r failed", error)

    def _rest(self, ms: int) -> None:
        self._rest_start, self._rest_ms = self._store.toolbox.ticks_ms(), ms

    def _forget(self) -> None:
        if self in _pulse_counters:
            _pulse_counters.remove(self)
            stop_ticks(self._on_tick)

    def _log(self, text: str, error: Exception) -> None:
        try:
            self._store.toolbox.log(text % self._counter.name, error)
        except (MemoryError, RuntimeError):
            pass  # The heap or the stack is still full.


def _close_all(store: "Store") -> None:
    for each in _pulse_counters[:]:
        if each._store is store:
            try:
                each.close()
            except Exception as error:
                each._log("could not store the last pulses of %r", error)
