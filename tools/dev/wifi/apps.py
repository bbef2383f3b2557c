"""The example apps on the lab's boards, with what drives and checks them."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dev.environment import ROOT
from dev.servers.process import Server
from dev.wifi import faults, services
from dev.wifi.board import Board
from dev.wifi.images import FROZEN, ON_BOARD, make_image, write_app
from dev.wifi.lab import Lab
from perdure_tools.link.profiles import board_named


def heap_with_free(kib: int) -> int:
    """The `heap_bytes` of a board that has this much free at boot."""
    # MicroPython holds 4,832 bytes by then, and its tables take 3 bits for each 16 bytes.
    return (kib * 1024 + 4832) * 131 // 128


PICO_W_HEAP_BYTES = heap_with_free(board_named("pico_w").heap_kib or 0)
LONGEST_PAUSE_MS = 250

_EXAMPLES = ROOT / "firmware/examples"
_SECRETS = {"cluster": {"key": "the key of the lab's cluster"}}
# Longer than any backoff that a fault of a few minutes can cause.
_RECOVERY_S = 400
_TROUBLE = re.compile("Traceback|MemoryError|heap (is|was) full|out of memory|watchdog")


class App:
    """An app on `board` that stores a litre for each pulse, with `server`'s help."""

    FAULTS = faults.ALL
    lab: Lab
    board: Board
    server: Server

    def flow(self, seconds: float, litres_per_s: float = 1) -> None:
        for _ in range(round(seconds * litres_per_s)):
            self.board.pulse()
            self.lab.run(1 / litres_per_s)

    def catch_up(self) -> None:
        """Runs until the app works again, and checks that nothing was lost."""
        raise NotImplementedError

    def check_health(self) -> None:
        for board in self.lab.boards:
            assert not board.resets, "a board was reset"
            assert not (found := _TROUBLE.search(board.printed)), found


def meter_image(
    lab: Lab,
    firmware: Path = FROZEN,
    tls: bool = False,
    host: str = "broker.lan",
    modules: Sequence[Path] = (),
    example: str = "actor_meter",
    **settings: Any,
) -> Path:
    """One of the two meters, reporting to the lab's broker."""
    mqtt = {"broker": f"mqtt://{host}"}
    if tls:
        mqtt = {"broker": f"mqtts://{host}", "ca_file": "ca.pem"}
    source, settings = _EXAMPLES / example, {"mqtt": mqtt, **settings}
    app = write_app(lab.folder / "meter", source, settings, modules=modules)
    if tls:
        shutil.copy(lab.certificates.ca, app)
    return make_image(app, firmware)


class Meter(App):
    """The actor meter, just booted. `options` are those of `meter_image`."""

    server: services.Broker

    def __init__(
        self, lab: Lab, heap_bytes: int = PICO_W_HEAP_BYTES, **options: Any
    ) -> None:
        self.lab = lab
        self.server = lab.mosquitto()
        self.seen = self.server.observe()
        image = meter_image(lab, node_name="north", **options)
        self.board = lab.board(image, heap_bytes)
        self.board.wait_for("0 litres")

    def readings(self) -> list[int]:
        payloads = self.seen.payloads("perdure/north/reading")
        return [json.loads(payload)["litres"] for payload in payloads]

    def catch_up(self) -> None:
        self.board.pulse()
        deadline = self.lab.seconds + _RECOVERY_S
        while self.readings()[-1:] != [self.board.pulses]:
            assert self.lab.seconds < deadline, "the last reading never came"
            self.check_health()
            self.lab.run(1)
        self._check_readings(
            {int(n) for n in re.findall(r"(\d+) litres", self.board.printed)}
        )
        self.check_health()

    def _check_readings(self, stored: set[int]) -> None:
        # Pulses that come during a write share one event. A reading may come twice.
        assert list(dict.fromkeys(self.readings())) == sorted(stored - {0})


class WaterMeter(Meter):
    """The water meter, which is a device of Home Assistant's and sends only the latest."""

    def __init__(
        self, lab: Lab, heap_bytes: int = PICO_W_HEAP_BYTES, **options: Any
    ) -> None:
        super().__init__(lab, heap_bytes, example="water_meter", **options)

    def states(self, sensor: str) -> list[bytes]:
        return self.seen.payloads(f"perdure/north/sensor/{sensor}/state")

    def readings(self) -> list[int]:
        return [int(state) for state in self.states("litres")]

    def _check_readings(self, stored: set[int]) -> None:
        readings = self.readings()
        assert readings == sorted(readings), readings
        assert set(readings) <= stored, (readings, stored)


def member_image(lab: Lab, firmware: Path = FROZEN, **settings: Any) -> Path:
    app = write_app(lab.folder / "farm", ON_BOARD / "member.py", settings, _SECRETS)
    shutil.copy(_EXAMPLES / "farm/main.py", app / "farm.py")
    if "ca_file" in settings.get("nats", {}):
        shutil.copy(lab.certificates.ca, app)
    return make_image(app, firmware)


class _Member(App):
    def totals(self) -> list[int]:
        return [int(n) for n in re.findall(r"(?m)^total (\d+)$", self.board.printed)]

    def catch_up(self) -> None:
        deadline = self.lab.seconds + _RECOVERY_S
        self.lab.run(10)  # until no earlier request is open
        while True:
            self.board.skip_output()
            self.board.pulse()
            if self.board.wait_for("total|failed")[0] == "total":
                break
            assert self.lab.seconds < deadline, "requests still fail"
            self.check_health()
            self.lab.run(3)
        # A request that failed may have been stored, but none twice, and no answered
        # one is lost.
        totals = self.totals()
        assert len(set(totals)) == len(totals) <= max(totals) == totals[-1]
        assert totals[-1] <= self.board.pulses
        self.check_health()


class GossipMember(_Member):
    """One of two boards with the same image. It books to the other's meter, by UDP."""

    FAULTS = faults.OF_THE_LINK

    def __init__(
        self, lab: Lab, heap_bytes: int = PICO_W_HEAP_BYTES, firmware: Path = FROZEN
    ) -> None:
        self.lab, self.server = lab, lab.dnsmasq
        names = [f"farm-{services.chip_id_of(number).hex()}" for number in range(2)]
        seeds = [f"{services.address_of(number)}:4001" for number in range(2)]
        image = member_image(
            lab,
            firmware,
            node_name="farm-{chip_id}",
            cluster={"name": "farm", "seeds": seeds},
            app={"kind": "meter", "identities": names},
        )
        self.board, self.peer = lab.board(image, heap_bytes), lab.board(
            image, heap_bytes
        )
        self.board.wait_for("booted")


class JetStreamMember(_Member):
    """A member whose journal is on nats-server."""

    def __init__(
        self,
        lab: Lab,
        heap_bytes: int = PICO_W_HEAP_BYTES,
        firmware: Path = FROZEN,
        tls: bool = False,
    ) -> None:
        self.lab = lab
        nats = {"servers": ["nats://nats.lan"], "journal": "jetstream"}
        if tls:
            nats |= {"servers": ["tls://nats.lan"], "ca_file": "ca.pem"}
        self.server = lab.nats(
            tls=lab.certificates if tls else None,
            # The server's 2 s are too short for a board's handshake.
            tls_options="timeout: 120",
            extra="authorization { timeout: 120 }",
        )
        image = member_image(
            lab,
            firmware,
            node_name="north",
            journal_kib=None,
            cluster={"name": "farm"},
            nats=nats,
            app={"kind": "tank", "identities": ["barn"]},
        )
        self.board = lab.board(image, heap_bytes)
        self.board.wait_for("booted")
