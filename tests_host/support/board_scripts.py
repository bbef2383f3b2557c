"""Helpers that the tests of the virtual board share."""

import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def main_package():
    """The source that `mip install package.json` puts on a board, by its path there."""
    urls = json.loads((ROOT / "package.json").read_text())["urls"]
    return {f"lib/{name}": (ROOT / source).read_bytes() for name, source in urls}


def put(board, **sources):
    """Copies each source to the board as <name>.py."""
    files = []
    for name, source in sources.items():
        files.append(board.flash_path.parent / f"{name}.py")
        files[-1].write_text(source)
    board.mpremote("fs", "cp", *files, ":")


def power_cycle(board):
    """Reboots, forgetting what was printed before."""
    board.cut_power()
    while board.read_line() is not None:
        pass
    board.power_on()


def boot_into(board, main):
    put(board, main=main)
    power_cycle(board)


def app_in(folder, main, **settings):
    """Makes an app's folder, and returns it."""
    app = folder / "app"
    app.mkdir(exist_ok=True)
    (app / "main.py").write_text(main)
    if settings:
        (app / "perdure.json").write_text(json.dumps(settings))
    return app
