"""An ESP32's pins, timers and pulse counters, in a virtual toolbox's time.

They follow machine_pin.c, machine_timer.c and esp32_pcnt.c in ports/esp32.
"""

import sys

from perdure.device.pulse_input import inputs

_QUEUE_SIZE = 8


class _Pin:
    IN, PULL_UP, IRQ_RISING, IRQ_FALLING = 1, 2, 1, 2

    def __init__(self, number):
        self.number, self.level, self.handler, self.trigger = number, 1, None, 0

    def __repr__(self):
        return "Pin(%d)" % self.number

    def value(self):
        return self.level

    def irq(self, handler=None, trigger=3):
        self.handler, self.trigger = handler, trigger


class _Pins:
    IN, PULL_UP = _Pin.IN, _Pin.PULL_UP

    def __init__(self):
        self._made = {}

    def __call__(self, number, *modes):
        return self._made.setdefault(number, _Pin(number))


class _Timer:
    def __init__(self, chip, number):
        self._chip, self.number = chip, number

    def init(self, *, period, callback):
        self.period, self.callback = period, callback
        self.due_ms = self._chip.now_ms + period
        self._chip.timer = self

    def deinit(self):
        self._chip.timer = None


class _Pcnt:
    INCREMENT = 1
    units: "dict[int, _Pcnt]" = {}

    def __init__(self, number):
        if not 0 <= number < 4:
            raise ValueError("invalid id")
        self.number = number

    def init(self, *, pin, falling, filter, max):
        assert falling == self.INCREMENT and filter <= 1023 and 0 < max <= 32767
        self.pin, self.limit, self.count = pin, max, 0

    def start(self):
        self.units[self.number] = self

    def value(self):
        return self.count

    def deinit(self):
        del self.units[self.number]


class _Esp32:
    PCNT = _Pcnt


class SimulatedChip:
    """`with SimulatedChip(toolbox) as chip:` is the `machine` module meanwhile."""

    def __init__(self, toolbox, has_pcnt=False):
        self._toolbox, self._has_pcnt = toolbox, has_pcnt
        self.Pin, self.Timer = _Pins(), self._new_timer
        self.units = _Pcnt.units = {}
        self.timer = None
        self.now_ms = 0
        # Called each ms, as the main program.
        self.main = lambda: None
        self._stall_end_ms = 0
        self._holds_interrupts = False
        self._held, self._queue = [], []

    def __enter__(self):
        sys.modules["machine"] = self
        if self._has_pcnt:
            sys.modules["esp32"] = _Esp32
        return self

    def __exit__(self, *exception):
        for each in inputs.values():
            each.close()
        assert self.timer is None, "a store that counts pulses was left open"
        for name in "machine", "esp32":
            sys.modules.pop(name, None)

    def _new_timer(self, number):
        if not 0 <= number < 2:
            raise ValueError("invalid Timer number")
        return _Timer(self, number)

    def stall(self, ms, holds_interrupts=True):
        """No handler runs for the next `ms`, as in an erase or a long call into C."""
        self._stall_end_ms, self._holds_interrupts = self.now_ms + ms, holds_interrupts

    def set(self, number, level):
        pin = self.Pin(number)
        if level != pin.level:
            pin.level = level
            for unit in self.units.values():
                if unit.pin is pin and not level:
                    unit.count = (unit.count + 1) % unit.limit
            if pin.handler and pin.trigger & (2 - level):
                self._interrupt(pin.handler, pin)

    def hold(self, number, level, ms, bounces=0):
        for _ in range(bounces):
            self.set(number, level)
            self.set(number, 1 - level)
            self.run(1)
        self.set(number, level)
        self.run(ms - bounces)

    def pulse(self, number, count=1, ms=30, bounces=0):
        for _ in range(count):
            self.hold(number, 0, ms, bounces)
            self.hold(number, 1, ms, bounces)

    def run(self, ms):
        for _ in range(ms):
            self.now_ms += 1
            self._toolbox.advance(1)
            timer = self.timer
            if timer and self.now_ms >= timer.due_ms:
                timer.due_ms += timer.period
                self._interrupt(timer.callback, timer)
            if self.now_ms >= self._stall_end_ms:
                self._serve()
                self.main()

    def tick(self):
        """The timer's callback, on top of whatever calls this."""
        self.timer.callback(self.timer)

    def _interrupt(self, handler, source):
        is_stalled = self.now_ms < self._stall_end_ms
        if is_stalled and self._holds_interrupts:
            if not any(source is each for _, each in self._held):
                self._held.append((handler, source))
        elif len(self._queue) < _QUEUE_SIZE:
            self._queue.append((handler, source))
            if not is_stalled:
                self._serve()

    def _serve(self):
        waiting, self._held, self._queue = self._held + self._queue, [], []
        for handler, source in waiting:
            handler(source)
