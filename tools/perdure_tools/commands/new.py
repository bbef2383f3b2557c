"""Make an app from a template, with its settings and its tests."""

import argparse
import importlib.metadata
import importlib.util
import json
import secrets
from dataclasses import dataclass
from pathlib import Path

from perdure.device.node_names import guest_name
from perdure.device.settings import FILE_NAME, SECRETS_FILE_NAME
from perdure.device.storage import STATE_FOLDER
from perdure_tools.errors import CommandError
from perdure_tools.keys import KEY_FILES
from perdure_tools.terminal import printable, quoted

_FOLDER = Path(__file__).parents[1] / "templates"


@dataclass(frozen=True)
class _Template:
    summary: str
    needs_a_board: bool = True
    has_page: bool = False
    # Besides the Wi-Fi network: each a file, and what to put there.
    to_fill_in: tuple[tuple[str, str], ...] = ()


_BROKER = FILE_NAME, '"broker", such as "mqtt://192.168.1.5"'
_VALVE_TO_FILL_IN = (
    (FILE_NAME, '"time_zone", such as "Europe/Berlin"'),
    ("main.py", "the valve's pin, if it is not 15. High must open it"),
)
_TEMPLATES = {
    "counter": _Template("an actor that stores an event each second", False),
    "pulses": _Template("a meter that counts a pin's pulses"),
    "logger": _Template(
        "a battery logger that uploads its backlog by MQTT",
        to_fill_in=(
            _BROKER,
            ("main.py", "the sensor's pin, if it is not 26"),
        ),
    ),
    "irrigation": _Template(
        "a valve with a schedule, for Home Assistant",
        to_fill_in=(_BROKER, *_VALVE_TO_FILL_IN),
    ),
    "irrigation-page": _Template(
        "the same with a web page of its own",
        has_page=True,
        to_fill_in=_VALVE_TO_FILL_IN,
    ),
}
_WIFI_TO_FILL_IN = (
    (FILE_NAME, '"ssid", the name of your Wi-Fi network'),
    (SECRETS_FILE_NAME, '"password", that of the network'),
)

_GITIGNORE = f"""\
{SECRETS_FILE_NAME}
{KEY_FILES}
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
    listed = "; ".join(f"{name}, {each.summary}" for name, each in _TEMPLATES.items())
    parser.add_argument(
        "--template",
        metavar="NAME",
        choices=_TEMPLATES,
        default="counter",
        help=f"{listed} (default: counter)",
    )


def run(args: argparse.Namespace) -> int:
    folder: Path = args.folder
    files = _files(args.template, _node_name(folder))
    if folder.exists() and not folder.is_dir():
        raise CommandError(f"{folder} is a file. Name a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # A fresh clone, or a folder with only a virtual environment, counts as empty.
    if any(not path.name.startswith(".") for path in folder.iterdir()):
        raise CommandError(f"{folder} is not empty. Name a new or empty folder.")
    with (folder / ".gitignore").open("a", newline="\n") as file:
        file.write("\n" * bool(file.tell()) + _GITIGNORE)
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600 if name == SECRETS_FILE_NAME else 0o666)
        path.write_text(text, "utf-8", newline="\n")
    _say_what_is_next(folder, _TEMPLATES[args.template], SECRETS_FILE_NAME in files)
    return 0


def _files(template: str, node_name: str) -> dict[str, str]:
    source = _FOLDER / template
    files = {path.name: path.read_text("utf-8") for path in source.glob("*.py")}
    # No journal size: the default leaves a small board room for later deploys.
    settings = {"node_name": node_name} | json.loads((source / FILE_NAME).read_bytes())
    files[FILE_NAME] = _as_json(settings)
    hidden = {"wifi": {"password": "YOUR PASSWORD"}} if "wifi" in settings else {}
    if _TEMPLATES[template].has_page:
        hidden["app"] = {"page_password": secrets.token_urlsafe(12)}
        files |= _microdot()
    if hidden:
        files[SECRETS_FILE_NAME] = _as_json(hidden)
    return files


def _microdot() -> dict[str, str]:
    """Its core and its licence, for the app's lib/. Its extensions are not needed."""
    package = importlib.metadata.distribution("microdot")
    names = ["microdot/__init__.py", "microdot/microdot.py"]
    names += [str(file) for file in package.files or () if file.name == "LICENSE"]
    paths = (Path(str(package.locate_file(name))) for name in names)
    return {f"lib/microdot/{path.name}": path.read_text("utf-8") for path in paths}


def _as_json(document: object) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _say_what_is_next(folder: Path, template: _Template, has_wifi: bool) -> None:
    # A pytest from another environment would lack Perdure's fixtures.
    first = "" if importlib.util.find_spec("pytest") else ", after pip install pytest"
    if template.needs_a_board:
        steps = {
            "perdure setup": "once: fetches MicroPython for the virtual board",
            "perdure run --virtual": "on this computer",
            "pytest": f"its tests{first}",
        }
    else:
        steps = {"perdure run": "on this computer", "pytest": f"its test{first}"}
    steps["perdure deploy"] = "on the attached board"
    print(printable(f"Made an app in {folder}. Next:"))
    print(printable(f"  cd {quoted(str(folder))}"))
    width = max(map(len, steps))
    for command, purpose in steps.items():
        print(f"  {command:{width}}    # {purpose}")
    if to_fill_in := _WIFI_TO_FILL_IN * has_wifi + template.to_fill_in:
        print("Before you deploy, fill in:")
        for name, what in to_fill_in:
            print(f"  {name:{len(SECRETS_FILE_NAME)}}    {what}")
    if has_wifi:
        print("A Pico W, or an ESP32 without PSRAM, needs `perdure firmware` first.")
    if template.has_page:
        print(
            f'The page takes any user name, and "page_password" of {SECRETS_FILE_NAME}.'
        )


def _node_name(folder: Path) -> str:
    """Each board that gets the app has a name of its own."""
    letters = (c for c in folder.resolve().name if c.isprintable() and c not in "{}")
    return guest_name("".join(letters).strip() or "node")
