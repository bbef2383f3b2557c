"""How the boards of a fleet are: a line for each, or all that one board has to say."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from perdure.management.protocol import IN_SAFE_MODE, ON_TRIAL, WAKE_FAILED
from perdure_tools.deploy.log import Log
from perdure_tools.errors import CommandError
from perdure_tools.journal.crashes import crash_lines, decoded_log
from perdure_tools.management.release import version_on
from perdure_tools.management.remote_board import RemoteBoard, Status
from perdure_tools.management.rollback import last_rollback
from perdure_tools.management.session import Away
from perdure_tools.terminal import printable

_STANDINGS = {ON_TRIAL: "on trial", IN_SAFE_MODE: "safe mode", WAKE_FAILED: "failing"}
_MOST_CRASH_LETTERS = 100
# A line is never broken where the output goes to a file or a pipe.
_WIDE = 10_000


@dataclass(frozen=True)
class Health:
    status: Status
    version: str
    # One line for each, oldest first.
    crashes: list[str]
    # The version that it last went back from, and the lines that say why.
    went_back_from: str
    why_back: list[str]

    @property
    def state(self) -> str:
        return _STANDINGS.get(self.status.standing, "running")

    @property
    def is_well(self) -> bool:
        return self.status.standing not in (IN_SAFE_MODE, WAKE_FAILED)


def health_of(board: RemoteBoard) -> Health:
    log = Log()
    log.hide(list(board.fleet.settings.secret_texts))
    crashes = decoded_log(board.crash_log(), board.read_if_there)
    record = last_rollback(board)
    return Health(
        board.status,
        version_on(board),
        [log.readable(line) for line in crash_lines(crashes, tracebacks=False)],
        record.version if record else "",
        [log.readable(line) for line in record.reason.split("\n")] if record else [],
    )


def show_table(found: Mapping[str, Health | CommandError]) -> None:
    titles = "Board", "State", "Version", "Uptime", "Free heap", "Journal", "Last crash"
    table = Table(*titles, box=None, pad_edge=False)
    for column in table.columns[:-1]:
        column.no_wrap = True
    for name, health in found.items():
        if isinstance(health, CommandError):
            cells = ["away" if isinstance(health, Away) else "refuses"]
        else:
            crash = (health.crashes or ["none"])[-1]
            if len(crash) > _MOST_CRASH_LETTERS:
                half = _MOST_CRASH_LETTERS // 2
                crash = f"{crash[:half]}...{crash[-half:]}"
            back = f" (back from {health.went_back_from})" * bool(health.went_back_from)
            status = health.status
            cells = [health.state, health.version + back, duration(status.uptime_ms)]
            cells += [_free_heap(status), _journal(status), crash]
        table.add_row(*(Text(printable(cell)) for cell in (name, *cells)))
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDE
    console.print(table)


def rows_of(name: str, health: Health) -> Iterator[tuple[str, str]]:
    """Titles and texts, as `doctor` shows a board."""
    status, facts = health.status, health.status.facts
    yield "Board", f"{name}, {facts.machine}"
    yield "State", f"{health.state}, up for {duration(status.uptime_ms)}"
    yield "Version", f"{health.version}, on Perdure {status.release}"
    yield "Firmware", facts.firmware
    yield "Free heap", f"{_free_heap(status)}, while it answers"
    yield "Filesystem", f"{status.space[0] * status.space[1] // 1024:,} KiB free"
    if health.went_back_from:
        yield "Went back", f"from version {health.went_back_from}:"
        yield from (("", line) for line in health.why_back)
    for number, line in enumerate(health.crashes or ["none"]):
        yield "" if number else "Crashes", line


def duration(ms: int) -> str:
    for unit, seconds in ("d", 86_400), ("h", 3600), ("min", 60):
        if ms >= 2000 * seconds:
            return f"{ms // 1000 // seconds} {unit}"
    return f"{ms // 1000} s"


def _free_heap(status: Status) -> str:
    return f"{status.heap[0] // 1024:,} KiB" if status.heap else "unknown"


def _journal(status: Status) -> str:
    if not status.journal_blocks:
        return "none"
    size = f"{status.journal_blocks * 4} KiB"
    if not status.journal_usage:
        return f"{size}, not mounted"
    used, capacity = status.journal_usage
    return f"{used / max(capacity, 1):.0%} of {size}"
