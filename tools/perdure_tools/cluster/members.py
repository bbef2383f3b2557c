"""Asks every member about itself, and lays the answers out as a table."""

from typing import Any

from rich.table import Table
from rich.text import Text

from perdure.cluster import ClusterError
from perdure.future import PENDING, Future
from perdure_tools.cluster.client import Client
from perdure_tools.terminal import printable

Row = dict[str, Any]

_FIGURES = "uptime_ms free_heap activations journal_used journal_capacity".split()
_HEADINGS = "Uptime", "Free heap", "Activations", "Journal"


class Survey:
    """One question to each member at a time, so that a silent one delays no other."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._asked: dict[str, Future[Any]] = {}
        # By member's id. None stands for a question that it did not answer.
        self._answers: dict[str, Any] = {}

    def ask(self) -> None:
        cluster = self._client.cluster
        for member in self._members():
            if member.id not in self._asked:
                timeout_ms = self._client.timeout_ms
                self._asked[member.id] = cluster.status(member.name, timeout_ms)

    def is_complete(self) -> bool:
        for id, future in list(self._asked.items()):
            try:
                if future.poll() is PENDING:
                    continue
                self._answers[id] = future.poll()
            except ClusterError:
                self._answers[id] = None
            del self._asked[id]
        return not self._asked

    def rows(self) -> list[Row]:
        self.is_complete()
        members = self._members()
        self._answers = {m.id: self._answers.get(m.id) for m in members}
        return [_row(member, self._answers[member.id]) for member in members]

    def _members(self) -> list[Any]:
        cluster = self._client.cluster
        return [cluster.member(name) for name in cluster.members()]


def _row(member: Any, status: Any) -> Row:
    answered = isinstance(status, dict)
    row = {"name": member.name, "address": member.address, "answered": answered}
    for key in _FIGURES:
        value = status.get(key) if answered else None
        row[key] = value if type(value) is int and 0 <= value < 2**64 else None
    return row


def table(rows: list[Row]) -> Table:
    grid = Table(box=None, pad_edge=False)
    for heading in "Member", "Address":
        grid.add_column(heading, overflow="fold")
    for heading in _HEADINGS:
        grid.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        # Text, since rich would take a plain string's brackets for markup.
        grid.add_row(*(Text(printable(str(cell))) for cell in _cells(row)))
    return grid


def _cells(row: Row) -> list[Any]:
    if not row["answered"]:
        return [row["name"], row["address"], "no answer"]
    uptime_ms, free, count, used, capacity = (row[key] for key in _FIGURES)
    return [
        row["name"],
        row["address"],
        "-" if uptime_ms is None else _duration(uptime_ms // 1000),
        "-" if free is None else f"{free // 1024} KiB",
        "-" if count is None else count,
        (
            f"{100 * used // capacity}% of {capacity // 1024} KiB"
            if capacity and used is not None
            else "-"
        ),
    ]


def _duration(seconds: int) -> str:
    days, seconds = divmod(seconds, 86_400)
    clock = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{days} d {clock}" if days else clock
