"""An idle member on the emulated Pico, which reports its time awake and its heap.

The emulator has no radio. In its place a UART carries each frame as it is, after its
peer's number and its length, so that moving a frame is left to C as with a socket.
"""

import struct

import perdure
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
from perdure.device import current_settings
from perdure.persistence import PersistentActor, Retention
from perdure.remote import RemoteExtensionId, Transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

gc: "Any" = __import__("gc")
machine: "Any" = __import__("machine")
time: "Any" = __import__("time")
_WINDOW_MS = 20_000


class Meter(PersistentActor):
    retention = Retention(snapshot_every=200)

    def __init__(self, name: str) -> None:
        self.persistence_id = name

    def receive_command(self, litres: int) -> None:
        self.persist(litres, self.reply)

    def receive_recover(self, litres: int) -> None:
        pass

    def snapshot_state(self) -> None:
        pass

    def receive_snapshot(self, snapshot: object) -> None:
        pass


class Bridge(Transport):
    address = "0"
    frames = 0

    def open(self, system: "Any") -> None:
        self._uart = machine.UART(1, 115_200, rxbuf=4096, txbuf=2048)
        system.toolbox._wake_for(self._uart, 1)

    def send(self, address: str, frame: bytes) -> None:
        self.frames += 1
        self._uart.write(struct.pack(">BH", int(address), len(frame)) + frame)

    def receive(self) -> "tuple[bytes, str] | None":
        if not self._uart.any():
            return None
        self.frames += 1
        peer, size = struct.unpack(">BH", self._uart.read(3))
        return self._uart.read(size), str(peer)


def sleep_and_count(*arguments: "Any") -> None:
    global asleep_us
    began = time.ticks_us()
    sleep(*arguments)
    asleep_us += time.ticks_diff(time.ticks_us(), began)


bridge = Bridge()
system: "Any" = perdure.boot()
key: "Any" = current_settings().app["key"]
system.register_extension(RemoteExtensionId(bridge, key.encode()))
config = ClusterExtensionConfig(
    "farm", "pico", {"meter": Meter}, {"meter": lambda _: "pico"}
)
system.cluster = system.register_extension(ClusterExtensionId(config, SeedProvider([])))
system.cluster.start_member()
sleep, system.toolbox.sleep = system.toolbox.sleep, sleep_and_count
asleep_us = 0
print("booted")
while not (len(system.cluster.members()) == 8 and system.cluster.consensus()):
    system.run_for(500)
stored = system.cluster.request("meter", "main", 1)
system.run_for(3000)
assert stored.poll() == 1
asleep_us = bridge.frames = 0
began = time.ticks_us()
system.run_for(_WINDOW_MS)
total_us = time.ticks_diff(time.ticks_us(), began)
gc.collect()
print(
    "idle", len(system.cluster.members()), bridge.frames, total_us, asleep_us, end=" "
)
print(gc.mem_alloc(), "end")
