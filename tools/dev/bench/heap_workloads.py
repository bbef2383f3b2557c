"""What the library holds of a heap. MicroPython runs each function in a new process."""

import gc
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_gc: "Any" = gc
_BLOCK = 4096


class FlashInAFile:
    """A block device whose bytes are not on the heap."""

    def __init__(self, path: str, blocks: int) -> None:
        self._blocks, self._file = blocks, open(path, "w+b")
        os.remove(path)
        for block in range(blocks):
            self.ioctl(6, block)

    def readblocks(self, block: int, buffer: bytearray, offset: int = 0) -> None:
        self._file.seek(block * _BLOCK + offset)
        self._file.readinto(buffer)

    def writeblocks(self, block: int, data: bytes, offset: int = 0) -> None:
        size = len(data)
        before = bytearray(size)
        self.readblocks(block, before, offset)
        self._file.seek(block * _BLOCK + offset)
        self._file.write(bytes(before[at] & data[at] for at in range(size)))

    def ioctl(self, operation: int, block: int) -> int:
        if operation == 6:
            self._file.seek(block * _BLOCK)
            self._file.write(b"\xff" * _BLOCK)
        return {4: self._blocks, 5: _BLOCK}.get(operation, 0)


def _used() -> int:
    gc.collect()
    count: int = _gc.mem_alloc()
    return count


def _actors(system: "Any", _: object) -> None:
    from perdure import Actor

    class Counter(Actor):
        def receive(self, message: "list[int]") -> None:
            message.append(1)

    heard: list[int] = []
    system.spawn(Counter).tell(heard)
    system.run_until_idle()
    assert heard == [1]


def _persistence(system: "Any", flash: object) -> "Any":
    from perdure.flash import FlashStore
    from perdure.persistence import PersistenceExtensionId, PersistentActor

    class Meter(PersistentActor):
        persistence_id = "meter"

        def __init__(self, identity: str = "") -> None:
            pass

        def receive_command(self, command: int) -> None:
            self.persist(command, heard.append)
            if self.sender:
                self.defer(command, self.reply)

        def receive_recover(self, event: int) -> None:
            pass

    heard: list[int] = []
    store = FlashStore(flash)
    system.register_extension(PersistenceExtensionId(store.journal, store.snapshots))
    meter = system.spawn(Meter)
    meter.tell(1)
    system.run_until_idle()
    assert heard == [1]
    system.stop(meter)
    system.run_until_idle()
    return Meter


def _member(system: "Any", flash: object, port: int) -> None:
    meter = _persistence(system, flash)
    from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
    from perdure.remote import RemoteExtensionId, UdpTransport

    transport = UdpTransport("127.0.0.1", port)
    system.register_extension(RemoteExtensionId(transport, os.urandom(16)))
    config = ClusterExtensionConfig(
        "farm", "north", {"meter": meter}, {"meter": lambda _: "north"}
    )
    seeds = SeedProvider(["127.0.0.1:%d" % port])
    cluster = system.register_extension(ClusterExtensionId(config, seeds))
    cluster.start_member()
    reply = cluster.request("meter", "main", 2)
    while reply.poll() != 2:
        system.run_for(1)


def held(layers: str, port: int) -> "list[int]":
    """The bytes that a system holds once it has done one job, and those of its code.

    The code is what is left when that system is gone.
    """
    flash = FlashInAFile("flash-%d.tmp" % port, 16)
    before = _used()
    from perdure import ActorSystem

    system: Any = ActorSystem()
    if layers == "member":
        _member(system, flash, port)
    else:
        (_actors if layers == "actors" else _persistence)(system, flash)
    running = _used() - before
    del system
    return [running, _used() - before]


def idle_actor(count: int) -> float:
    from perdure import Actor, ActorSystem

    system = ActorSystem()
    system.spawn(Actor)
    system.run_until_idle()
    before = _used()
    for _ in range(count):
        system.spawn(Actor)
        system.run_until_idle()
    return (_used() - before) / count
