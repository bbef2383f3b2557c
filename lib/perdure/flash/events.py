"""An id's events in the log: their bytes, and how they are read, measured and evicted."""

import struct

from perdure.errors import SequenceMismatch, WriteRejected
from perdure.flash.damage import Damaged
from perdure.flash.index import decoded
from perdure.flash.layout import (
    CONTINUED,
    DETAILS,
    DISTANCE,
    GAP,
    MAX_NUMBER,
    OVERHEAD,
    PIECE,
    Item,
    event_size,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, NamedTuple, TypeVar

    from perdure.flash.index import Entry
    from perdure.flash.log import Log
    from perdure.flash.requests import Steps

    T = TypeVar("T")

    class Event(NamedTuple):
        """An event as the log stores it.

        `payload` is CBOR. An event with neither that nor details only keeps its number
        in use, and `read` passes over it.
        `writer_uuid` is at most 255 bytes, and costs least if it seldom changes.
        `details` is empty, or the CBOR of `[manifest, timestamp, metadata]`.
        """

        sequence_nr: int
        payload: bytes
        writer_uuid: str
        details: bytes

else:
    from collections import namedtuple

    Event = namedtuple("Event", ("sequence_nr", "payload", "writer_uuid", "details"))

_MAX_CURSORS = 8


def pack_events(
    events: "list[Event]", after: "int | None", entry: "Entry"
) -> "tuple[list[Item], int]":
    """The items of a write and their size. Raises unless it may follow the id's last."""
    first = events[0].sequence_nr
    for number in first, events[-1].sequence_nr:
        if not isinstance(number, int) or number > MAX_NUMBER:
            raise WriteRejected("%r is no sequence number" % (number,))
    if after is None:
        after = first - 1
    if first <= entry.highest or after != entry.highest:
        raise SequenceMismatch(
            "event %d of %r was meant to follow %d, but the journal is at %d. "
            "Is there a second writer?" % (first, entry.name, after, entry.highest)
        )
    skips = first > after + 1
    known, bearer = None if skips else entry.writer, entry.bearer
    number, size = first - 1, 0
    items = []
    for sequence_nr, body, writer, details in events:
        number += 1
        if sequence_nr != number:
            raise SequenceMismatch(
                "one write holds consecutive events of one id: expected %d of %r, "
                "not %r" % (number, entry.name, sequence_nr)
            )
        note = 0
        if details:
            body = struct.pack("<I", len(details)) + details + body
            note = DETAILS
        if known is None or writer != known or number - bearer > DISTANCE:
            known, bearer = writer, number
            if not isinstance(writer, str) or len(writer.encode()) > 255:
                raise WriteRejected("a writer id is at most 255 bytes of text")
            body = bytes((len(writer.encode()),)) + writer.encode() + body
            if skips and number == first:
                body = struct.pack("<Q", after) + body
                note |= GAP
        items.append(Item(entry.tag, number, note | number - bearer, body))
        size += len(body) + OVERHEAD
    return items, size


def unpack_event(
    number: int, note: int, body: bytes
) -> "tuple[int, str | None, bytes, bytes] | None":
    """The previous event's number, the writer id if stored, the details and the payload.

    None if the bytes are not an event's.
    """
    previous, writer, details, at = number - 1, None, b"", 0
    if note & GAP:
        previous, at = int.from_bytes(body[:8], "little"), 8
    if not note & DISTANCE:
        if at < len(body):
            writer = decoded(body[at + 1 : at + 1 + body[at]])
        if writer is None:
            return None
        at += 1 + body[at]
    if note & DETAILS:
        # Bounded, since a board cannot slice by a long int.
        end = min(at + 4 + int.from_bytes(body[at : at + 4], "little"), len(body))
        details, at = body[at + 4 : end], end
    return previous, writer, details, body[at:] if at else body


def unreadable_event(number: int, name: str) -> Damaged:
    return Damaged(
        "the flash is damaged where it holds event %d of %r. `perdure repair` "
        "salvages the rest." % (number, name)
    )


class StoredEvents:
    """A view of one id's events, for the length of one request."""

    def __init__(self, log: "Log", entry: "Entry") -> None:
        self._log = log
        self._entry = entry

    def read(
        self,
        first: int,
        last: int,
        limit: int,
        build: "Callable[[int, bytes, str, bytes], T]",
    ) -> "list[T]":
        """Read events. Each implies its predecessor's number, so a lost one raises."""
        log, entry = self._log, self._entry
        tag = entry.tag
        first = max(first, entry.deleted_to + 1)
        last = min(last, entry.highest)
        events: "list[T]" = []
        if first > last or limit <= 0:
            return events
        resumes_at, place, end, bearer, writer = log.cursors.pop(tag, (0, 0, 0, 0, ""))
        if resumes_at != first:
            # A recovery starts just after the top snapshot, whose block is known.
            summary = entry.summary()
            near = summary.top_serial and summary.top_number + 1 == first
            place = log.locate(tag, first, summary.top_key if near else -1)
            end, bearer, writer = 0, 0, ""
        items = log.items(tag, place, end)
        went_back = False
        while item := next(items, None):
            number, note, body, whole, place, end = item
            parts = unpack_event(number, note, body)
            if parts is None:
                continue
            previous, stored_writer, details, payload = parts
            if stored_writer is not None:
                bearer, writer = number, stored_writer
            if number < first:
                continue
            if previous >= first:
                break
            if number > last:
                return events
            its_bearer = number - (note & DISTANCE)
            if bearer != its_bearer and not went_back:
                went_back = True
                items = log.items(tag, log.locate(tag, its_bearer))
                continue
            if bearer != its_bearer or not whole:
                break
            if payload or details:
                events.append(build(number, payload, writer, details))
            first = number + 1
            if first > last or len(events) == limit:
                if len(log.cursors) >= _MAX_CURSORS:
                    log.cursors.popitem()
                log.cursors[tag] = first, place, end, bearer, writer
                return events
        raise unreadable_event(first, entry.name)

    def bytes_up_to(self, last: int) -> "Steps":
        """The size of the live events up to `last`, from the nearest known size."""
        log, entry = self._log, self._entry
        nearest, size = entry.deleted_to, 0
        for number, known_size in (
            (entry.highest, entry.event_bytes),
            (entry.expendable_to, entry.expendable_bytes),
            (entry.counted_to, entry.counted_bytes),
        ):
            if number > entry.deleted_to and abs(number - last) < abs(nearest - last):
                nearest, size = number, known_size
        if nearest != last:
            sign = 1 if nearest < last else -1
            low, high = min(nearest, last), max(nearest, last)
            for _, record in log.walk(entry.tag, log.locate(entry.tag, low + 1)):
                if record.number > high:
                    break
                if record.number > low:
                    size += sign * event_size(record)
                if record.number % 256 == 0:
                    yield
        return min(max(size, 0), entry.event_bytes)

    def state_without(self, last: int, size: int, near_key: int = -1) -> Item:
        """The id's state once its events up to `last`, of `size` bytes, are deleted.

        The next event may lie in the block with the key `near_key`.
        """
        log, entry = self._log, self._entry
        expendable = 0, 0
        if last < entry.expendable_to:
            size = min(size, entry.expendable_bytes)
            expendable = entry.expendable_to, entry.expendable_bytes - size
        reach = 0
        if last < entry.highest:
            reach = DISTANCE
            place = log.locate(entry.tag, last + 1, near_key)
            for _, record in log.walk(entry.tag, place):
                if record.number > last and not record.flags & CONTINUED:
                    bearer = record.number - (record.note & DISTANCE)
                    reach = max(last + 1 - bearer, 0)
                    break
        return entry.state(
            None, last, entry.event_bytes - size, None, expendable, reach
        )

    def evict_oldest(self, latest_place: "int | None" = None) -> "Steps":
        """Delete about a block of the oldest expendable events, and return its place.

        Nothing is deleted if they lie beyond `latest_place`.
        """
        log, entry = self._log, self._entry
        first = log.locate(entry.tag, entry.deleted_to + 1, entry.oldest_key)
        last, size = entry.expendable_to, 0
        # The place that is to be emptied, and the size of the events up to its end.
        emptied = place = first
        enough = -1
        for place, record in log.walk(entry.tag, first):
            # Unpacked, since a board finds a named field slowly.
            _, _, flags, _, _, note, number, body = record
            if number > last:
                break
            if number > entry.deleted_to:
                if size < PIECE:
                    if not size and latest_place is not None and place > latest_place:
                        return place
                    emptied = place
                elif place > emptied and not flags & CONTINUED:
                    enough = size if enough < 0 else enough
                    # Stop just before an event that stores the writer id, if one is near.
                    if not note & DISTANCE or size > enough + PIECE:
                        last = number - 1
                        break
                size += len(body) + (0 if flags & CONTINUED else OVERHEAD)
        if last == entry.expendable_to:
            size = entry.expendable_bytes
        # An earlier block may have stayed only for a writer id that these events needed.
        bearer = max(entry.deleted_to + 1 - entry.reach, 1)
        start = min(log.locate(entry.tag, bearer) if entry.reach else first, first)
        entry.oldest_key = log.key_at(place)
        state = yield self.state_without, last, size, entry.oldest_key
        yield log.append([state])
        entry.counted_bytes -= size
        for block in log.order[start : place + 1]:
            log.live[block] = 0
        log.hand = log.key_at(max(first - 1, 0))
        return emptied
