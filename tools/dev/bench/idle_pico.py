"""The share of a Pico's CPU that an idle member of 8 takes, on the emulated Pico.

The member runs on frozen firmware. Its seven peers run here, on the chip's clock.
"""

import importlib
import json
import re
import secrets
import shutil
import struct
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from typing import Any

from dev import emulator
from dev.bench.places import frozen_for
from dev.environment import ROOT
from perdure.actor.system import ActorSystem
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
from perdure.remote import RemoteExtensionId, Transport
from perdure.toolbox import Toolbox
from perdure_tools import cli

_APP = Path(__file__).with_name("idle_pico_app.py")
_KEY = secrets.token_hex(16)
_MOST_PERCENT = 10
_PATIENCE_S = 1800


class _Switch:
    """Joins the peers, 1 to 7, to each other and to the Pico, 0."""

    def __init__(self, pico: Any, port: Any) -> None:
        self.inboxes: dict[str, deque[tuple[bytes, str]]] = {}
        self._pico, self._port, self._unread = pico, port, b""
        self._uart = pico._chip.uart[1]
        # So that a frame arrives whole, as a datagram does.
        self._uart.rx_fifo = type(self._uart.rx_fifo)(65536)

    def carry(self, source: str, destination: str, frame: bytes) -> None:
        if destination != "0":
            self.inboxes[destination].append((frame, source))
            return
        data = struct.pack(">BH", int(source), len(frame)) + frame
        self._pico._between_batches(lambda: list(map(self._uart.feed_byte, data)))

    def listen_to_the_pico(self) -> None:
        self._unread += self._port.read(65536)
        while len(self._unread) >= 3:
            peer, size = struct.unpack_from(">BH", self._unread)
            if len(self._unread) < 3 + size:
                return
            self.carry("0", str(peer), self._unread[3 : 3 + size])
            self._unread = self._unread[3 + size :]


class _Plug(Transport):
    def __init__(self, switch: _Switch, address: str) -> None:
        self._switch, self.address = switch, address
        self._inbox = switch.inboxes[address] = deque()

    def send(self, address: str, frame: bytes) -> None:
        self._switch.carry(self.address, address, frame)

    def receive(self) -> tuple[bytes, str] | None:
        return self._inbox.popleft() if self._inbox else None


def _peer(pico: Any, switch: _Switch, number: int) -> ActorSystem:
    system = ActorSystem(Toolbox(lambda: int(1000 * pico.seconds_since_power_on())))
    system.register_extension(
        RemoteExtensionId(_Plug(switch, str(number)), _KEY.encode())
    )
    config = ClusterExtensionConfig("farm", f"peer-{number}")
    system.register_extension(
        ClusterExtensionId(config, SeedProvider(["0"]))
    ).start_member()
    return system


def _measure(image: Path) -> list[int]:
    sys.path[:0] = [str(emulator.folder()), str(ROOT / "tests_host/pico")]
    emulated, wiring = map(importlib.import_module, ["emulated_pico", "pico_uart"])
    with emulated.EmulatedPico(image) as pico, wiring.serial_line(pico) as port:
        pico.wait_for("booted")
        switch, deadline = _Switch(pico, port), time.monotonic() + _PATIENCE_S
        peers: list[ActorSystem] = []
        began_s = pico.seconds_since_power_on()
        while not (found := re.search("idle ([0-9 ]+) end", pico.printed)):
            if "Traceback" in pico.printed or time.monotonic() > deadline:
                sys.exit("The member did not finish.")
            # One by one, since boards do not gossip in step.
            if len(peers) < min(7, (pico.seconds_since_power_on() - began_s) / 0.43):
                peers.append(_peer(pico, switch, len(peers) + 1))
            switch.listen_to_the_pico()
            for peer in peers:
                peer.run_until_idle()
            time.sleep(0.02)
    return [int(word) for word in found[1].split()]


def main() -> int | str:
    with tempfile.TemporaryDirectory() as folder:
        app, image = Path(folder, "app"), Path(folder, "image.uf2")
        app.mkdir()
        shutil.copy(_APP, app / "main.py")
        settings = {"journal_kib": 64, "app": {"key": _KEY}}
        (app / "perdure.json").write_text(json.dumps(settings))
        firmware = str(frozen_for(app))
        if cli.main(["image", str(app), "--firmware", firmware, "-o", str(image)]):
            return 1
        members, frames, total_us, asleep_us, held = _measure(image)
    awake_us = total_us - asleep_us
    percent = 100 * awake_us / total_us
    print(
        f"An idle member of {members}: {frames / total_us * 1e6:.1f} frames a second at "
        f"{awake_us / frames / 1000:.1f} ms each, or {percent:.1f}% of the CPU. "
        f"With one persistent actor it holds {held / 1024:.0f} KiB of heap."
    )
    is_met = members == 8 and percent < _MOST_PERCENT
    return 0 if is_met else f"The target is under {_MOST_PERCENT}% among 8."


if __name__ == "__main__":
    sys.exit(main())
