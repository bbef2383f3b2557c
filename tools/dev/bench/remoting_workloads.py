"""Runs on MicroPython, for remoting.py: `heap`, `serve`, or `ask PORT BARE_PORT`."""

import gc
import os
import socket
import sys
import time

from perdure import PENDING, Actor, ActorSystem

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_gc: "Any" = gc
_time: "Any" = time
KEY = bytes(range(32))
TRIPS = 200
ROUNDS = 61


def on_a_free_port(bind: "Callable[[int], Any]") -> "tuple[int, Any]":
    from perdure.remote import RemoteError

    for _ in range(100):
        port = 20_000 + int.from_bytes(os.urandom(2), "big") % 10_000
        try:
            return port, bind(port)
        except (OSError, RemoteError):
            pass
    raise OSError("no free port")


def with_remoting(system: ActorSystem) -> "tuple[int, Any]":
    from perdure.remote import RemoteExtensionId, UdpTransport

    return on_a_free_port(
        lambda port: system.register_extension(
            RemoteExtensionId(UdpTransport("127.0.0.1", port), KEY)
        )
    )


def join(system: ActorSystem, name: str, seed_port: int, kinds: "Any") -> "Any":
    from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider

    config = ClusterExtensionConfig("farm", name, kinds)
    seeds = SeedProvider(["127.0.0.1:%d" % seed_port])
    cluster = system.register_extension(ClusterExtensionId(config, seeds))
    cluster.start_member()
    return cluster


class Bare:
    """A blocking socket that seals and unseals what it passes, as remoting does."""

    def __init__(self) -> None:
        from perdure.crypto import Keyring

        self._keyring = Keyring([KEY], "frames", "", 1200)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.settimeout(10)  # In case the other side has failed.
        self.port = on_a_free_port(lambda port: self._socket.bind(native(port)))[0]

    def serve(self) -> None:
        sock, seal, unseal = self._socket, self._keyring.seal, self._keyring.unseal
        for _ in range(TRIPS):
            frame, address = sock.recvfrom(1201)
            sock.sendto(seal(frame[:32], bytes(unseal(frame) or b"")), address)

    def ask(self, address: "Any") -> None:
        sock, seal, unseal = self._socket, self._keyring.seal, self._keyring.unseal
        header, body = bytes(32), bytes(44)  # Between a request's and its reply's.
        for _ in range(TRIPS):
            sock.sendto(seal(header, body), address)
            assert unseal(sock.recvfrom(1201)[0])


def native(port: int) -> "Any":
    return socket.getaddrinfo("127.0.0.1", port)[0][-1]


def serve() -> None:
    class Echo(Actor):
        def receive(self, message: "Any") -> None:
            self.reply(message)

    class Switch(Actor):
        def receive(self, message: "Any") -> None:
            if message == "ready?":
                self.reply("ready")
                self.start_timer("bare", "bare", 5)
            else:
                bare.serve()

    system, bare = ActorSystem(), Bare()
    port, remote = with_remoting(system)
    remote.expose("echo", system.spawn(Echo))
    remote.expose("switch", system.spawn(Switch))
    join(system, "far", port, {"echo": lambda _: Echo()})
    print(port, bare.port)
    system.run_forever()


class Asking:
    """Asks again as soon as the reply has come."""

    took_us = 0

    def __init__(self, send: "Callable[[int], Any]") -> None:
        self._send = send
        self._left = TRIPS
        self._started = _time.ticks_us()
        self._ask()

    def _ask(self) -> None:
        self._future = self._send(self._left)
        self._future.listen(self._answered)

    def _answered(self) -> None:
        assert self._future.poll() == self._left
        self._left -= 1
        if self._left:
            self._ask()
        else:
            self.took_us = _time.ticks_diff(_time.ticks_us(), self._started)


def ask(port: int, bare_port: int) -> None:
    def wait(future: "Any") -> None:
        while future.poll() is PENDING:
            system.run_for(10)

    def run(send: "Callable[[int], Any]") -> int:
        asking = Asking(send)
        while not asking.took_us:
            system.run_for(10)
        return asking.took_us

    def run_bare() -> int:
        wait(switch.ask("ready?"))
        bare_address = native(bare_port)
        started = _time.ticks_us()
        bare.ask(bare_address)
        took_us: int = _time.ticks_diff(_time.ticks_us(), started)
        return took_us

    def request(number: int) -> "Any":
        return cluster.request("echo", "north", number)

    system, bare = ActorSystem(), Bare()
    remote = with_remoting(system)[1]
    cluster = join(system, "near", port, {})
    echo, switch = [remote.ref("127.0.0.1:%d" % port, x) for x in ("echo", "switch")]
    wait(request(0))
    rounds = [(run(echo.ask), run(request), run_bare()) for _ in range(ROUNDS)]
    for title, at in ("median", ROUNDS // 2), ("fastest", 0):
        asks, requests, echoes = [TRIPS * 1e6 / sorted(us)[at] for us in zip(*rounds)]
        print(
            "Round trips a second, %s run: %d bare echoes, %d asks (ratio %.2f), "
            "%d cluster requests (ratio %.2f)"
            % (title, echoes, asks, asks / echoes, requests, requests / echoes)
        )


def used() -> int:
    gc.collect()
    allocated: int = _gc.mem_alloc()
    return allocated


def heap() -> None:
    systems = ActorSystem(), ActorSystem()
    near, far = [with_remoting(system)[1] for system in systems]
    far.serve("echo", lambda message, address: far.send(address, "sink", message))
    replies: list[object] = []
    near.serve("sink", lambda message, _: replies.append(message))
    near.send(far.address, "echo", 1)
    while not replies or far.queued_bytes():
        for system in systems:
            system.run_for(1)
    before = used()
    far.transport._last_address, far.transport._last_native = "", None
    far.links.clear()
    print("A peer: %d bytes" % (before - used()))


if sys.argv[1] == "ask":
    ask(int(sys.argv[2]), int(sys.argv[3]))
else:
    {"heap": heap, "serve": serve}[sys.argv[1]]()
