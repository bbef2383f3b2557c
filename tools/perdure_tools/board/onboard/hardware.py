"""The board's pins, watchdog and reset line, and the thread that drives them."""

import _thread
import array
import gc
import sys
import time
from binascii import crc32

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, NoReturn

    from .flash import Flash

_COUNT_MASK = 0xFFFFFFF  # counters stay small ints, which do not allocate


def halt(event: bytes) -> "NoReturn":
    wire.report(event)
    wire.hang()


class Pin:
    """As much of `machine.Pin` as a level and an interrupt need."""

    IN, OUT, OPEN_DRAIN = 0, 1, 2
    PULL_UP, PULL_DOWN = 1, 2
    IRQ_FALLING, IRQ_RISING = 4, 8

    # By id, because every Pin(15) is the same pin.
    _levels: "dict[int | str, int]" = {}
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
        elif pull in (Pin.PULL_UP, Pin.PULL_DOWN):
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
    wire.report(wire.FEEDING + str(timeout_ms).encode() + wire.marker + wire.FED)


def _deep_sleep(ms: "int | None" = None) -> None:
    Pin._interrupts.clear()
    _set_watchdog(0)
    if ms is None:
        wire.hang()
    time.sleep(ms / 1000)
    halt(wire.WAKE_FROM_DEEP_SLEEP)


def _flip(pin_id: int) -> None:
    level = Pin._levels[pin_id] = 1 - Pin._levels.get(pin_id, 0)
    if pin_id in Pin._interrupts:
        handler, trigger, pin = Pin._interrupts[pin_id]
        if trigger & (Pin.IRQ_RISING if level else Pin.IRQ_FALLING):
            handler(pin)


def _self_test(_: object) -> None:
    gc.collect()
    wire.report(wire.HEALTHY)


class Wiring:
    """Takes the laptop's orders on a thread, and ends the process if the laptop goes.

    The unix port has no lock around its interpreter, so that thread allocates nothing
    and runs no user code: it counts, and schedules the rest on the main thread.
    """

    def __init__(self, orders: "Any", flash: "Flash", port: "Any") -> None:
        self._orders = orders
        self._flash = flash
        self._port = port
        self._order = bytearray(wire.ORDER_SIZE)
        self._edges_sent = array.array("l", [0] * wire.PIN_COUNT)
        self._edges_seen = array.array("l", [0] * wire.PIN_COUNT)
        self._scheduled = False
        self._deliver_edges = self._deliver  # binding a method allocates

    def start(self) -> None:
        self._take_order()  # the first says whether a cut is due during start-up
        _thread.start_new_thread(self._take_orders, ())

    def _take_orders(self) -> None:
        while True:
            self._take_order()

    def _take_order(self) -> None:
        order = self._order
        if not self._orders.readinto(order):
            self._port.die()
        count = order[2] | order[3] << 8
        if order[0] == wire.ARM_CUT:
            self._flash.operations_until_cut = count
        elif order[0] == wire.INTERRUPT:
            self._port.interrupt()
        elif order[0] == wire.SELF_TEST:
            self._port.schedule(_self_test)
        else:
            edges = self._edges_sent[order[1]] + 2 * count
            self._edges_sent[order[1]] = edges & _COUNT_MASK
            if not self._scheduled:
                self._scheduled = True
                self._port.schedule(self._deliver_edges)

    def _deliver(self, _: object) -> None:
        self._scheduled = False
        seen = self._edges_seen
        for pin_id in range(wire.PIN_COUNT):
            while seen[pin_id] != self._edges_sent[pin_id]:
                seen[pin_id] = (seen[pin_id] + 1) & _COUNT_MASK
                try:
                    _flip(pin_id)
                except Exception as error:
                    wire.write(self._port.format_error(error).encode())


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


def install_machine(base: object, flash_path: str) -> None:
    # Like an ESP32's MAC address, but of the local kind, which no real chip has.
    chip_id = b"vb" + crc32(flash_path.encode()).to_bytes(4, "big")
    module(
        "machine",
        base,
        Pin=Pin,
        WDT=WDT,
        PWRON_RESET=wire.BY_POWER,
        HARD_RESET=wire.BY_RESET,
        WDT_RESET=wire.BY_WATCHDOG,
        DEEPSLEEP_RESET=wire.BY_WAKING,
        SOFT_RESET=wire.BY_SOFT_RESET,
        reset_cause=lambda: wire.reset_cause,
        deepsleep=_deep_sleep,
        reset=lambda: halt(wire.HARD_RESET),
        soft_reset=lambda: halt(wire.SOFT_RESET),
        unique_id=lambda: chip_id,
    )
