"""Reads what a persistent actor has stored, and deletes it, without loading persistence.

This module then gives back its heap, so import it inside a function.
"""

import struct

from perdure import codec
from perdure.errors import JournalError, SnapshotError
from perdure.flash.allocator import DELETION
from perdure.flash.index import SUMMARY
from perdure.flash.layout import MAX_NUMBER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

    from perdure.flash.engine import Engine
    from perdure.flash.events import Event
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps


def hand_over(
    engine: "Engine", name: str, convert: "Callable[[Any, Iterator[Any]], object]"
) -> None:
    data, applied = engine.wait(engine.queue.query(SnapshotError, _snapshot, name))
    # The first is read now, so that `convert` is not called if some are missing.
    events = _payloads(engine, name, _event_after(engine, name, applied))
    if hasattr(convert(data, events), "send"):
        raise TypeError("convert must be a plain function, not async or a generator")
    engine.wait(engine.queue.submit(JournalError, _delete_all, engine, name))


def _snapshot(log: "Log", name: str) -> "Steps":
    """The newest undamaged snapshot's data, and the number of the last event in it."""
    entry = log.index.find(name)
    _, _, top_serial, top_key, _ = entry.summary()
    ranges = entry.serial_ranges()
    if not ranges:
        return None, 0
    parts = yield log.snapshot_parts, entry.tag, top_serial, top_key
    for first, last in reversed(ranges):
        while not parts and last >= first:
            parts = yield log.snapshot_parts, entry.tag, last, -1
            last -= 1
    if not parts:
        raise SnapshotError(
            "the flash is damaged where it holds the snapshots of %r" % name
        )
    number, _, extra, data = parts
    try:
        notes = codec.decode(extra) if extra else None
        if type(notes) is dict:
            number = notes.get("applied", number)
        return codec.decode(data), number
    except codec.CodecError as error:
        raise SnapshotError("snapshot %d of %r: %s" % (number, name, error))


def _event_after(engine: "Engine", name: str, number: int) -> "Event | None":
    found = engine.wait(engine.read(name, number + 1, MAX_NUMBER, 1))
    if found and found[0].writer_uuid[:1] == "$":
        raise ValueError("%r is a counter, dict or log, not an actor" % name)
    deleted_to = engine.wait(engine.deleted_to(name))
    if deleted_to > number:
        raise JournalError(
            "events %d to %d of %r are deleted, and no undamaged snapshot covers them"
            % (number + 1, deleted_to, name)
        )
    return found[0] if found else None


def _payloads(engine: "Engine", name: str, event: "Event | None") -> "Iterator[Any]":
    while event:
        try:
            payload = codec.decode(event.payload)
        except codec.CodecError as error:
            raise JournalError("event %d of %r: %s" % (event.sequence_nr, name, error))
        yield payload
        event = _event_after(engine, name, event.sequence_nr)


def _delete_all(log: "Log", engine: "Engine", name: str) -> "Steps":
    """In one record, since either half alone would look like damage."""
    entry = log.index.find(name)
    summary = entry.summary()
    no_snapshots = struct.pack(SUMMARY, summary.next_serial, 0, 0, 0, 0)
    state = entry.state(None, entry.highest, 0, no_snapshots, (0, 0), 0)
    entry.writer = None  # The next event, if any, must repeat it.
    yield engine.write(
        log, entry, [state], DELETION, None, entry.event_bytes + summary.size
    )
    engine.queue.mounted().forget_live_bytes()
