"""The lives of `make bench-heap` that are Home Assistant devices, on Wi-Fi."""

import contextlib
import json
import shutil
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path

from dev.bench.heap_board import RunningApp, require
from dev.bench.heap_lives import Life, write_settings
from dev.environment import ROOT
from dev.servers import Mosquitto

_HERE = Path(__file__).parent
_PREFIX = "perdure/north/"
_DIAGNOSTICS = 7


class _Device(Life):
    """An app with the watchdog and a real broker. Nothing is left of an earlier life."""

    has_wifi = True

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._broker = Mosquitto(folder.with_name("mosquitto"))
        cleanup.callback(self._broker.close)
        write_settings(
            folder,
            node_name="north",
            wifi={"ssid": "farm"},
            watchdog_ms=8000,
            mqtt={"broker": self._broker.url},
        )

    def live(self, app: RunningApp) -> None:
        self._app, self._passed = app, 0
        self._broker.kill()
        (self._broker.folder / "mosquitto.db").unlink(missing_ok=True)
        self._broker.start()
        with self._broker.observe() as self._observer:
            self._work()
        app.expect_end()
        causes = [boot.cause for boot in app.board.boots]
        require("the causes of the boots", causes, ["power", "power"])

    @abstractmethod
    def _work(self) -> None: ...

    def _news(self) -> dict[str, bytes]:
        """The latest payload of each topic since `_forget_news`."""
        seen = self._observer.messages()[self._passed :]
        return {each.topic: each.payload for each in seen}

    def _forget_news(self) -> None:
        self._passed = len(self._observer.messages())

    def _wait_until(self, what: str, done: Callable[[], object]) -> None:
        """The board's own waits are skipped meanwhile."""

        def advance() -> object:
            self._app.board.advance(250)
            return done()

        self._app.wait_until(what, advance)

    def _expect_states(self, states: dict[str, str]) -> None:
        """By entity id."""
        wanted = {f"{_PREFIX}{key}/state": states[key].encode() for key in states}
        self._wait_until(str(states), lambda: wanted.items() <= self._news().items())

    def _expect_announcement(self, entities: int, states: dict[str, str]) -> None:
        count = entities + _DIAGNOSTICS
        self._wait_until(
            f"{count} configs",
            lambda: sum(topic.endswith("/config") for topic in self._news()) == count,
        )
        self._expect_states(states)

    def _lose_connections(self, entities: int, states: dict[str, str]) -> None:
        """The broker restarts, then the Wi-Fi fails, and then Home Assistant restarts."""
        board, broker = self._app.board, self._broker
        broker.stop()
        board.advance(10_000)
        self._forget_news()
        broker.start()
        self._expect_announcement(entities, states)
        board.set_wifi(False)
        board.advance(30_000)
        self._forget_news()
        board.set_wifi(True)
        self._expect_announcement(entities, states)
        self._forget_news()
        broker.publish("homeassistant/status", b"online")
        self._expect_announcement(entities, states)

    def _reboot(self) -> None:
        self._app.board.cut_power()
        self._forget_news()
        self._app.board.power_on()


class WaterMeter(_Device):
    """The example as it is, but for its last line, which adds heap_operator.py."""

    _PIN = 15

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        example = ROOT / "firmware/examples/water_meter"
        shutil.copy(example / "upgrade.py", folder)
        shutil.copy(_HERE / "heap_operator.py", folder)
        source, _ = (example / "main.py").read_text().split("system.run_forever()")
        ending = "import heap_operator\nheap_operator.run(system)\n"
        (folder / "main.py").write_text(source + ending)

    def _work(self) -> None:
        app = self._app
        app.expect_whole("0 litres")
        self._expect_announcement(2, self._states(0, "OFF"))
        self._count(0, 100)
        self._broker.publish("operator", b"fail")
        app.expect_planned_crash()
        self._count(100, 2000)  # At 40 bytes each, these wrap the journal.
        self._lose_connections(2, self._states(2000, "ON"))
        self._reboot()
        app.expect_whole("2000 litres, LEAK")
        self._expect_announcement(2, self._states(2000, "ON"))
        self._count(2000, 2200)
        app.board.advance(15 * 60_000)
        app.expect_whole("2200 litres")
        self._expect_states(self._states(2200, "OFF"))
        self._broker.publish("operator", b"stop")

    def _states(self, litres: int, leak: str) -> dict[str, str]:
        return {"sensor/litres": str(litres), "binary_sensor/leak": leak}

    def _count(self, start: int, end: int) -> None:
        for litres in range(start + 1, end + 1):
            # Long enough for the tick at which it is stored.
            self._app.board.pulse(self._PIN, width_ms=60)
            self._app.expect_whole(f"{litres} litres" + ", LEAK" * (litres >= 500))


class Entities(_Device):
    """Thirty entities of all nine kinds, each of which is used."""

    _ZONES = "North", "South", "East", "West"

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        super().__init__(folder, cleanup)
        shutil.copy(_HERE / "heap_entities_app.py", folder / "main.py")

    def _work(self) -> None:
        self._expect_announcement(30, {"text/Keeper": "", "switch/Fan": "OFF"})
        for lap in range(1, 4):
            stored = self._command_all(lap)
            # Each press stores 10 KB, so the journal wraps.
            for litres in range(300 * lap - 200, 300 * lap + 1, 100):
                self._measure(litres)
        self._command("button/Fail", "PRESS")
        self._app.expect_planned_crash()
        self._forget_news()
        self._command("number/NorthMinutes", "121")
        self._expect_states({"number/NorthMinutes": stored["number/NorthMinutes"]})
        stored["sensor/Litres"] = "900"
        self._lose_connections(30, stored | {"valve/West": "open"})
        self._reboot()
        self._expect_announcement(30, stored | {"valve/West": "closed"})
        self._command_all(4)
        self._measure(1000)
        self._command("button/Stop", "PRESS")

    def _command(self, entity_id: str, payload: str) -> None:
        self._broker.publish(f"{_PREFIX}{entity_id}/set", payload.encode(), qos=0)

    def _command_all(self, lap: int) -> dict[str, str]:
        """Returns the states that outlive a reboot."""
        is_odd = lap % 2
        stored = {f"number/{zone}Minutes": str(10 * lap) for zone in self._ZONES}
        for name in "Light", "Fan", "Heater":
            stored[f"switch/{name}"] = "ON" if is_odd else "OFF"
        stored["select/Season"] = "Winter" if is_odd else "Summer"
        stored["select/Crop"] = "Beans" if is_odd else "Tomatoes"
        stored["text/Note"] = str(lap) * 255
        stored["text/Keeper"] = f"Keeper {lap}"
        valves = [f"valve/{zone}" for zone in self._ZONES]
        self._forget_news()
        commands = stored | dict.fromkeys(valves, "OPEN" if is_odd else "CLOSE")
        for entity_id, payload in commands.items():
            self._command(entity_id, payload)
        self._expect_states(
            stored | dict.fromkeys(valves, "open" if is_odd else "closed")
        )
        return stored

    def _measure(self, litres: int) -> None:
        self._forget_news()
        self._command("button/Measure", "PRESS")
        frost = json.dumps({"event_type": "frost"})
        self._expect_states({"sensor/Litres": str(litres), "event/Alert": frost})
