"""Starts, stops and drives Home Assistant, which runs `host.py` in a process of its own."""

import json
import socket
from pathlib import Path
from typing import Any

from dev.home_assistant import installation
from dev.servers.process import PATIENCE_S, Server, wait_until
from dev.wifi.namespace import ways_out
from perdure_tools.errors import CommandError


class HomeAssistant(Server):
    """A client of the broker on `broker_port`. Its registries and its recorder's
    database outlive `stop()`, and as much of them as it has saved outlives `kill()`."""

    _READY = "Home Assistant is ready\n"

    def __init__(self, folder: Path, broker_port: int) -> None:
        if ways_out():
            raise CommandError("Home Assistant needs a network namespace of its own")
        super().__init__(folder)
        self._broker_port = broker_port
        self._http_port = self._reserve_port()

    def _configure(self) -> list[str]:
        ports = self.port, self._broker_port, self._http_port
        host = Path(__file__).with_name("host.py")
        return [str(installation.python()), "-I", str(host), *map(str, ports)]

    def ask(self, what: str, **arguments: object) -> Any:
        """What the method of that name in `host.Requests` returns."""
        with socket.create_connection((self.host, self.port), PATIENCE_S) as line:
            line.sendall(json.dumps([what, arguments]).encode() + b"\n")
            answer = json.loads(line.makefile("rb").readline())
        if "error" in answer:
            raise CommandError(answer["error"])
        return answer["result"]

    def call(self, service: str, entity_id: str, **data: object) -> None:
        """As a user would, such as `call("turn_on", "switch.garden_pump")`."""
        self.ask("call", service=service, entity_id=entity_id, data=data)

    def state(self, entity_id: str) -> str | None:
        found = self.ask("states").get(entity_id)
        return str(found["state"]) if found else None

    def wait_for(self, entity_id: str, state: str | None) -> None:
        """None waits until there is no such entity."""
        wait_until(
            lambda: self.state(entity_id) == state,
            lambda: f"{entity_id} is not {state!r}: {self.history(entity_id)[-9:]},"
            f" among {sorted(self.ask('states'))}\n{self.log[-3000:]}",
            pause_s=0.05,
        )

    def history(self, entity_id: str) -> list[str | None]:
        """Every state that it has had, in all runs."""
        return [state for each, state in self._lines("states") if each == entity_id]

    def warnings(self) -> list[tuple[str, str]]:
        """The logger and the text of each warning or error, in all runs."""
        return [(logger, text) for logger, text in self._lines("warnings")]

    def _lines(self, name: str) -> list[Any]:
        lines = (self.folder / f"{name}.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines[:-1]]
