"""The record that a board keeps of an update from which it went back."""

from dataclasses import dataclass

from perdure_tools.deploy.main_scripts import TRIAL_FRAME
from perdure_tools.management.remote_board import RemoteBoard

# The board's scripts in deploy/scripts/trial.py write and remove it.
_FILE = "perdure-rollback.txt"
_FORMAT = "perdure-rollback 1"
_MAX_BYTES = 1 << 15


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
    if lines[1:2] == [TRIAL_FRAME]:
        del lines[1]
    return Rollback(words[0], words[1], "\n".join(lines))
