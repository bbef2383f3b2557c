"""Runs the boards and their network by one clock, however busy this machine is.

The servers live by the wall clock, so the lab's clock stands still while any of them
computes. It skips the time in which everyone is idle, unless Linux has yet to send a
lost segment again: then it runs no faster than the wall clock.
"""

import contextlib
import os
import random
import struct
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from dev.servers import Certificates
from dev.servers.process import PATIENCE_S, Server
from dev.wifi import namespace, services
from dev.wifi.board import Board
from dev.wifi.frames import FIN, RST, TCP, UDP, Frame, Handshakes

_S = TypeVar("_S", bound=Server)

# Frames cross the network between two steps.
_STEP_S = 0.01
_STEPS_PER_CHECK = 5
_LONGEST_RETRANSMISSION_S = 10
_DNS_PORT, _NTP_PORT = 53, 123


class Lab:
    """A context manager. It moves this thread into a network namespace for good.

    The faults are attributes: `loss` is the share of frames that are lost, each way;
    `is_silent` loses all, and `dns_is_silent` all for the DNS server; `drop` says which
    other frames to lose. `frames` holds the latest, lost or not.
    """

    def __init__(self, folder: Path, seed: object = 0) -> None:
        self.folder = folder
        self.seconds = 0.0
        self.loss = 0.0
        self.is_silent = self.dns_is_silent = False
        self.drop: Callable[[Frame], object] = lambda frame: False
        self.frames: deque[Frame] = deque(maxlen=10_000)
        self.boards: list[Board] = []
        self._seed = seed
        self._random = random.Random(str(seed))
        self._servers: list[Server] = []
        self._handshakes = Handshakes()
        # For each connection with a lost segment, where it ends and when it was lost.
        self._owed: dict[tuple[bytes, int], tuple[int, float]] = {}

    def __enter__(self) -> Self:
        services.unpacked()
        with contextlib.ExitStack() as exits:
            self._exits = exits
            self._tap = namespace.open_tap()
            self._exits.callback(os.close, self._tap)
            self.certificates = Certificates(self.folder / "tls", services.CERTIFIED)
            self._began_at = time.time()
            self.dnsmasq = self.start(services.Dnsmasq(self.folder / "dnsmasq"))
            self.chrony = self.start(services.Chrony(self.folder / "chrony"))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        self._exits.close()
        for board in self.boards if kind else ():
            print(f"At {self.seconds:.1f} s, {board.address}:\n{board.printed[-4000:]}")

    def start(self, server: _S) -> _S:
        self._servers.append(self._exits.enter_context(server))
        return server

    def mosquitto(self) -> services.Broker:
        return self.start(services.Broker(self.folder / "mosquitto", self.certificates))

    def nats(self, **options: Any) -> services.Nats:
        return self.start(services.Nats(self.folder / "nats", **options))

    def avahi(self) -> services.Avahi:
        return self.start(services.Avahi(self.folder / "avahi"))

    def board(self, flash: Path | bytes, heap_bytes: int = 0) -> Board:
        """Powers a board on. Without `heap_bytes` its heap is all the spare RAM."""
        number = len(self.boards)
        assert number < services.Dnsmasq.MOST_BOARDS
        board = Board(
            flash, number, heap_bytes, self._seed, self.seconds, self.run_until
        )
        self.boards.append(board)
        # Linux would repeat a lost ARP request by the wall clock.
        mac = board.mac.hex(":")
        namespace.ip(
            f"neighbour replace {board.address} lladdr {mac} dev {namespace.TAP}"
        )
        return board

    def time(self) -> float:
        """The true time in the lab, in seconds since 1970. Its time server says so."""
        return self._began_at + self.seconds

    def is_in_handshake(self, seconds: float) -> bool:
        """Whether a board was in a TLS handshake at this time."""
        return self._handshakes.cover(seconds)

    def run(self, seconds: float) -> None:
        self._wait_for_servers()
        for _ in range(round(seconds / _STEP_S)):
            self._step()

    def run_until(
        self,
        condition: Callable[[], object],
        within_s: float = 60,
        what: str = "happen",
    ) -> None:
        """Raises AssertionError if `within_s` pass first, by the lab's clock."""
        deadline = self.seconds + within_s
        self._wait_for_servers()
        while not condition():
            assert self.seconds < deadline, f"in {within_s} s, it did not {what}"
            for _ in range(_STEPS_PER_CHECK):
                self._step()

    def _step(self) -> None:
        began = time.monotonic()
        with contextlib.suppress(BlockingIOError):
            while True:
                self._carry(os.read(self._tap, 2048), None)
        for board in self.boards:
            board.advance(_STEP_S)
        self.seconds += _STEP_S
        has_sent = False
        for board in self.boards:
            sent, board.radio.sent = board.radio.sent, []
            for data in sent:
                has_sent |= self._carry(data, board)
        if has_sent:
            self._wait_for_servers()
        if self._owed and self._is_retransmission_due():
            time.sleep(max(0, began + _STEP_S - time.monotonic()))

    def _carry(self, data: bytes, sender: Board | None) -> bool:
        """Delivers a frame, or loses it. True if the router got it."""
        frame = Frame(data, self.seconds)
        self.frames.append(frame)
        self._handshakes.watch(frame, bool(sender))
        if frame.protocol == UDP and frame.source_port == _NTP_PORT and not sender:
            self._move_to_lab_time(frame)
        if self.drop(frame) or (self.dns_is_silent and frame.port == _DNS_PORT):
            return False
        is_lost = self.is_silent or self._random.random() < self.loss
        is_for_all = frame.to_mac[0] & 1
        addressee = next((b for b in self.boards if b.mac == frame.to_mac), None)
        if frame.protocol == TCP:
            is_lost |= bool(addressee and not addressee.radio.carries_frames)
            self._track_segment(frame, sender, is_lost)
        if is_lost:
            return False
        for board in self.boards:
            if board is addressee or (is_for_all and board is not sender):
                board.radio.receive(frame.data)
        return bool(sender and not addressee and os.write(self._tap, frame.data))

    def _move_to_lab_time(self, answer: Frame) -> None:
        """Shifts the reference, receive and transmit times of the time server."""
        shift = round((self.time() - time.time()) * 2**32)
        payload = bytearray(answer.payload)
        for at in (16, 32, 40) if len(payload) == 48 else ():
            (stamp,) = struct.unpack_from("!Q", payload, at)
            struct.pack_into("!Q", payload, at, stamp and (stamp + shift) % 2**64)
        answer.replace_udp_payload(bytes(payload))

    def _track_segment(self, frame: Frame, sender: Board | None, is_lost: bool) -> None:
        if not sender:
            if is_lost and (size := len(frame.payload) + (frame.flags & FIN)):
                end = frame.sequence + size
                self._owed[frame.to_mac, frame.port] = end, time.monotonic()
        elif owed := self._owed.get(key := (sender.mac, frame.source_port)):
            if frame.flags & RST or (frame.acknowledged - owed[0]) % 2**32 < 2**31:
                del self._owed[key]

    def _is_retransmission_due(self) -> bool:
        oldest = time.monotonic() - _LONGEST_RETRANSMISSION_S
        self._owed = {key: owed for key, owed in self._owed.items() if owed[1] > oldest}
        listening = {board.mac for board in self.boards if board.radio.carries_frames}
        return not self.is_silent and any(mac in listening for mac, _ in self._owed)

    def _wait_for_servers(self) -> None:
        """Returns when all have answered what they were sent.

        Linux has woken a server by the time a write to the tap returns. Its threads
        wake each other, so they must be seen asleep twice.
        """
        pids = [server.pid for server in self._servers if server.running]
        for server in self._servers:
            if isinstance(server, services.Broker):
                pids += server.observer_pids
        deadline = time.monotonic() + PATIENCE_S
        while any(map(_is_busy, pids * 2)):
            assert time.monotonic() < deadline, "a server never rests"
            time.sleep(0.0003)


def _is_busy(pid: int) -> bool:
    """Whether any of its threads runs, waits for a core or waits for the disk."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/stat", "rb", buffering=0) as file:
                if file.read(64).rpartition(b") ")[2][:1] in (b"R", b"D"):
                    return True
    return False
