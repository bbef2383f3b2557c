"""Run an app on this computer, or on the virtual board, keeping its state between runs.

The state is in the app's perdure-state folder. Ctrl-C stops the app.
"""

import argparse
import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from perdure.device.node_names import (
    CHIP_ID,
    DEFAULT_NAME,
    NAME_VARIABLE,
    can_meet_a_board,
    guest_name,
)
from perdure.device.schema import RULES
from perdure.device.settings import Settings
from perdure.device.storage import STATE_FOLDER, make_state_folder
from perdure.persistence.errors import JournalError
from perdure_tools.arguments import add_app_folder, positive_number
from perdure_tools.board import VirtualBoard
from perdure_tools.deploy import authorities, launcher
from perdure_tools.deploy.app import read_app, read_app_settings, require_app
from perdure_tools.deploy.install import install
from perdure_tools.deploy.log import Log
from perdure_tools.errors import CommandError
from perdure_tools.link.connection import connect
from perdure_tools.terminal import printable, quoted, remark
from perdure_tools.toolchain.interpreters import STAND_IN_NOTICE, board_interpreter

_BANNER_END = " on the Perdure virtual board"


def configure(parser: argparse.ArgumentParser) -> None:
    add_app_folder(parser)
    parser.add_argument(
        "--seconds",
        metavar="N",
        type=positive_number,
        default=math.inf,
        help="stop after N seconds",
    )
    parser.add_argument(
        "--name",
        metavar="NAME",
        help="the node's name. Without this, it takes none that may be a board's",
    )
    parser.add_argument(
        "--virtual",
        action="store_true",
        help="run it on the virtual board: MicroPython, with a board's heap and pins",
    )


def run(args: argparse.Namespace) -> int:
    require_app(args.folder)
    # Reading them here also gives one clear line in place of a traceback from boot().
    settings = read_app_settings(args.folder)
    if not args.virtual:
        authorities.check_for_laptop(settings, args.folder)
    name = _node_name(settings, args.name)
    with contextlib.ExitStack() as cleanup:
        if name:
            os.environ[NAME_VARIABLE] = name
            cleanup.callback(os.environ.pop, NAME_VARIABLE)
        start = _on_virtual_board if args.virtual else _on_laptop
        return start(args.folder, args.seconds)


def _node_name(settings: Settings, given: str | None) -> str | None:
    """What the app is to go by, or None to leave that to `boot()`."""
    if given is not None:
        if expected := RULES["node_name"](given):
            raise CommandError(f"--name must be {expected}")
        return given
    if os.environ.get(NAME_VARIABLE) or not can_meet_a_board(settings):
        return None
    fixed = [settings.node_name, settings.mqtt and settings.mqtt.client_id]
    if taken := next((name for name in fixed if name and CHIP_ID not in name), None):
        remark(
            printable(
                f'"{taken}" may be a board\'s name, so this run adds an id of its own. '
                f"To take the name itself, give --name {quoted(taken)}"
            )
        )
    return guest_name(settings.node_name or DEFAULT_NAME)


def _on_laptop(folder: Path, seconds: float) -> int:
    # -P keeps the launcher's own folder off the app's path.
    # A board's text is UTF-8, whatever the laptop's locale or code page.
    command = [sys.executable, "-P", "-u", "-X", "utf8", launcher.__file__]
    app = subprocess.Popen([*command, str(os.getpid()), str(seconds)], cwd=folder)
    try:
        return app.wait()
    except KeyboardInterrupt:
        try:
            app.wait(1)  # A terminal's Ctrl-C has reached the app too.
        except subprocess.TimeoutExpired:
            app.terminate()
        return 0


def _on_virtual_board(folder: Path, seconds: float) -> int:
    app, log = read_app(folder), Log()
    log.hide(app.secrets())
    try:
        make_state_folder(str(folder / STATE_FOLDER))
    except JournalError as error:
        raise CommandError(str(error))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    interpreter = board_interpreter()
    # CPython's stand-in lays its flash out otherwise.
    flash = "board.flash" if interpreter.is_micropython else "cpython.flash"
    # It starts in the REPL, or the app of the last run would store events that nobody
    # sees.
    board = VirtualBoard(
        folder / STATE_FOLDER / flash, interpreter=interpreter, _start_in_repl=True
    )
    with contextlib.suppress(KeyboardInterrupt), board:
        remark(f"virtual board on {board.port} ({board.interpreter})")
        if not interpreter.is_micropython:
            remark(STAND_IN_NOTICE)
        with connect(board.port) as link:
            install(link, app)
            while board.read_line() is not None:
                pass
        board.wait_for(r"reset\(\)|soft reboot")
        return _follow(board, log, time.monotonic() + seconds)
    return 0


def _follow(board: VirtualBoard, log: Log, deadline: float) -> int:
    """Shows the log until the deadline, or until main.py ends. Returns the exit
    status."""
    lines_since_traceback = math.inf
    while time.monotonic() < deadline:
        line = board.read_line(0.05)
        if line is None:
            if board.why_off:
                raise CommandError(board.why_off)
        elif line.endswith(_BANNER_END):
            return int(lines_since_traceback <= 1)
        else:
            log.show(line)
            is_frame = line.startswith('  File "')
            lines_since_traceback = 0 if is_frame else lines_since_traceback + 1
    return 0
