"""A journal in a JetStream stream, which all members of a cluster share."""

import struct

from perdure import codec
from perdure._lazy import load
from perdure.future import PENDING, ready
from perdure.nats.errors import JetStreamError, MessageTooLarge
from perdure.nats.jetstream import FULL
from perdure.nats.store import StoreStream
from perdure.persistence.errors import (
    JournalError,
    JournalFull,
    SequenceMismatch,
    WriteRejected,
)
from perdure.persistence.stores import Journal, check_write
from perdure.persistence.values import encoded_event
from perdure.toolbox import MICROPYTHON

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.future import Future
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps
    from perdure.persistence.values import PersistentRepr

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_TRIES = const(8)
_HEADER_END = const(44)
# In place of a count: this message only bars the way to all but its owner.
_BAR = const(-1)
# The highest number before and after this message, the highest deleted, the count of
# events, and the lengths of the owner's and the latest writer's names.
_HEADER = ">QQQiHH"
_DETAILS = "writer_uuid manifest timestamp metadata"
_IDS_CACHED = 16 if MICROPYTHON else 16384
_BATCH_BYTES = 3072 if MICROPYTHON else 1 << 22


class _Head:
    """Where an id stands. Each message repeats all of it, so the last one tells."""

    place = 0  # Of that message.
    fence = 0  # Of the subject's last message, whoever wrote it.
    highest = deleted_to = 0
    owner = writer = b""
    _markers: "tuple[int, ...]" = ()  # The places of those after the last events.
    subject: str


class NatsJournal(Journal):
    """Keeps events in the stream `<namespace>-journal`, which it makes if need be.

    A call tries on through reconnections and elections for `timeout_ms`. With None
    that is 15 s, and for as long as it takes once a system's actors use the journal.
    """

    shared = True
    # The heap that one actor's recovery, or its write and a snapshot, take on a board.
    _working_bytes = 5120
    _reclaiming: "Future[bool]" = ready(False)

    def __init__(
        self,
        client: "NatsClient",
        namespace: str = "perdure",
        replicas: int = 1,
        timeout_ms: "int | None" = None,
    ) -> None:
        self._stream = StoreStream(
            client, namespace, "journal", replicas, timeout_ms, b"PDJ", JournalError
        )
        self.call_timeout_ms = self._patience_ms = self._stream.patience_ms
        # Both only save round trips. The fence catches an entry that is out of date.
        self._heads: dict[str, _Head] = {}
        self._cursors: dict[str, tuple[int, int]] = {}
        # Unless the server was wiped meanwhile, and gives out the same places again.
        client._on_connect += self._heads.clear, self._cursors.clear
        client._reclaimers += (self._reclaim,)

    def claim_writer(self, persistence_id: str, writer_uuid: str) -> "Future[int]":
        """From now on, take only events with this `writer_uuid`. Gives `deleted_to`."""
        return self._stream.run(self._mark(persistence_id, writer_uuid.encode(), 0))

    def attach(self, system: object) -> None:
        self._stream.serve_actors()

    def claimed_by(self, persistence_id: str) -> "Future[str]":
        def steps() -> "Steps[str]":
            return (yield from self._head(persistence_id)).owner.decode()

        return self._stream.run(steps())

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        return self._stream.run(self._write(messages, after, True))

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        return self._replay_some(
            persistence_id, from_sequence_nr, to_sequence_nr, max, 0
        )

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._stream.run(self._mark(persistence_id, None, to_sequence_nr))

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._stream.run(self._set_expendable(persistence_id, to_sequence_nr))

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return self._stream.run(self._number(persistence_id, True))

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return self._stream.run(self._number(persistence_id, False))

    def persistence_ids(self) -> "Future[list[str]]":
        from perdure.nats.listing import persistence_ids

        return self._stream.run(persistence_ids(self))

    def _shed(self) -> bool:
        """For a member that is short of heap. True if calls under way hold more."""
        self._heads.clear()
        self._cursors.clear()
        return bool(self._stream.client._requests)

    def _reclaim(self, full_stream: object) -> "Future[bool]":
        if full_stream and getattr(full_stream, "name", "") != self._stream.name:
            return ready(False)
        # One for all who wait, or each would delete its share.
        if self._reclaiming._value is not PENDING:
            module = load("perdure.nats", "reclaim", ())
            self._reclaiming = self._stream.run(module.reclaim(self))
        return self._reclaiming

    def _expendable(self, name: str) -> "Steps[int]":
        found = yield from self._stream.last(self._stream.subject(name) + "=")
        fields = found and self._stream.fields(found, ">Q")
        mark: int = fields[0] if fields else 0
        return mark

    def _set_expendable(self, name: str, number: int) -> "Steps[None]":
        stream, keep = self._stream, 0
        subject = stream.subject(name) + "="
        before = yield from self._expendable(name)
        if number == before:
            return
        try:
            if number:
                yield from stream.add(subject, struct.pack(">Q", number), None)
                keep = 1
        except JetStreamError as error:
            if error.code not in FULL:
                raise
            if number > before:
                return  # A mark that is too low loses nothing, and nor does none.
        yield from stream.api("STREAM.PURGE", {"filter": subject, "keep": keep})

    def _replay_some(
        self, name: str, first: int, last: int, limit: int, enough: int = _BATCH_BYTES
    ) -> "Future[list[PersistentRepr]]":
        """Ends early once it has read `enough` bytes, unless that is 0."""
        return self._stream.run(self._replay(name, first, last, limit, enough))

    replay_batch, release_memory, working_bytes = _replay_some, _shed, _working_bytes

    def _number(self, name: str, highest: bool) -> "Steps[int]":
        head = yield from self._head(name)
        return head.highest if highest else head.deleted_to

    def _head(self, name: str) -> "Steps[_Head]":
        stream = self._stream
        head = _Head()
        head.subject = stream.subject(name)
        found = yield from stream.last(head.subject)
        fields = found and stream.fields(found, _HEADER)
        searching = found and (not fields or fields[3] == _BAR)
        if searching:
            # A bar says where to start reading up to it. A stranger's message does not.
            found = yield from stream.next(head.subject, fields and fields[0] or 1)
        while found:
            head.fence = place = found[0]
            fields = stream.fields(found, _HEADER)
            if fields:
                at = _HEADER_END + fields[4]
                head.owner = found[1][_HEADER_END:at]
                head._markers = () if fields[3] > 0 else head._markers[-8:] + (place,)
                if fields[3] != _BAR:
                    head.place = place
                    head.highest, head.deleted_to = fields[1:3]
                    head.writer = found[1][at : at + fields[5]]
            found.clear()
            if searching:
                found = yield from stream.next(head.subject, place + 1)
        return head

    def _write(
        self, messages: "list[PersistentRepr]", after: "int | None", as_owner: bool
    ) -> "Steps[None]":
        if not messages:
            return
        last = messages[-1]
        name, writer = last.persistence_id, last.writer_uuid.encode()
        head, tried = self._heads.pop(name, None), False
        for _ in range(_TRIES):
            cached = head
            head = head or (yield from self._head(name))
            try:
                if as_owner and head.owner and head.owner != writer:
                    raise SequenceMismatch("another writer has claimed %r" % name)
                check_write(messages, head.highest, after)
                numbers = head.highest, last.sequence_nr, head.deleted_to, len(messages)
                body = _header(numbers, head.owner, writer) + _pack(messages)
                place = yield from self._stream.add(head.subject, body, head.fence)
                if place:
                    head.fence, head.highest = place, last.sequence_nr
                    return _remember(self._heads, name, head)
                tried = True
            except SequenceMismatch:
                if tried and head.deleted_to >= messages[0].sequence_nr:
                    break  # It may have been stored, and deleted since.
                if not cached:
                    raise
            except (codec.CodecError, MessageTooLarge) as error:
                raise WriteRejected("a write of %r: %s" % (name, error))
            except JetStreamError as error:
                if error.code in FULL or error.code == 10054:  # Over its size limit.
                    kind = WriteRejected if error.code == 10054 else JournalFull
                    raise kind("a write of %r: %s" % (name, error))
                raise
            head = None
        raise JournalError("another writer keeps changing %r" % name)

    def _mark(self, name: str, owner: "bytes | None", delete_to: int) -> "Steps[Any]":
        """Add a marker that names a new `owner`, or else that deletes events."""
        stream = self._stream
        for tries in range(_TRIES):
            head = yield from self._head(name)
            highest, subject = head.highest, head.subject
            deleted_to = max(head.deleted_to, min(delete_to, highest))
            if owner is None and deleted_to == head.deleted_to:
                return None
            head.owner = head.owner if owner is None else owner
            body = _header((highest, highest, deleted_to, 0), head.owner, head.writer)
            try:
                options = {"reclaims": 0} if owner is None else {}
                place = yield from stream.add(subject, body, head.fence, **options)
            except JetStreamError as error:
                if owner is not None or error.code not in FULL or tries == _TRIES - 1:
                    raise
                # The marker itself needs room, so the events have to go first.
                yield from self._purge(subject, deleted_to, head.place)
                continue
            if place:
                break
            if owner and not tries & 1:
                # A busy writer would win every race, so it is stopped out of turn.
                body = _header((head.place, 0, 0, _BAR), owner, b"")
                yield from stream.add(subject, body, None)
        else:
            raise JournalError("another writer keeps changing %r" % name)
        head.fence, head.deleted_to = place, deleted_to
        _remember(self._heads, name, head)
        for marker in head._markers:
            yield from stream.remove(marker)
        if owner is not None:
            return deleted_to
        yield from self._purge(subject, deleted_to, place)
        return None

    def _purge(self, subject: str, deleted_to: int, last_place: int) -> "Steps[None]":
        place = yield from self._seek(subject, deleted_to + 1, last_place)
        if place > 1:  # To the server, 1 means all.
            yield from self._stream.api(
                "STREAM.PURGE", {"filter": subject, "seq": place}
            )

    def _replay(
        self, name: str, number: int, last: int, limit: int, enough: int
    ) -> "Steps[list[PersistentRepr]]":
        head = yield from self._head(name)
        number, last = max(number, head.deleted_to + 1), min(last, head.highest)
        events: list[PersistentRepr] = []
        if number > last:
            return events
        # No message before `place` has an event from `known` on.
        known, place = self._cursors.pop(name, (0, 1))
        if not known or known > number:
            known, place = head.deleted_to + 1, 1
        if number - known > 8:
            place = yield from self._seek(head.subject, number, head.place)
        size = 0
        while number <= last and len(events) < limit:
            if events and size >= enough > 0:
                break
            found, fields = yield from self._next(head.subject, place)
            if not found or fields[0] >= number:
                deleted_to = yield from self._number(name, False)
                if deleted_to < number:
                    raise JournalError("the server has lost %d of %r" % (number, name))
                number = deleted_to + 1
                continue
            size += len(found[1])
            number = _unpack(name, found[1], fields, number, last, limit, events)
            place = found[0] + (number > fields[1])
            found.clear()
        _remember(self._cursors, name, (number, place))
        return events

    def _next(self, subject: str, place: int) -> "Steps[tuple[Any, Any]]":
        """The next message that has numbers, and those."""
        while True:
            found = yield from self._stream.next(subject, place)
            fields = found and self._stream.fields(found, _HEADER)
            if not found or fields and fields[3] != _BAR:
                return found, fields
            place = found[0] + 1

    def _seek(self, subject: str, number: int, high: int) -> "Steps[int]":
        """The place, `high` at most, before which all events are below `number`."""
        low = probe = 1
        while low < high:
            found, fields = yield from self._next(subject, probe)
            if found and found[0] < high and fields[1] < number:
                low = found[0] + 1
            else:
                high = probe
            probe = (low + high) // 2
        return low


def _remember(cache: "dict[str, Any]", name: str, value: object) -> None:
    if len(cache) >= _IDS_CACHED:
        del cache[next(iter(cache))]
    cache[name] = value


def _header(numbers: "tuple[int, ...]", owner: bytes, writer: bytes) -> bytes:
    return struct.pack(_HEADER, *numbers + (len(owner), len(writer))) + owner + writer


def _pack(events: "list[PersistentRepr]") -> bytes:
    usual = [events[-1].writer_uuid, "", 0, None]
    parts = []
    for event in events:
        more = [event.writer_uuid, event.manifest, event.timestamp, event.metadata]
        extra = b"" if more == usual else codec.encode(more)
        payload = event.encoded_payload()
        parts += [struct.pack(">II", len(payload), len(extra)), payload, extra]
    return b"".join(parts)


def _unpack(
    name: str,
    data: bytes,
    fields: "Any",
    first: int,
    last: int,
    limit: int,
    events: "list[PersistentRepr]",
) -> int:
    """Add the events in the range to `events`. Returns the number to go on from."""
    start = _HEADER_END + fields[4]
    at, number = start + fields[5], fields[1] - fields[3] + 1
    try:
        writer = data[start:at].decode()
        while number <= min(last, fields[1]) and len(events) < limit:
            start = at + 8
            sizes = struct.unpack_from(">II", data, at) if start < len(data) else (0, 0)
            end = start + sizes[0]
            at = end + sizes[1]
            if at > len(data) or end == start:
                raise ValueError("it is cut short")
            if number >= first:
                event = encoded_event(name, number, data[start:end], writer)
                if at > end:
                    more: Any = codec.decode(data[end:at])
                    for index, field in enumerate(_DETAILS.split()):
                        event = event._with(field, more[index])
                events.append(event)
            number += 1
    except (ValueError, TypeError, LookupError) as error:
        raise JournalError("event %d of %r is unreadable: %s" % (number, name, error))
    return max(first, number)
