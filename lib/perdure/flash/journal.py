"""The journal of a `FlashStore`."""

import struct

from perdure import codec
from perdure.flash.caretaker import start_caretaker
from perdure.flash.deletion import delete, mark_expendable
from perdure.flash.layout import DETAILS, DISTANCE, GAP, OVERHEAD
from perdure.flash.quota import EVENTS, room_for_events
from perdure.flash.streams import Damaged
from perdure.future import failed, ready
from perdure.persistence.errors import JournalError, WriteRejected
from perdure.persistence.stores import Journal, check_write
from perdure.persistence.values import MAX_SEQUENCE_NR, encoded_event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.system import ActorSystem
    from perdure.flash.engine import Engine
    from perdure.flash.layout import Item, Steps
    from perdure.flash.log import Log
    from perdure.flash.streams import Stream
    from perdure.future import Future
    from perdure.persistence.values import PersistentRepr

    # Each event's writer id, DETAILS or 0, and its details and payload.
    Encoded = list[tuple[str, int, bytes]]

DETAIL_FIELDS = ("manifest", "timestamp", "metadata")
_MAX_CURSORS = 8


class FlashJournal(Journal):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def attach(self, system: "ActorSystem") -> None:
        start_caretaker(system, self._engine)

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        if not messages:
            return ready(None)
        engine = self._engine
        name = messages[0].persistence_id
        encoded = []
        try:
            for message in messages:
                body, flag = message.encoded_payload(), 0
                if (
                    message.manifest
                    or message.timestamp
                    or message.metadata is not None
                ):
                    details = codec.encode([getattr(message, x) for x in DETAIL_FIELDS])
                    body = struct.pack("<I", len(details)) + details + body
                    flag = DETAILS
                encoded.append((message.writer_uuid, flag, body))
        except codec.CodecError as error:
            return failed(WriteRejected("an event of %r: %s" % (name, error)))
        # The usual write follows the id's last event, and need not join the queue.
        if engine.log and not engine.requests:
            stream = engine.log.streams.by_name.get(name)
            if stream and stream.writer is not None:
                try:
                    events, size = _items(stream, messages, encoded, after)
                except JournalError:
                    events = []  # The write under way may be what it follows.
                if events and messages[0].sequence_nr == stream.highest + 1:
                    done = engine.append_at_once(stream, events, size, encoded[-1][0])
                    if done:
                        return done
        return engine.submit(JournalError, self._write, list(messages), encoded, after)

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        return self._engine.query(
            JournalError, _replay, persistence_id, from_sequence_nr, to_sequence_nr, max
        )

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        engine = self._engine
        return engine.submit(
            JournalError, delete, engine, persistence_id, to_sequence_nr
        )

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        engine = self._engine
        return engine.submit(
            JournalError, mark_expendable, engine, persistence_id, to_sequence_nr
        )

    def room(self, persistence_id: str) -> "int | None":
        log = self._engine.log
        if log is None or log.broken:
            return None
        return room_for_events(log, log.streams.by_name.get(persistence_id))

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return self._engine.query(JournalError, _number, persistence_id, "highest")

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return self._engine.query(JournalError, _number, persistence_id, "deleted_to")

    def persistence_ids(self) -> "Future[list[str]]":
        return self._engine.query(JournalError, _names)

    def _write(
        self,
        log: "Log",
        messages: "list[PersistentRepr]",
        encoded: "Encoded",
        after: "int | None",
    ) -> "Steps":
        stream = log.streams.find(messages[0].persistence_id)
        items, size = _items(stream, messages, encoded, after)
        _, number, note, _ = items[-1]

        def state(current: "Stream") -> "Item":
            return current.state(number, event_bytes=current.event_bytes + size)

        stated = items[0][2] & GAP or stream.name not in log.streams.by_name
        key = log.position()[0]
        yield self._engine.write(log, stream, items, EVENTS, state if stated else None)
        log = self._engine.mounted()
        stream = log.streams.at(stream.tag)
        stream.writer, stream.bearer = encoded[-1][0], number - (note & DISTANCE)
        if log.position()[0] != key:
            # The next event bears the writer id, so the block before can go on its own.
            stream.bearer = number - DISTANCE


def _items(
    stream: "Stream",
    messages: "list[PersistentRepr]",
    encoded: "Encoded",
    after: "int | None",
) -> "tuple[list[Item], int]":
    """The events of a write that may follow the id's last, and their size."""
    first = messages[0].sequence_nr
    for number in first, messages[-1].sequence_nr:
        if not isinstance(number, int) or number > MAX_SEQUENCE_NR:
            raise WriteRejected("%r is no sequence number" % (number,))
    check_write(messages, stream.highest, after)
    skips = first > stream.highest + 1
    known, bearer = None if skips else stream.writer, stream.bearer
    number, size = first - 1, 0
    items = []
    for writer, note, body in encoded:
        number += 1
        if known is None or writer != known or number - bearer > DISTANCE:
            known, bearer = writer, number
            if not isinstance(writer, str) or len(writer.encode()) > 255:
                raise WriteRejected("a writer id is at most 255 bytes of text")
            body = bytes((len(writer.encode()),)) + writer.encode() + body
            if skips and number == first:
                body = struct.pack("<Q", stream.highest) + body
                note |= GAP
        items.append((stream.tag, number, note | number - bearer, body))
        size += len(body) + OVERHEAD
    return items, size


def split_event(
    note: int, body: bytes
) -> "tuple[int, str | None, bytes, bytes] | None":
    """The number before a gap or -1, the writer id if borne, details, and payload.

    None if the bytes are not an event's.
    """
    previous, writer, details, at = -1, None, b"", 0
    if note & GAP:
        previous, at = int.from_bytes(body[:8], "little"), 8
    if not note & DISTANCE:
        try:
            writer = body[at + 1 : at + 1 + body[at]].decode()
        except (IndexError, UnicodeError):
            return None
        at += 1 + body[at]
    if note & DETAILS:
        # Bounded, since a board cannot slice by a long int.
        end = min(at + 4 + int.from_bytes(body[at : at + 4], "little"), len(body))
        details, at = body[at + 4 : end], end
    return previous, writer, details, body[at:] if at else body


def _number(log: "Log", name: str, field: str) -> "Any":
    return getattr(log.streams.find(name), field)


def _names(log: "Log") -> "list[str]":
    streams = log.streams.by_tag.values()
    if not all(stream.name for stream in streams):
        raise Damaged(
            "the flash is damaged where it names an id. Run `perdure repair`."
        )
    return sorted(stream.name for stream in streams if stream.highest or stream.damaged)


def _replay(
    log: "Log", name: str, first: int, last: int, limit: int
) -> "list[PersistentRepr]":
    """Each event names the one before it, so one that is lost never goes unnoticed."""
    stream = log.streams.find(name)
    tag = stream.tag
    first = max(first, stream.deleted_to + 1)
    last = min(last, stream.highest)
    events: "list[PersistentRepr]" = []
    if first > last or limit <= 0:
        return events
    cursor = log.cursors.pop(tag, None)
    if cursor and cursor[0] == first:
        _, index, end, bearer, writer = cursor
    else:
        _, _, serial, key, number = stream.snapshot_summary()
        index = log.locate(tag, first, key if serial and number + 1 == first else -1)
        end, bearer, writer = 0, 0, ""
    items = log.items(tag, index, end)
    went_back = False
    while True:
        item = next(items, None)
        if item is None:
            break
        number, note, body, whole, index, end = item
        parts = split_event(note, body)
        if parts is None:
            continue
        previous, borne, details, payload = parts
        if borne is not None:
            bearer, writer = number, borne
        if number < first:
            continue
        if (previous if note & GAP else number - 1) >= first:
            break
        if number > last:
            return events
        if bearer != number - (note & DISTANCE) and not went_back:
            went_back = True
            items = log.items(tag, log.locate(tag, number - (note & DISTANCE)))
            continue
        if bearer != number - (note & DISTANCE) or not whole:
            break
        event = encoded_event(name, number, payload, writer)
        if details:
            try:
                values = codec.decode(details)
            except codec.CodecError as error:
                raise Damaged(
                    "the metadata of event %d of %r: %s" % (number, name, error)
                )
            if type(values) is not list or len(values) != len(DETAIL_FIELDS):
                break
            for field, value in zip(DETAIL_FIELDS, values):
                event = event._with(field, value)
        if payload:  # An event without one only keeps its number in use.
            events.append(event)
        first = number + 1
        if first > last or len(events) == limit:
            if len(log.cursors) >= _MAX_CURSORS:
                log.cursors.popitem()
            log.cursors[tag] = first, index, end, bearer, writer
            return events
    raise Damaged(
        "the flash is damaged where it holds event %d of %r. `perdure repair` "
        "salvages the rest." % (first, name)
    )
