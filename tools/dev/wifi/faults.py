"""What can go wrong with a board's network, each for the length of a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from dev.servers.process import Server
from dev.wifi.board import Board
from dev.wifi.lab import Lab

# Each gets the board and the server that its app talks to.
Fault = Callable[[Lab, Board, Server], AbstractContextManager[None]]


@contextmanager
def no_fault(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    yield


@contextmanager
def loss(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    """A fifth of the frames are lost, each way."""
    lab.loss = 0.2
    yield
    lab.loss = 0


@contextmanager
def silence(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    lab.is_silent = True
    yield
    lab.is_silent = False


@contextmanager
def dead_link(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    board.radio.in_range = False
    yield
    board.radio.in_range = True


@contextmanager
def hung_radio(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    """Only the board can end this one, by joining again."""
    board.radio.is_hung = True
    yield


@contextmanager
def silent_dns(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    """The server restarts too, so that the board needs its address."""
    lab.dns_is_silent = True
    server.restart()
    yield
    lab.dns_is_silent = False


@contextmanager
def server_restart(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    server.stop()
    yield
    server.start()


@contextmanager
def frozen_server(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    server.pause()
    yield
    server.resume()


@contextmanager
def router_restart(lab: Lab, board: Board, server: Server) -> Iterator[None]:
    """The access point is back at once, and DHCP, DNS and the time server later."""
    lab.dnsmasq.stop()
    lab.chrony.stop()
    with dead_link(lab, board, server):
        lab.run(3)
    yield
    lab.dnsmasq.start()
    lab.chrony.start()


OF_THE_LINK: list[Fault] = [loss, dead_link, hung_radio, router_restart, silence]
ALL: list[Fault] = [*OF_THE_LINK, silent_dns, frozen_server, server_restart]
