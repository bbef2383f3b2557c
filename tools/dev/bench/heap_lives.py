"""The apps of `make bench-heap`, and what happens to each in its life."""

import contextlib
import json
import re
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dev import loopback
from dev.bench.heap_board import LifeFailed, RunningApp, require
from dev.bench.peers import Echo, Peer
from dev.environment import ROOT
from dev.servers import Mosquitto
from perdure import PENDING
from perdure.cluster import ClusterError, ClusterExtensionConfig

_HERE = Path(__file__).parent
_EXAMPLE = ROOT / "firmware/examples/actor_meter"
# The smallest journal, so that a life wraps and fills it in seconds. `write_app` gives
# the member the same.
_JOURNAL_KIB = 64


class Life(ABC):
    """One app's scenario. The constructor writes the app into `folder`, and registers
    any servers with `cleanup`."""

    # Whether its board has a radio, and a clock that starts unset.
    has_wifi = False

    @abstractmethod
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None: ...

    @abstractmethod
    def live(self, app: RunningApp) -> None:
        """From the first boot to the shutdown. Raises `LifeFailed`."""


def write_settings(folder: Path, **settings: object) -> None:
    settings["journal_kib"] = _JOURNAL_KIB
    (folder / "perdure.json").write_text(json.dumps(settings))


class Counter(Life):
    """A counter with no actors, in the default journal, through a torn write."""

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        shutil.copy(_HERE / "heap_counter_app.py", folder / "main.py")
        (folder / "perdure.json").write_text('{"node_name": "north"}')

    def live(self, app: RunningApp) -> None:
        app.expect("recovered 0")
        app.expect("litres 5000")
        app.board.cut_power()
        app.board.power_on()
        app.expect("recovered 5000")
        app.board.cut_power_in_flash(tear="prefix")
        require("whether the power was cut", app.board.wait_until_off(), True)
        app.board.power_on()
        recovered = int(app.next_line("recovered").split()[1])
        app.expect(f"litres {recovered + 5000}")
        kept = int(app.next_line("history").split()[1])
        require("whether the journal wrapped", 5000 < kept < 10_000, True)
        app.expect("stopped")


class Meter(Life):
    """One persistent actor, with snapshots, in a journal that wraps and then fills."""

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        shutil.copy(_HERE / "heap_meter_app.py", folder / "main.py")
        write_settings(folder)

    def live(self, app: RunningApp) -> None:
        self._expect_recovery(app, 0)
        app.expect("litres 5000")
        self._expect_recovery(app, 5000)  # after the failure
        app.expect("rejected with JournalFull")
        app.expect("litres 6000")
        app.reboot()
        self._expect_recovery(app, 6000)
        app.expect("litres 7000")
        app.expect_end()

    def _expect_recovery(self, app: RunningApp, litres: int) -> None:
        recovered, replayed = map(int, re.findall(r"\d+", app.next_line("recovered")))
        require("the recovered litres", recovered, litres)
        if replayed > 200:
            raise LifeFailed(f"{replayed} events were replayed: snapshots were skipped")


class MqttMeter(Life):
    """The actor meter example, whose broker twice goes away."""

    _READING = "perdure/north/reading"
    _PIN = 15

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._broker = Mosquitto(folder.with_name("mosquitto"))
        cleanup.callback(self._broker.close)
        shutil.copy(_HERE / "heap_mqtt_app.py", folder / "main.py")
        shutil.copy(_EXAMPLE / "main.py", folder / "actor_meter.py")
        shutil.copy(_EXAMPLE / "readings.py", folder)
        write_settings(folder, node_name="north", mqtt={"broker": self._broker.url})

    def live(self, app: RunningApp) -> None:
        broker = self._broker
        # The broker forgets the sessions and retained messages of an earlier life.
        broker.kill()
        (broker.folder / "mosquitto.db").unlink(missing_ok=True)
        broker.start()
        with broker.observe(self._READING) as observer:

            def readings() -> list[int]:
                totals = (json.loads(each)["litres"] for each in observer.payloads())
                return list(dict.fromkeys(totals))  # A reading may come twice.

            def wait_for_reading(litres: int) -> None:
                app.wait_until(f"reading {litres}", lambda: litres in readings(), 0.1)

            app.expect("litres 0")
            self._count(app, 0, 100)
            wait_for_reading(100)
            broker.publish("operator", b"fail")
            app.expect("will fail")
            self._count(app, 100, 101)  # The restarted meter prints this one.

            broker.stop()
            self._count(app, 101, 400)
            broker.start()
            wait_for_reading(400)
            require("the readings", readings(), list(range(1, 401)))

            # This backlog fills the journal, so its oldest readings are dropped.
            broker.stop()
            self._count(app, 400, 2500)
            app.reboot()
            app.expect("litres 2500")
            broker.start()
            wait_for_reading(2500)
            kept = readings()[400:]
            require("the backlog", kept, list(range(kept[0], 2501)))
            require("whether the journal filled", kept[0] > 401, True)
        broker.publish("operator", b"stop")
        app.expect_end()

    def _count(self, app: RunningApp, start: int, end: int) -> None:
        for litres in range(start + 1, end + 1):
            app.board.pulse(self._PIN)
            app.expect(f"litres {litres}")


class Member(Life):
    """A member with a persistent kind, and two peers, of which one dies and returns."""

    # Ten times the default pace, and a death is noticed in under a third of the time.
    _GOSSIP: dict[str, Any] = {"gossip_interval_ms": 100, "heartbeat_expiry_ms": 3000}
    _ENTRY = bytes(200)

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._key = secrets.token_hex(16)
        self._board_port, *self._peer_ports = loopback.free_ports(3)
        cluster = loopback.over_udp(self._board_port, self._peer_ports, **self._GOSSIP)
        main = _HERE / "heap_member_app.py"
        loopback.write_app(folder, main, "board", self._key, cluster)

    def live(self, app: RunningApp) -> None:
        self._app, self._entries = app, 0
        self._peers = [self._start_peer(port) for port in self._peer_ports]
        survivor, mortal = self._peers
        try:
            self._wait_for_members(3)
            self._work(rounds=200)
            self._request_all([("log", "fail", self._entries)])
            self._work(rounds=10)

            self._peers.pop().crash()
            self._wait_for_members(2)
            self._work(rounds=50)
            mortal.start()
            self._peers.append(mortal)
            self._wait_for_members(3)
            self._work(rounds=50)

            app.reboot()
            self._run_until("the board's new id", self._has_old_board_been_blocked)
            self._wait_for_members(3)
            self._work(rounds=50)

            survivor.cluster.request("operator", "main", "stop")
            self._run_until("the shutdown", lambda: "stopped" in app.log)
        finally:
            for peer in self._peers:
                peer.crash()
        starts = [line for line in app.log if line.startswith("recovered")]
        require("the starts", starts, [f"recovered {n}" for n in (0, 400, 620)])
        app.expect_end()

    def _has_old_board_been_blocked(self) -> bool:
        blocked = [peer.cluster.blocked_members() for peer in self._peers]
        return all(any(each.startswith("board#") for each in ids) for ids in blocked)

    def _start_peer(self, port: int) -> Peer:
        homes = {"log": lambda _: "board"}
        config = ClusterExtensionConfig(
            "farm", f"peer-{port}", {"echo": Echo}, homes, **self._GOSSIP
        )
        return Peer(config, self._key, port, self._board_port)

    def _run_until(self, what: str, done: Callable[[], object]) -> None:
        def run_peers() -> object:
            for peer in self._peers:
                peer.system.run_until_idle()
            return done()

        self._app.wait_until(what, run_peers, 0.0005)

    def _wait_for_members(self, count: int) -> None:
        """Until the board and each live peer have one view, with that many members."""

        def agreed() -> bool:
            clusters = [peer.cluster for peer in self._peers]
            return all(len(c.members()) == count and c.consensus() for c in clusters)

        self._run_until(f"{count} members", agreed)
        self._request_all([("operator", "members", count)])

    def _work(self, rounds: int) -> None:
        """In each round the board stores two entries and makes two requests."""
        for number in range(rounds):
            stored = [("log", self._ENTRY, self._entries + n) for n in (1, 2)]
            relayed = [("operator", f"{number}{x}", f"{number}{x}") for x in "ab"]
            self._request_all([*stored, *relayed], number % len(self._peers))
            self._entries += 2

    def _request_all(
        self, requests: "list[tuple[str, object, object]]", peer: int = 0
    ) -> None:
        """Makes requests at once. Each is a kind, a message and the right reply."""
        cluster = self._peers[peer].cluster
        asked = [cluster.request(kind, "main", body) for kind, body, _ in requests]
        try:
            self._run_until(
                "replies", lambda: all(each.poll() is not PENDING for each in asked)
            )
        except ClusterError as error:
            raise LifeFailed(f"a request failed: {error}")
        replies = [each.poll() for each in asked]
        require("the replies", replies, [reply for *_, reply in requests])
