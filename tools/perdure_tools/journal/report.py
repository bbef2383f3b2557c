"""Draws a journal for people: its ids, events, snapshots, space and wear."""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from perdure.persistence.values import OFFSETS_PREFIX
from perdure.store.timeline import CLOCK_ID
from perdure_tools.journal.crashes import crash_lines, moment
from perdure_tools.journal.payloads import as_text, decode
from perdure_tools.journal.salvage import History
from perdure_tools.journal.survey import Block, Survey
from perdure_tools.journal.times import Times, is_date
from perdure_tools.journal.values import is_value
from perdure_tools.journal.wear import duration, held_bytes, outlook
from perdure_tools.terminal import printable

_BLOCKS_PER_ROW = 64
_LONGEST_VALUE = 120
_TIME_WIDTH = len("2027-01-15 08:00:00")
_MARKS = {"retired": "R", "damaged": "!", "foreign": "?"}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def contents(found: Survey) -> str:
    values = [each for each in found.ids if is_value(each)]
    others = [each for each in found.ids if not each.kind]
    parts = []
    if values:
        entries = count(sum(len(each.events) for each in values), "entry", "entries")
        parts.append(f"{entries} of {count(len(values), 'value')}")
    if others or not values:
        events = count(sum(len(each.events) for each in others), "event")
        snapshots = count(sum(len(each.snapshots) for each in others), "snapshot")
        parts.append(f"{events} and {snapshots} of {count(len(others), 'id')}")
    return ", and ".join(parts)


class Report:
    """All text goes out as `Text`, so that nothing stored is taken for markup."""

    def __init__(self, console: Console, found: Survey) -> None:
        self._console = console
        self._found = found
        self._times = Times(found)

    def summary(self, origin: str) -> None:
        found = self._found
        self._line(origin, "bold")
        size = f"{len(found.blocks) * found.block_size // 1024:,} KiB"
        if found.store_id is None:
            self._line(f"{size}, blank")
        elif found.capacity_bytes:
            held = held_bytes(found)
            self._line(
                f"{size}, format {found.version}: {held:,} of {found.capacity_bytes:,} "
                f"bytes in use ({held / found.capacity_bytes:.0%})"
            )
            if found.expendable_bytes:
                self._line(
                    f"{found.expendable_bytes:,} more hold old events, which go when "
                    "their room is needed"
                )
        else:
            self._line(f"{size}, format {found.version}: a board would not mount it")

    def ids(self, histories: list[History]) -> None:
        if not histories:
            self._section("No events or snapshots.")
        if values := [each for each in histories if is_value(each)]:
            self._values(values)
        if others := [each for each in histories if not is_value(each)]:
            self._other_ids(others)

    def _values(self, histories: list[History]) -> None:
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("value", overflow="fold")
        table.add_column("kind", overflow="fold")
        table.add_column("entries", justify="right", overflow="fold")
        table.add_column("last entry (UTC)", overflow="fold")
        table.add_column("now", overflow="fold")
        for each in histories:
            when, now = "", "(lost)"
            for last in each.events[-1:]:
                when = moment(self._times.of(last)) or "undated"
                now = printable(as_text(decode(last.payload)))
            if len(now) > _LONGEST_VALUE:
                now = now[: _LONGEST_VALUE - 3] + "..."
            name = Text(printable(each.persistence_id))
            table.add_row(name, each.kind, str(len(each.events)), when, Text(now))
        self._console.print()
        self._console.print(table)

    def _other_ids(self, histories: list[History]) -> None:
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("id", overflow="fold")
        for title in ("events", "highest", "deleted to", "snapshots", "bytes"):
            table.add_column(title, justify="right", overflow="fold")
        for each in histories:
            size = sum(len(event.payload) for event in each.events)
            size += sum(len(snapshot.data) for snapshot in each.snapshots)
            numbers = len(each.events), each.highest, each.deleted_to
            cells: list[RenderableType] = [Text(printable(each.persistence_id))]
            cells += map(str, (*numbers, len(each.snapshots), size))
            table.add_row(*cells)
        self._console.print()
        self._console.print(table)

    def history(self, history: History, last: int | None) -> None:
        """With `last`, only that many events and snapshots, each on one line."""
        rows = sorted(_rows(history, last, self._times), key=lambda row: row[0])
        if not rows:
            return
        self._section(history.persistence_id)
        if purpose := _purpose(history.persistence_id):
            self._line(f"  {purpose}", "dim")
        hidden = len(history.events) + len(history.snapshots) - len(rows)
        if hidden:
            self._line(f"  ({hidden:,} earlier; --all shows them)", "dim")
        width = len(str(rows[-1][0]))
        for number, text, style in rows:
            line = printable(f"  {number:>{width}}  {text}")
            if last is not None and len(line) > self._console.width:
                line = line[: self._console.width - 3] + "..."
            self._line(line, style)

    def blocks(self) -> None:
        found = self._found
        plain = self._console.options.ascii_only
        levels, nothing = ("12345678", ".") if plain else ("▁▂▃▄▅▆▇█", "·")
        erases = [block.erase_count for block in found.blocks]

        def bar(value: int, full: int) -> str:
            return levels[min(7, (value * 8 - 1) // full)] if value else nothing

        def space(block: Block) -> str:
            return _MARKS.get(block.state) or bar(block.live_bytes, found.block_size)

        self._section("Blocks")
        for start in range(0, len(erases), _BLOCKS_PER_ROW):
            row = found.blocks[start : start + _BLOCKS_PER_ROW]
            wear = "".join(bar(block.erase_count, max(erases)) for block in row)
            self._line(f"  {start:>3}  live  {''.join(map(space, row))}", "green")
            self._line(f"       wear  {wear}", "yellow")
        self._line(
            f"  Erases per block: {min(erases):,} to {max(erases):,}, "
            f"{sum(erases) / len(erases):,.1f} on average"
        )
        for state, mark in _MARKS.items():
            marked = [
                str(each.position) for each in found.blocks if each.state == state
            ]
            if marked:
                self._line(f"  {mark} {state}: {', '.join(marked)}")

    def life(self, rate: float, cycles: int) -> None:
        if not self._found.capacity_bytes:
            return
        ahead = outlook(self._found, cycles)
        self._section(f"At {rate:g} event{'s' * (rate != 1)} a second")
        self._line(
            f"  Flash life: {duration(ahead.events_until_worn / rate)} "
            f"({ahead.erases_per_event:.4f} erases an event, {cycles:,} a block)"
        )
        with_events = [each for each in self._found.ids if each.highest]
        if with_events and all(each.kind for each in with_events):
            self._line("  Never full: old entries go when their room is needed")
        else:
            until_full = duration(ahead.events_until_full / rate)
            self._line(f"  Full, if nothing is deleted: {until_full}")

    def flaws(self, crash_log: bytes) -> None:
        for title, lines, style in (
            ("Crashes", list(crash_lines(crash_log)), "yellow"),
            ("Notes", self._found.notes, ""),
            ("Damage", self._found.damage, "red"),
        ):
            if lines:
                self._section(title)
            for line in lines:
                self._line("  " + line, style)

    def _section(self, title: str) -> None:
        self._console.print()
        self._line(title, "bold")

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)


def _purpose(persistence_id: str) -> str:
    """What one of the library's own ids is for."""
    if persistence_id == CLOCK_ID:
        return "Perdure's own: it dates entries from before the clock was set"
    if persistence_id.startswith(OFFSETS_PREFIX):
        forwarded = persistence_id.removeprefix(OFFSETS_PREFIX)
        return f"Perdure's own: how far each outbox has forwarded {forwarded!r}"
    return "Perdure's own" if persistence_id.startswith("$") else ""


def _clock_event(value: object) -> str:
    if value is None:
        return "entries began without a date"
    if is_date(value):
        return f"the clock was set: they had begun at {moment(value)} UTC"
    return as_text(value)


def _rows(
    history: History, last: int | None, times: Times
) -> Iterator[tuple[int, str, str]]:
    for event in history.events[-last:] if last else history.events:
        value = decode(event.payload)
        is_clock = history.persistence_id == CLOCK_ID
        text = _clock_event(value) if is_clock else as_text(value)
        if is_value(history):
            text = f"{moment(times.of(event)) or 'undated':{_TIME_WIDTH}}  {text}"
        yield event.sequence_nr, text, ""
    for snapshot in history.snapshots[-last:] if last else history.snapshots:
        text = f"snapshot{_when(snapshot.timestamp)}: {as_text(decode(snapshot.data))}"
        yield snapshot.sequence_nr, text, "cyan"


def _when(milliseconds: int) -> str:
    return f" of {when}" if (when := moment(milliseconds)) else ""
