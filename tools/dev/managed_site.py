"""An app with a key, and virtual boards that run it, for the tests, demo and benchmark."""

import contextlib
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dev.servers import Mosquitto, NatsServer
from perdure_tools import cli
from perdure_tools.board import VirtualBoard
from perdure_tools.toolchain.interpreters import Interpreter

NETWORK = "workshop"
PASSWORD = "correct horse"

# It says what it has stored, so that a lost event shows.
COUNTER = """\
import perdure
from perdure.device import count_pulses

import units

system = perdure.boot()
litres = system.store.counter("litres")
print("version 1 has", litres.value, units.NAME)
count_pulses(15, litres, batch_ms=0, on_change=lambda total: print("stored", total))
system.run_forever()
"""
APP = {"main.py": COUNTER, "units.py": 'NAME = "litres"\n'}


class Site(contextlib.ExitStack):
    """Its boards are unplugged at the end of a `with` block.

    They have a radio unless `wifi=None`, which saves them 15 KiB of heap.
    """

    def __init__(
        self,
        folder: Path,
        server: Mosquitto | NatsServer,
        interpreter: Interpreter,
        files: Mapping[str, str] = APP,
        **settings: Any,
    ) -> None:
        super().__init__()
        self.app = folder / "app"
        self.app.mkdir(parents=True)
        self.server, self._interpreter = server, interpreter
        self.write(files)
        way: dict[str, Any] = {"nats": {"servers": [server.url]}}
        if isinstance(server, Mosquitto):
            way = {"mqtt": {"broker": server.url}}
        self._has_wifi = settings.get("wifi", True) is not None
        secrets = {"wifi" if self._has_wifi else "app": {"password": PASSWORD}}
        self.write({"perdure.secrets.json": json.dumps(secrets), "perdure.json": "{}"})
        self.set(node_name="node-{chip_id}", wifi={"ssid": NETWORK}, journal_kib=64)
        self.set(**way | settings)
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(["keygen", str(self.app)]) == 0

    def write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.app / name).parent.mkdir(parents=True, exist_ok=True)
            (self.app / name).write_text(text, "utf-8")

    def edit(self, old: str, new: str, name: str = "main.py") -> None:
        text = (self.app / name).read_text("utf-8")
        if old not in text:
            raise ValueError(f"{name} has no {old!r}")
        self.write({name: text.replace(old, new)})

    def set(self, **settings: Any) -> None:
        document = json.loads((self.app / "perdure.json").read_bytes()) | settings
        self.write({"perdure.json": json.dumps(document, indent=2)})

    def plug_in(self, name: str, **options: Any) -> VirtualBoard:
        """A board of this name, which has been given the app as over USB."""
        flash = self.app.with_name(name.encode().hex() + ".flash")
        options.setdefault("interpreter", self._interpreter)
        options.setdefault("wifi", self._has_wifi and NETWORK)
        board = self.enter_context(VirtualBoard(flash, **options))
        board.deploy(self.app, node_name=name)
        return board
