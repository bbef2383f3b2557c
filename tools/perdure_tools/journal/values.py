"""Keeps counters, dicts and logs working in a journal that is repaired or restored."""

import secrets
from collections.abc import Iterator

from perdure.flash import Event
from perdure.persistence.values import OFFSETS_PREFIX
from perdure.store.timeline import CLOCK_ID, era_of
from perdure_tools.errors import CommandError
from perdure_tools.journal.payloads import as_text, decode
from perdure_tools.journal.salvage import VALUE_WRITER, History
from perdure_tools.journal.survey import Survey

# Each kind, and the type of its entries.
KINDS = {"counter": int, "dict": dict, "log": object}


def is_value(history: History) -> bool:
    return bool(history.kind) and history.persistence_id != CLOCK_ID


def expendable_to(history: History) -> int:
    """A value needs its last readable entry and no other, whatever its state says."""
    if history.kind and history.events:
        return history.events[-1].sequence_nr - 1
    return history.expendable_to


def set_kind(history: History, kind: str) -> None:
    """For a value whose kind is lost."""
    name = history.persistence_id
    if history.kind and history.kind != kind:
        raise CommandError(f"{name!r} is a {history.kind}, not a {kind}")
    if not (history.kind or _may_be_a_value(history)):
        raise CommandError(f"{name!r} is an actor's id, not a {kind}")
    for event in history.events:
        if not isinstance(value := decode(event.payload), KINDS[kind]):
            raise CommandError(
                f"{name!r} is no {kind}: entry {event.sequence_nr} is {as_text(value):.200}"
            )
    history.kind, history.origin = kind, history.origin or secrets.token_hex(4)


def mend_values(found: Survey) -> list[str]:
    """Makes what is left of each value fit to be opened, and says what that changes."""
    lines = []
    _keep_eras_in_use(found)
    for history in list(found.ids):
        name, events = history.persistence_id, history.events
        if name == CLOCK_ID:
            history.kind = "clock"
        elif not history.kind:
            if history.damage and history.highest and _may_be_a_value(history):
                lines.append(
                    f"Warning: if {name!r} is a counter, dict or log, its kind is lost, "
                    "and the store will not open it. Repair again with "
                    f"--kind {name}=counter, =dict or =log."
                )
        elif not events:
            # The store takes an id with numbers and no entry for an actor's. The next
            # entry brings a new origin, so no receiver takes it for a repeat.
            gone = name, OFFSETS_PREFIX + name
            found.ids = [x for x in found.ids if x.persistence_id not in gone]
            lines.append(
                f"Warning: the {history.kind} {name!r} has no entry left, and starts afresh."
            )
        else:
            # Without its era, an entry has only a time that was stored with it.
            writer = f"${history.kind}:0:{history.origin}"
            history.events = [
                Event(number, payload, its_writer or writer, details)
                for number, payload, its_writer, details in events
            ]
            if history.kind != "log" and events[-1].sequence_nr < history.highest:
                lines.append(
                    f"Warning: the {history.kind} {name!r} is back at entry "
                    f"{events[-1].sequence_nr} of {history.highest}: "
                    f"{as_text(decode(events[-1].payload)):.200}"
                )
    return lines


def end_era(found: Survey, on_board: Survey | None = None) -> bool:
    """Ends the last era, unless the board whose journal is `on_board` is still in it.

    A board's clock may be measuring another era, and would date this one's entries by
    that. Returns whether `found` has changed.
    """
    clock = found.history(CLOCK_ID)
    if not (clock and clock.events):
        return False
    era, payload, _, _ = clock.events[-1]
    if era < clock.highest or decode(payload) is not None:
        return False
    if on_board and (its_clock := on_board.history(CLOCK_ID)):
        newest = {name: event for name, event, its in _in_eras(found) if its == era}
        held = {(name, event) for name, event, its in _in_eras(on_board) if its == era}
        if its_clock.highest == era and held.issuperset(newest.items()):
            return False
    clock.highest += 1
    return True


def _may_be_a_value(history: History) -> bool:
    """Every entry has details, and an actor's event has them only with metadata."""
    return not history.snapshots and all(
        event.details and not event.writer_uuid for event in history.events
    )


def _keep_eras_in_use(found: Survey) -> None:
    """If the last events of `$clock` are lost, a new era must not get an old one's
    number: its anchor would date the old one's entries."""
    last = max((era for _, _, era in _in_eras(found)), default=0)
    clock = found.history(CLOCK_ID)
    if last and clock is None:
        clock = History(CLOCK_ID, 0, True, 0, 0, 0)
        found.ids.insert(0, clock)
    if clock:
        clock.highest = max(clock.highest, last)


def _in_eras(found: Survey) -> Iterator[tuple[str, Event, int]]:
    """Each entry whose era is known, between its value's name and that era."""
    for history in filter(is_value, found.ids):
        for event in history.events:
            if VALUE_WRITER.fullmatch(event.writer_uuid):
                yield history.persistence_id, event, era_of(event.writer_uuid)
