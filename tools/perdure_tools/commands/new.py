"""Make a small app that stores an event each second, with its settings and a test."""

import argparse
import importlib.util
import json
from pathlib import Path

from perdure.device.node_names import guest_name
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure.device.storage import STATE_FOLDER
from perdure_tools.errors import CommandError
from perdure_tools.terminal import printable, quoted

_MAIN = '''\
"""The board runs this file at every boot, and `perdure run` does on a laptop."""

import perdure
from counter import Counter

system = perdure.boot()
# A counter whose storage fails stops. This starts another, after 1 s to a minute.
system.spawn(perdure.backoff_on_stop(Counter, 1000, 60_000), "counter")
system.run_forever()
'''

_COUNTER = '''\
"""Counts the seconds for which the app has run, over any number of power cuts."""

from perdure.persistence import PersistentActor


class Counter(PersistentActor):
    persistence_id = "counter"
    # A boot replays few events, and the journal never fills.
    snapshot_fields = ("count",)
    # When the fields change, raise the version and add an upgrade from the last one.
    snapshot_version = 2
    snapshot_upgrades = {1: lambda number: {"count": number}}
    count = 0

    def on_recovery_completed(self):
        print("recovered", self.count)
        self.start_timer("tick", "tick", 1000, repeat=True)

    def receive_command(self, command):
        if command == "tick":
            self.persist(1, self.on_stored)
        elif command == "read":
            self.reply(self.count)
        else:
            self.unhandled(command)

    def on_stored(self, event):
        # From here on, no power cut can lose the event.
        self.receive_recover(event)
        print("count", self.count)

    def receive_recover(self, event):
        # Every boot runs this again, so it changes the state and does nothing else.
        self.count += event
'''

_TEST = '''\
"""Run with pytest. `flash_rig` comes with Perdure: virtual time and simulated flash."""

from counter import Counter


def test_the_count_outlives_a_power_cut(flash_rig):
    flash_rig.spawn(Counter)
    flash_rig.system.run_for(250_500)

    flash_rig.reboot()

    counter = flash_rig.spawn(Counter)
    assert flash_rig.ask(counter, "read") == 250
'''

_GITIGNORE = f"""\
{SECRETS_FILE_NAME}
{STATE_FOLDER}/
# Virtual boards and images hold the secrets too, and backups hold the app's data.
*.flash
*.flash.files/
*.uf2
/image*.bin
/build/
*.journal
__pycache__/
.pytest_cache/
"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", metavar="DIR", type=Path, help="a new or empty folder"
    )


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    # No journal size: the default leaves a small board room for later deploys.
    settings = {"node_name": _node_name(folder)}
    files = {
        "main.py": _MAIN,
        "counter.py": _COUNTER,
        "test_counter.py": _TEST,
        FILE_NAME: json.dumps(settings, indent=2, ensure_ascii=False) + "\n",
    }
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"{folder} is a file. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # A fresh clone, or a folder with only a virtual environment, counts as empty.
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise CommandError(f"{folder} is not empty. Name a new or empty folder.")
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", newline="\n")
    with (folder / ".gitignore").open("a", newline="\n") as file:
        file.write("\n" * bool(file.tell()) + _GITIGNORE)
    print(printable(f"Made an app in {folder}. Next:"))
    print(printable(f"  cd {quoted(str(folder))}"))
    print("  perdure run       # on this computer")
    # A pytest from another environment would lack Perdure's fixtures.
    first = "" if importlib.util.find_spec("pytest") else ", after pip install pytest"
    print(f"  pytest            # its test{first}")
    print("  perdure deploy    # on the attached board")
    return 0


def _node_name(folder: Path) -> str:
    """Each board that gets the app has a name of its own."""
    letters = (c for c in folder.resolve().name if c.isprintable() and c not in "{}")
    return guest_name("".join(letters).strip() or "node")
