"""The board's pins, ADC, watchdog and reset line, and the thread that drives them."""

import _thread
import gc
import struct
import sys
from binascii import crc32

from . import clock, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .flash import Flash

_QUEUED_ORDERS = 64
# An order that has found no room for so long is lost, as interrupts are on a board.
_PATIENCE_MS = 10_000
_BOUNCE_MS = 1


def halt(event: bytes) -> "NoReturn":
    try:
        clock.report()
    except MemoryError:
        pass  # The reset matters more than the time that pulses have added.
    wire.report(event)
    wire.hang()


class Pin:
    """As much of `machine.Pin` as a level and an interrupt need."""

    IN, OUT, OPEN_DRAIN = 0, 1, 2
    PULL_UP, PULL_DOWN = 1, 2
    IRQ_FALLING, IRQ_RISING = 4, 8

    # By id, because every Pin(15) is the same pin.
    _levels: "dict[int | str, int]" = {}
    # The levels at which the laptop holds pins, which no pull resistor overcomes.
    _held: "dict[int | str, int]" = {}
    _interrupts: "dict[int | str, tuple[Callable[[Pin], object], int, Pin]]" = {}

    def __init__(self, id: "int | str", *args: "Any", **kwargs: "Any") -> None:
        if id != "LED" and not (isinstance(id, int) and 0 <= id < wire.PIN_COUNT):
            raise ValueError("invalid pin")
        self._id = id
        self.init(*args, **kwargs)

    def __repr__(self) -> str:
        return "Pin(%r)" % self._id

    def init(self, mode: int = -1, pull: "Any" = None, *, value: "Any" = None) -> None:
        if value is not None:
            self.value(value)
        elif pull in (Pin.PULL_UP, Pin.PULL_DOWN) and self._id not in Pin._held:
            self.value(pull == Pin.PULL_UP)

    def value(self, level: "Any" = None) -> "int | None":
        if level is None:
            return Pin._levels.get(self._id, 0)
        Pin._levels[self._id] = 1 if level else 0
        return None

    __call__ = value

    def on(self) -> None:
        self.value(1)

    def off(self) -> None:
        self.value(0)

    def toggle(self) -> None:
        self.value(not self.value())

    def irq(
        self,
        handler: "Callable[[Pin], object] | None" = None,
        trigger: int = IRQ_FALLING | IRQ_RISING,
        hard: bool = False,
    ) -> None:
        if handler is None:
            Pin._interrupts.pop(self._id, None)
        else:
            Pin._interrupts[self._id] = (handler, trigger, self)


class ADC:
    """It reads what the laptop has set for its pin, and 0 before that."""

    CORE_TEMP = 4
    ATTN_0DB, ATTN_2_5DB, ATTN_6DB, ATTN_11DB = range(4)

    _readings: "dict[int | str, int]" = {}

    def __init__(self, pin: "Pin | int", **_: object) -> None:
        if isinstance(pin, int):
            pin = Pin(pin + 26 if 0 <= pin < 4 else pin)  # an RP2's channels
        self._id = pin._id

    def atten(self, attenuation: int) -> None:
        """The range stays 0 to 3.3 V."""

    def read_u16(self) -> int:
        return ADC._readings.get(self._id, 0)

    def read(self) -> int:
        return self.read_u16() >> 4

    def read_uv(self) -> int:
        return self.read_u16() * 3_300_000 // 0xFFFF


class WDT:
    """As on an ESP32: it cannot be stopped, can be retimed and outlives a soft reset."""

    def __init__(self, id: int = 0, timeout: int = 5000) -> None:
        if id or timeout <= 0:
            raise ValueError("WDT timeout too short")
        self._timeout_ms = timeout
        self.feed()

    def feed(self) -> None:
        _set_watchdog(self._timeout_ms)


def _set_watchdog(timeout_ms: int) -> None:
    wire.tell(wire.FED, timeout_ms)


def _deep_sleep(ms: "int | None" = None) -> None:
    Pin._interrupts.clear()
    Pin._levels = Pin._held.copy()  # Outputs are no longer driven.
    _set_watchdog(0)
    while ms is None:
        try:
            clock.sleep_deeply(-1)
        except KeyboardInterrupt:
            pass
    clock.sleep_deeply(max(ms, 0))
    halt(wire.WAKE_FROM_DEEP_SLEEP)


def _self_test(_: object) -> None:
    gc.collect()
    wire.report(wire.HEALTHY)


class Wiring:
    """Takes the laptop's orders on a thread, and ends the process if the laptop goes.

    The unix port has no lock around its interpreter, so that thread allocates nothing
    and runs no user code: it queues, and schedules the rest on the main thread.
    """

    def __init__(
        self, orders: "Any", flash: "Flash", port: "Any", radio: "Any"
    ) -> None:
        self._orders = orders
        self._flash = flash
        self._port = port
        self._radio = radio
        self._order = bytearray(wire.ORDER_SIZE)
        self._queue = bytearray(_QUEUED_ORDERS * wire.ORDER_SIZE)
        self._put = self._taken = self._waited_ms = 0
        self._scheduled = False
        self._serve_later = self._serve_scheduled  # binding a method allocates

    def start(self) -> None:
        """The first orders give the state of the wires. ARM_CUT is the last of them."""
        clock.wiring = self
        while self._read_order() != wire.ARM_CUT:
            self._obey(self._order, 0)
        self._take_order()
        _thread.start_new_thread(self._take_orders, ())

    def _take_orders(self) -> None:
        while True:
            self._read_order()
            self._take_order()

    def _read_order(self) -> int:
        if not self._orders.readinto(self._order):
            self._port.die()
        return self._order[0]

    def _take_order(self) -> None:
        order = self._order
        if order[0] == wire.ARM_CUT:
            self._flash.operations_until_cut = order[2] | order[3] << 8
        elif order[0] == wire.INTERRUPT:
            self._port.interrupt()
        elif order[0] == wire.SELF_TEST:
            self._port.schedule(_self_test)
        else:
            self._enqueue(order)

    def _enqueue(self, order: bytearray) -> None:
        put = (self._put + wire.ORDER_SIZE) % len(self._queue)
        while put == self._taken:
            if self._waited_ms == _PATIENCE_MS:
                return
            self._waited_ms += 1
            self.request()
            clock.real_sleep_ms(1)
        for index in range(wire.ORDER_SIZE):
            self._queue[self._put + index] = order[index]
        self._put, self._waited_ms = put, 0
        self.request()

    def request(self) -> None:
        """Has `serve` called soon. Any thread may ask."""
        if not self._scheduled:
            self._scheduled = True
            self._port.schedule(self._serve_later)

    def _serve_scheduled(self, _: object) -> None:
        self._scheduled = False
        self.serve()

    def serve(self, idle_ms: int = 0) -> None:
        """Rings timers and obeys orders. The program would now wait for `idle_ms`."""
        lock = clock.lock
        while lock.acquire(False):
            try:
                clock.ring()
                if idle_ms and clock.until_ms and self._taken == self._put:
                    clock.skip(idle_ms)
                while self._taken != self._put:
                    self.call(Wiring._obey_next, self)
                while clock.at_prompt and clock.until_ms:
                    clock.skip(-1)
            finally:
                lock.release()
            if self._taken == self._put:
                return
            idle_ms = 0

    def call(self, handler: "Callable[[Any], object]", argument: object) -> None:
        try:
            handler(argument)
        except Exception as error:
            wire.write(self._port.format_error(error).encode())

    def _obey_next(self) -> None:
        at = self._taken
        try:
            self._obey(self._queue, at)
        finally:
            self._taken = (at + wire.ORDER_SIZE) % len(self._queue)

    def _obey(self, orders: bytearray, at: int) -> None:
        code, count = orders[at], orders[at + 2] | orders[at + 3] << 8
        pin = "LED" if orders[at + 1] == wire.LED else orders[at + 1]
        if code == wire.PULSE:
            self._pulse(
                pin, count, orders[at + 4] | orders[at + 5] << 8, orders[at + 6]
            )
        elif code == wire.HOLD:
            Pin._held[pin] = count
            if count != Pin._levels.get(pin, 0):
                self._flip(pin)
        elif code == wire.ANALOG:
            ADC._readings[pin] = count
        elif code == wire.ASK:
            clock.report()
            wire.tell(wire.LEVEL, count, Pin._levels.get(pin, 0))
        elif code == wire.WIFI:
            self._radio.set_in_range(bool(count))
        else:
            value = struct.unpack_from(wire.ORDER_FORMAT, orders, at)[3]
            if code == wire.LEAD:
                clock.lead_ms = value
            elif code == wire.ERROR:
                clock.error_ms = value
            else:
                clock.until_ms = value

    def _pulse(self, pin: "int | str", count: int, width_ms: int, bounces: int) -> None:
        clock.pass_time(width_ms)
        for _ in range(2 * count):
            self._flip(pin)
            for _ in range(2 * bounces):
                clock.pass_time(_BOUNCE_MS)
                self._flip(pin)
            clock.pass_time(width_ms)
        if clock.has_rtc:
            clock.report()

    def _flip(self, pin_id: "int | str") -> None:
        level = Pin._levels[pin_id] = 1 - Pin._levels.get(pin_id, 0)
        if pin_id in Pin._interrupts:
            handler, trigger, pin = Pin._interrupts[pin_id]
            if trigger & (Pin.IRQ_RISING if level else Pin.IRQ_FALLING):
                self.call(handler, pin)


def module(name: str, base: object = None, **members: object) -> None:
    """Makes `import name` give `members`, and for the rest what `base` has."""
    made = type(name, (), {})()
    for key in dir(base) if base else ():
        if not key.startswith("__"):
            setattr(made, key, getattr(base, key))
    for key, value in members.items():
        setattr(made, key, value)
    made.__name__ = name
    sys.modules[name] = made


def chip_id_of(flash_path: str) -> bytes:
    # Like an ESP32's MAC address, but of the local kind, which no real chip has.
    return b"vb" + crc32(flash_path.encode()).to_bytes(4, "big")


def install_machine(base: object, flash_path: str) -> None:
    chip_id = chip_id_of(flash_path)
    module(
        "machine",
        base,
        Pin=Pin,
        ADC=ADC,
        Timer=clock.Timer,
        WDT=WDT,
        PWRON_RESET=wire.BY_POWER,
        HARD_RESET=wire.BY_RESET,
        WDT_RESET=wire.BY_WATCHDOG,
        DEEPSLEEP_RESET=wire.BY_WAKING,
        SOFT_RESET=wire.BY_SOFT_RESET,
        reset_cause=lambda: wire.reset_cause,
        deepsleep=_deep_sleep,
        lightsleep=clock.sleep_ms,
        reset=lambda: halt(wire.HARD_RESET),
        soft_reset=lambda: halt(wire.SOFT_RESET),
        unique_id=lambda: chip_id,
    )
