"""A month in the life of a meter, for MicroPython. It prints its heap as it goes."""

import gc
import time

from perdure import Actor, ActorSystem, PoisonPill, Terminated, Toolbox
from perdure.flash import FlashStore
from perdure.persistence import PersistenceExtensionId, PersistentActor, Retention

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# CPython's stubs lack MicroPython's additions.
_micropython: "Any" = __import__("micropython")
_time: "Any" = time
_gc: "Any" = gc

_SAMPLES = 100
_RUN_MS = 30 * 24 * 3600 * 1000
_PULSES = 16
_BLOCKS, _BLOCK_BYTES, _BLANK_PAGE = 12, 4096, b"\xff" * 256
# What a reading takes: a timer's message, the pulses, a command and its reply.
_MESSAGES_PER_READING = _PULSES + 3
_COUNTED = "messages events snapshots recoveries restarts timers failures wraps erases"

counts = {name: 0 for name in _COUNTED.split()}


class FastForwardToolbox(Toolbox):
    """Its ticks wrap as MicroPython's do. A sleep advances them and takes no time."""

    def __init__(self) -> None:
        self.ticks = 0
        super().__init__(lambda: self.ticks)

    def sleep(self, ms: "int | None", has_work: object) -> None:
        before, self.ticks = self.ticks, _time.ticks_add(self.ticks, ms)
        counts["wraps"] += self.ticks < before

    def log(self, text: str, error: "BaseException | None" = None) -> None:
        if not isinstance(error, ArithmeticError):
            super().log(text, error)
            counts["failures"] += 1


class FileFlash:
    """NOR flash in a file. Like a real one, and unlike the test kit's, it needs no
    large buffer to erase a block."""

    def __init__(self, path: str) -> None:
        self.file = open(path, "w+b", 0)
        for _ in range(_BLOCKS * _BLOCK_BYTES // len(_BLANK_PAGE)):
            self.file.write(_BLANK_PAGE)

    def readblocks(self, block: int, buffer: "Any", offset: int = 0) -> None:
        self.file.seek(block * _BLOCK_BYTES + offset)
        self.file.readinto(buffer)

    def writeblocks(self, block: int, data: "Any", offset: int) -> None:
        stored = bytearray(len(data))
        self.readblocks(block, stored, offset)
        bits = int.from_bytes(stored, "big") & int.from_bytes(data, "big")
        self.file.seek(block * _BLOCK_BYTES + offset)
        self.file.write(bits.to_bytes(len(data), "big"))

    def ioctl(self, operation: int, block: int) -> int:
        if operation == 6:
            counts["erases"] += 1
            self.file.seek(block * _BLOCK_BYTES)
            for _ in range(_BLOCK_BYTES // len(_BLANK_PAGE)):
                self.file.write(_BLANK_PAGE)
        return {4: _BLOCKS, 5: _BLOCK_BYTES}.get(operation, 0)


class Meter(PersistentActor):
    persistence_id = "meter"
    retention = Retention(snapshot_every=50)
    litres = 0

    def receive_command(self, litres: "int | None") -> None:
        counts["messages"] += 1
        if litres is None:
            raise ArithmeticError("on purpose")
        self.persist({"litres": litres, "note": "." * (self.litres % 23)}, self.stored)

    def stored(self, event: "dict[str, int]") -> None:
        counts["events"] += 1
        self.receive_recover(event)
        self.reply(self.litres)

    def receive_recover(self, event: "dict[str, int]") -> None:
        self.litres += event["litres"]

    def snapshot_state(self) -> int:
        counts["snapshots"] += 1
        return self.litres

    def receive_snapshot(self, snapshot: "Any") -> None:
        counts["recoveries"] += 1
        self.litres = snapshot.data


class PulseSink(Actor):
    def receive(self, pulse: "bytes | None") -> None:
        counts["messages"] += 1
        if pulse is None:
            raise ArithmeticError("on purpose")

    def post_restart(self, error: BaseException) -> None:
        counts["restarts"] += 1


class Sensor(Actor):
    readings = litres = 0

    def __init__(self, interval_ms: int) -> None:
        self.interval_ms = interval_ms

    def pre_start(self) -> None:
        self.meter = self.spawn(Meter, "meter")
        self.sink = self.watch(self.spawn(PulseSink))
        self.start_timer("read", "read", self.interval_ms, repeat=True)

    def receive(self, message: object) -> None:
        counts["messages"] += 1
        if message == "read":
            self.read()
        elif isinstance(message, Terminated):
            self.sink = self.watch(self.spawn(PulseSink))
        else:
            self.cancel_timer(self.readings)
            assert message == self.litres, "the meter has lost count"

    def read(self) -> None:
        counts["timers"] += 1
        self.readings += 1
        for size in range(_PULSES):
            self.sink.tell(bytes(size))
        if self.readings % 17 == 0:
            self.sink.tell(None)
        if self.readings % 29 == 0:
            self.meter.tell(None)
        if self.readings % 11 == 0:
            self.sink.tell(PoisonPill)
        self.litres += self.readings % 7
        self.start_timer(self.readings, "no reply", self.interval_ms // 2)
        self.meter.tell(self.readings % 7, self.ref)


def live(messages: int, flash_path: str, leak_every: int) -> "dict[str, int]":
    """After the first third, it leaks 300 bytes every `leak_every` readings, if not 0."""
    readings = messages // _MESSAGES_PER_READING // _SAMPLES + 1
    interval_ms = _RUN_MS // (readings * _SAMPLES)
    leaked: "Any" = None
    system = ActorSystem(FastForwardToolbox())
    store = FlashStore(FileFlash(flash_path))
    system.register_extension(PersistenceExtensionId(store.journal, store.snapshots))
    system.spawn(lambda: Sensor(interval_ms), "sensor")
    system.run_until_idle()
    # As `boot()` does with so little free.
    gc.collect()
    _gc.threshold(_gc.mem_free() // 4)
    for sample in range(_SAMPLES):
        for _ in range(readings):
            system.run_for(interval_ms)
            assert not counts["failures"]
            if leak_every and sample > 33 and counts["timers"] % leak_every == 0:
                leaked = leaked, bytes(300)
        gc.collect()
        _micropython.mem_info()
    return counts
