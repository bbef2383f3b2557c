"""Builds Pico firmware for a cluster member with MQTT, unless it is up to date.

The usual firmware has no room for the cluster.
"""

import fcntl
import json
import tempfile
from pathlib import Path

from dev.bench.places import frozen_for
from dev.environment import ROOT
from dev.loopback import FARM, write_app


def member_firmware() -> Path:
    (ROOT / "build").mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        (ROOT / "build/member.lock").open("w") as lock,
    ):
        cluster = {"name": "farm", "uart": 1}
        app = write_app(Path(folder), FARM, "north", "a key of 16 bytes", cluster)
        settings = json.loads((app / "perdure.json").read_text())
        settings["mqtt"] = {"broker": "mqtt://127.0.0.1"}
        (app / "perdure.json").write_text(json.dumps(settings))
        fcntl.flock(lock, fcntl.LOCK_EX)
        return frozen_for(app, "member")


if __name__ == "__main__":
    member_firmware()
