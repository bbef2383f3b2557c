"""Sockets that have no socket of the laptop's beneath them, and so reach nothing."""

import errno
import itertools
import select
import socket
from typing import Any

from perdure._io.link import Link
from perdure.future import ready
from perdure_tools.check.child.clock import Clock

_ANY_HOST = "192.0.2.1"  # Reserved for examples. Every name has this address.


class NoNetwork(OSError):
    def __init__(self) -> None:
        super().__init__(errno.EHOSTUNREACH, "a check has no network")


def install(clock: Clock) -> None:
    numbers = itertools.count(10_000)

    class Socket:
        """It can listen, and hears nothing. It cannot connect, and datagrams are lost."""

        proto = 0

        def __init__(
            self, family: int = socket.AF_INET, type: int = socket.SOCK_STREAM, *_: Any
        ) -> None:
            self.family, self.type = family, type
            self._number = next(numbers)
            self._timeout: float | None = None

        def fileno(self) -> int:
            return self._number

        def settimeout(self, seconds: float | None) -> None:
            self._timeout = seconds

        def gettimeout(self) -> float | None:
            return self._timeout

        def setblocking(self, blocks: bool) -> None:
            self._timeout = None if blocks else 0

        def getsockname(self) -> tuple[str, int]:
            return _ANY_HOST, 1

        def sendto(self, data: bytes, address: object) -> int:
            return len(data)

        def __enter__(self) -> "Socket":
            return self

        def _ignore(self, *_: object) -> None:
            pass

        def _refuse(self, *_: object) -> None:
            clock.poll()
            raise NoNetwork

        def _receive(self, *_: object) -> None:
            while self._timeout is None:
                clock.wait(None)
            if self._timeout:
                clock.wait(self._timeout * 1000)
                raise NoNetwork
            clock.poll()
            raise BlockingIOError(errno.EAGAIN, "nothing has arrived")

        bind = listen = setsockopt = shutdown = close = __exit__ = _ignore
        connect = connect_ex = send = sendall = write = _refuse
        accept = recv = recv_into = recvfrom = read = readinto = readline = _receive

    class Poll:
        def poll(self, timeout_ms: int | None = None, flags: int = 0) -> list[Any]:
            if timeout_ms == 0:
                clock.poll()
            else:
                clock.wait(timeout_ms if timeout_ms and timeout_ms > 0 else None)
            return []

        def register(self, *_: object) -> None:
            pass

        ipoll = poll
        modify = unregister = register

    def wait_for_any(
        readers: Any, writers: Any, others: Any, seconds: float | None = None
    ) -> tuple[list[Any], ...]:
        Poll().poll(None if seconds is None else round(seconds * 1000))
        return [], [], []

    def getaddrinfo(host: str, port: int, *_: Any, **__: Any) -> list[Any]:
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (_ANY_HOST, port))]

    vars(socket).update(
        socket=Socket,
        socketpair=lambda: (Socket(), Socket()),
        getaddrinfo=getaddrinfo,
    )
    vars(select).update(poll=Poll, select=wait_for_any)
    vars(select).update(POLLIN=1, POLLOUT=4, POLLERR=8, POLLHUP=16)  # Windows has none.
    # The library's resolver would start a thread.
    Link.look_up = lambda self, host: ready([_ANY_HOST])  # type: ignore[method-assign]
