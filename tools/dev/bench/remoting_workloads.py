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
TRIPS = 3000
PAIRS = 7
# A slot in the table of names. It grows by doubling, so each name is charged its share.
_SLOT_BYTES = 7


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


class Bare:
    """A blocking socket that signs and checks what it passes, as remoting does."""

    def __init__(self) -> None:
        from perdure.remote import frames

        self._sign, self._check = frames.hmac, frames.is_genuine
        self._pads = frames.frame_key(KEY, "")
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.port = on_a_free_port(lambda port: self._socket.bind(native(port)))[0]

    def serve(self) -> None:
        sock, pads, sign, check = self._socket, self._pads, self._sign, self._check
        for _ in range(TRIPS):
            frame, address = sock.recvfrom(1201)
            assert check(pads, frame)
            content = frame[:-16]
            sock.sendto(content + sign(pads, content)[:16], address)

    def ask(self, address: "Any") -> None:
        sock, pads, sign, check = self._socket, self._pads, self._sign, self._check
        content = bytes(63)  # As long as an ask's frame.
        for _ in range(TRIPS):
            sock.sendto(content + sign(pads, content)[:16], address)
            assert check(pads, sock.recvfrom(1201)[0])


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
    print(port, bare.port)
    system.run_forever()


def ask(port: int, bare_port: int) -> None:
    class Asking(Actor):
        """Asks again as soon as the reply has come."""

        def pre_start(self) -> None:
            self._left = TRIPS
            self._started = _time.ticks_us()
            self.receive(TRIPS + 1)

        def receive(self, message: "Any") -> None:
            assert message == self._left + 1
            if self._left:
                self.system.pipe(echo.ask(self._left), self.ref)
                self._left -= 1
            else:
                times.append(_time.ticks_diff(_time.ticks_us(), self._started))
                self.stop()

    system, bare = ActorSystem(), Bare()
    remote = with_remoting(system)[1]
    echo, switch = [remote.ref("127.0.0.1:%d" % port, x) for x in ("echo", "switch")]
    pairs = []
    for _ in range(PAIRS):
        times: list[int] = []
        system.spawn(Asking)
        while not times:
            system.run_for(50)
        future = switch.ask("ready?")
        while future.poll() is PENDING:
            system.run_for(20)
        started = _time.ticks_us()
        bare.ask(native(bare_port))
        bare_us = _time.ticks_diff(_time.ticks_us(), started)
        pairs.append((bare_us / times[0], times[0], bare_us))
    pairs.sort()
    ratio, ask_us, bare_us = pairs[PAIRS // 2]
    print(
        "Round trips a second: %d asks, %d bare echoes; ratio %.2f (%.2f to %.2f)"
        % (
            TRIPS * 1e6 / ask_us,
            TRIPS * 1e6 / bare_us,
            ratio,
            pairs[0][0],
            pairs[-1][0],
        )
    )


def used() -> int:
    gc.collect()
    allocated: int = _gc.mem_alloc()
    return allocated


def heap() -> None:
    for (
        name
    ) in "codec _sleep actor.ask actor.extension actor.system actor.watch".split():
        __import__("perdure." + name)
    for title, names in (
        ("remoting over UDP", "contracts udp frames link node extension"),
        ("refs", "refs"),
        ("watching them", "watch"),
        ("host names", "names"),
        ("UART", "uart"),
    ):
        before = used()
        for name in names.split():
            __import__("perdure.remote." + name)
        print("Code for %s: %d bytes" % (title, used() - before))

    systems = ActorSystem(), ActorSystem()
    near, far = [with_remoting(system)[1] for system in systems]
    far._serve("echo", lambda *got: far._send(got[2], "sink", got[0]))
    replies: list[object] = []
    near._serve("sink", lambda *got: replies.append(got[0]))
    near._send(far.address, "echo", 1)
    while not replies or far._links[near.address].queue:
        for system in systems:
            system.run_for(1)
    before = used()
    far.transport._last = "", None
    far._links.clear()
    print("A peer: %d bytes" % (before - used()))


if sys.argv[1] == "ask":
    ask(int(sys.argv[2]), int(sys.argv[3]))
else:
    {"heap": heap, "serve": serve}[sys.argv[1]]()
