"""Runs on any release, for remoting.py: asks between two systems on loopback.

Each line of input is a count of asks and their size, and is answered when they are done.
"""

import gc
import os
import sys

from perdure import PENDING, Actor, ActorSystem
from perdure.remote import RemoteError, RemoteExtensionId, UdpTransport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_gc: "Any" = gc


class Echo(Actor):
    def receive(self, message: "Any") -> None:
        self.reply(message)


def listen(system: ActorSystem) -> "Any":
    for _ in range(100):
        port = 20_000 + int.from_bytes(os.urandom(2), "big") % 10_000
        try:
            transport = UdpTransport("127.0.0.1", port)
            return system.register_extension(RemoteExtensionId(transport, bytes(32)))
        except RemoteError:
            pass
    raise OSError("no free port")


def main() -> None:
    near, far = ActorSystem(), ActorSystem()
    there = listen(far)
    there.expose("echo", far.spawn(Echo))
    echo = listen(near).ref(there.address, "echo")
    if sys.implementation.name == "micropython":  # As boot() does.
        gc.collect()
        _gc.threshold(_gc.mem_free() // 4)
    while line := sys.stdin.readline():
        asks, size = map(int, line.split())
        message = bytes(size)
        for _ in range(asks):
            future = echo.ask(message)
            while future.poll() is PENDING:
                near.run_slice()
                far.run_slice()
        print("done")


main()
