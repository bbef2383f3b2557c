"""The record that a board keeps of an update from which it went back."""

import re
from dataclasses import dataclass

from perdure_tools.management.remote_board import RemoteBoard

# The board's scripts in deploy/scripts/trial.py write and remove it.
_FILE = "perdure-rollback.txt"
_FORMAT = "perdure-rollback 1"
_MAX_BYTES = 1 << 15
# Of two such frames, the first is that of the script which runs the app's main.py.
_MAIN_FRAME = r'  File "main.py", line \d+, in <module>\n'
_SCRIPTS_FRAME = re.compile(f"{_MAIN_FRAME}(?={_MAIN_FRAME})")


@dataclass(frozen=True)
class Rollback:
    attempt: str
    version: str
    # As the board wrote it: not decoded, and perhaps with secrets.
    reason: str


def heading(attempt: str, version: str) -> str:
    return f"{_FORMAT} {attempt} {version}"


def last_rollback(board: RemoteBoard) -> Rollback | None:
    """None once a later update has been kept."""
    text = board.read_if_there(_FILE, _MAX_BYTES).decode(errors="replace")
    first, *lines = text.rstrip().split("\n")
    words = first.removeprefix(_FORMAT).split()
    if not first.startswith(_FORMAT + " ") or len(words) < 2:
        return None
    reason = _SCRIPTS_FRAME.sub("", "\n".join(lines), count=1)
    return Rollback(words[0], words[1], reason)
