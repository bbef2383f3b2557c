"""A journal in a JetStream stream, which all members of a cluster share.

An id's subject has three kinds of message. A write holds events. A marker names a new
owner, or deletes events. A bar names a new owner too, but is stored unconditionally, so
that it stops a busy writer. `jetstream` explains `seq` and `fence`.
"""

import struct
from collections import namedtuple

from perdure import codec
from perdure.future import ready
from perdure.nats.errors import JetStreamError, MessageTooLarge
from perdure.nats.jetstream import FULL, OVER_SIZE_LIMIT, untoken
from perdure.nats.store import HEADER_AT, MAX_TRIES, NatsStore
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
    from typing import Any, Callable

    from perdure.future import Future
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps, StoredMessage, T
    from perdure.persistence.values import PersistentRepr

_BAR = -1  # In place of a count of events.
_IDS_LISTED_AT_ONCE = 8
# How many events one reclaim deletes. A message goes only with all of its events.
_MIN_RECLAIMED = 64
_MAX_RECLAIMED = 1024
_RECLAIM_SAMPLES = 64
_IDS_CACHED = 16 if MICROPYTHON else 16384
_BATCH_BYTES = 3072 if MICROPYTHON else 1 << 22

_LAYOUT = ">QQQiHH"
_OWNER_AT = HEADER_AT + 32
# `previous` is the id's highest number before this message. In a bar it is the `seq`
# of the last message known to have numbers, or 0.
_Header = namedtuple(
    "_Header",
    ("previous", "highest", "deleted_to", "events", "owner_size", "writer_size"),
)


class _Head:
    """An id's state. Each write and marker repeats all of it."""

    seq = 0  # Of the last write or marker.
    fence = 0  # The `seq` of the subject's last message, whoever wrote it.
    highest = deleted_to = 0
    # The `writer_uuid` of the last claim, and that of the last event.
    owner = writer = b""
    markers: "tuple[int, ...]" = ()  # The `seq` of those after the last write.
    subject: str


class NatsJournal(NatsStore, Journal):
    """Keeps events in the stream `<namespace>-journal`, which it makes if need be.

    A call retries through reconnections and elections for `timeout_ms`. With None that
    is 15 s, and for as long as it takes once a system's actors use the journal.
    """

    shared = True
    working_bytes = 5120
    _kind, _magic, _error_type = "journal", b"PDJ", JournalError
    _share = 4
    _reclaiming: "Future[bool]" = ready(False)

    def __init__(
        self,
        client: "NatsClient",
        namespace: str = "perdure",
        replicas: int = 1,
        timeout_ms: "int | None" = None,
    ) -> None:
        super().__init__(client, namespace, replicas, timeout_ms)
        # These two caches only save round trips. The fence catches an entry that is out
        # of date, unless the server was wiped meanwhile and gives out the same `seq`
        # again.
        self._heads: dict[str, _Head] = {}
        # The number at which an id's last replay ended, and the `seq` to go on from.
        self._cursors: dict[str, tuple[int, int]] = {}
        client.connect_listeners.append(self.release_memory)
        client._reclaimers += (self._reclaim,)

    def claim_writer(self, persistence_id: str, writer_uuid: str) -> "Future[int]":
        """From now on, take only events with this `writer_uuid`. Gives `deleted_to`."""
        return self._run(self._claim(persistence_id, writer_uuid.encode()))

    def claimed_by(self, persistence_id: str) -> "Future[str]":
        return self._from_head(persistence_id, lambda head: head.owner.decode())

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        return self._from_head(persistence_id, lambda head: head.highest)

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        return self._from_head(persistence_id, lambda head: head.deleted_to)

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        return self._run(self._write(messages, after))

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        steps = self._replay(persistence_id, from_sequence_nr, to_sequence_nr, max, 0)
        return self._run(steps)

    def replay_batch(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        first, last = from_sequence_nr, to_sequence_nr
        return self._run(self._replay(persistence_id, first, last, max, _BATCH_BYTES))

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._run(self._delete(persistence_id, to_sequence_nr))

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        return self._run(self._set_expendable(persistence_id, to_sequence_nr))

    def persistence_ids(self) -> "Future[list[str]]":
        return self._run(self._list_ids())

    def release_memory(self) -> bool:
        self._heads.clear()
        self._cursors.clear()
        return bool(self._client._requests)

    def _write_copies(
        self, messages: "list[PersistentRepr]", after: "int | None"
    ) -> "Future[None]":
        """Write for an outbox, with no check of the owner: each boot is another
        writer."""
        return self._run(self._write(messages, after, check_owner=False))

    def _header(self, message: "StoredMessage | None") -> "_Header | None":
        numbers = self._unpack(message, _LAYOUT)
        return _Header(*numbers) if numbers else None

    def _from_head(self, name: str, pick: "Callable[[_Head], T]") -> "Future[T]":
        def steps() -> "Steps[T]":
            return pick((yield from self._read_head(name)))

        return self._run(steps())

    def _read_head(self, name: str) -> "Steps[_Head]":
        stream, head = self._stream, _Head()
        head.subject = self._subject(name)
        message = yield from stream.last(head.subject)
        header = self._header(message)
        # A bar or a foreign message has no numbers, so those before it are read too.
        is_scanning = message and (not header or header.events == _BAR)
        if is_scanning:
            start = header.previous if header else 0
            message = yield from stream.next(head.subject, start or 1)
            header = self._header(message)
        while message:
            head.fence = seq = message.seq
            if header:
                writer_at = _OWNER_AT + header.owner_size
                head.owner = message.data[_OWNER_AT:writer_at]
                head.markers = () if header.events > 0 else head.markers[-8:] + (seq,)
                if header.events != _BAR:
                    head.seq = seq
                    head.highest, head.deleted_to = header.highest, header.deleted_to
                    head.writer = message.data[
                        writer_at : writer_at + header.writer_size
                    ]
            message.data = b""
            if not is_scanning:
                break
            message = yield from stream.next(head.subject, seq + 1)
            header = self._header(message)
        return head

    def _write(
        self,
        messages: "list[PersistentRepr]",
        after: "int | None",
        check_owner: bool = True,
    ) -> "Steps[None]":
        if not messages:
            return
        last = messages[-1]
        name, writer = last.persistence_id, last.writer_uuid.encode()
        head, was_sent = self._heads.pop(name, None), False
        for _ in range(MAX_TRIES):
            is_cached = head is not None
            head = head or (yield from self._read_head(name))
            try:
                if check_owner and head.owner and head.owner != writer:
                    raise SequenceMismatch("another writer has claimed %r" % name)
                check_write(messages, head.highest, after)
                header = _pack_header(head, last.sequence_nr, len(messages), writer)
                body = header + _pack_events(messages)
                seq = yield from self._append(head.subject, body, head.fence)
                if seq:
                    head.fence, head.highest = seq, last.sequence_nr
                    return _cache(self._heads, name, head)
                was_sent = True
            except SequenceMismatch:
                if was_sent and head.deleted_to >= messages[0].sequence_nr:
                    break  # It may have been stored, and deleted since.
                if not is_cached:
                    raise
            except (codec.CodecError, MessageTooLarge) as error:
                raise WriteRejected("a write of %r: %s" % (name, error))
            except JetStreamError as error:
                if error.code in FULL or error.code == OVER_SIZE_LIMIT:
                    kind = JournalFull if error.code in FULL else WriteRejected
                    raise kind("a write of %r: %s" % (name, error))
                raise
            head = None
        raise _contended(name)

    def _claim(self, name: str, owner: bytes) -> "Steps[int]":
        for tries in range(MAX_TRIES):
            head = yield from self._read_head(name)
            head.owner = owner
            if (yield from self._add_marker(name, head, True)):
                return head.deleted_to
            if tries % 2 == 0:
                # A busy writer would win every race for the fence, so a bar stops it.
                bar = struct.pack(_LAYOUT, head.seq, 0, 0, _BAR, len(owner), 0) + owner
                yield from self._append(head.subject, bar, None)
        raise _contended(name)

    def _delete(self, name: str, to_sequence_nr: int) -> "Steps[None]":
        for tries in range(MAX_TRIES):
            head = yield from self._read_head(name)
            deleted_to = min(to_sequence_nr, head.highest)
            if deleted_to <= head.deleted_to:
                return
            head.deleted_to = deleted_to
            try:
                seq = yield from self._add_marker(name, head, False)
            except JetStreamError as error:
                if error.code not in FULL or tries == MAX_TRIES - 1:
                    raise
                # The marker itself needs room, so the events have to go first.
                yield from self._purge(head.subject, deleted_to, head.seq)
                continue
            if seq:
                return (yield from self._purge(head.subject, deleted_to, seq))
        raise _contended(name)

    def _add_marker(self, name: str, head: _Head, may_reclaim: bool) -> "Steps[int]":
        """Store `head`, and remove the markers that this one replaces. Gives its `seq`,
        or 0 if another write came first."""
        marker = _pack_header(head, head.highest, 0, head.writer)
        seq = yield from self._append(head.subject, marker, head.fence, may_reclaim)
        if seq:
            head.fence = seq
            _cache(self._heads, name, head)
            for replaced in head.markers:
                yield from self._stream.remove(replaced)
        return seq

    def _purge(self, subject: str, deleted_to: int, last_seq: int) -> "Steps[None]":
        """Remove the messages before `last_seq` that hold only deleted events."""
        seq = yield from self._seek(subject, deleted_to + 1, last_seq)
        if seq > 1:  # To the server, 1 means all.
            yield from self._stream.api("STREAM.PURGE", {"filter": subject, "seq": seq})

    def _replay(
        self, name: str, number: int, last: int, limit: int, enough_bytes: int
    ) -> "Steps[list[PersistentRepr]]":
        """It ends early once it has read `enough_bytes`, unless that is 0."""
        head = yield from self._read_head(name)
        number, last = max(number, head.deleted_to + 1), min(last, head.highest)
        events: list[PersistentRepr] = []
        if number > last:
            return events
        # No message before `seq` has an event from `known` on.
        known, seq = self._cursors.pop(name, (0, 1))
        if not known or known > number:
            known, seq = head.deleted_to + 1, 1
        if number - known > 8:  # Too far to read through.
            seq = yield from self._seek(head.subject, number, head.seq)
        size = 0
        while number <= last and len(events) < limit:
            if events and size >= enough_bytes > 0:
                break
            message, header = yield from self._next(head.subject, seq)
            if not message or header.previous >= number:
                head = yield from self._read_head(name)
                if head.deleted_to < number:
                    raise JournalError("the server has lost %d of %r" % (number, name))
                number = head.deleted_to + 1
                continue
            size += len(message.data)
            up_to = min(last, number + limit - len(events) - 1)
            number = _unpack_events(name, message.data, header, number, up_to, events)
            seq, message.data = message.seq + (number > header.highest), b""
        _cache(self._cursors, name, (number, seq))
        return events

    def _next(
        self, subject: str, seq: int
    ) -> "Steps[tuple[StoredMessage | None, Any]]":
        """The first write or marker from `seq` on, and its header."""
        while True:
            message = yield from self._stream.next(subject, seq)
            header = self._header(message)
            if not message or header and header.events != _BAR:
                return message, header
            seq = message.seq + 1

    def _seek(self, subject: str, number: int, high: int) -> "Steps[int]":
        """The `seq`, `high` at most, before which all events are below `number`."""
        low = probe = 1
        while low < high:
            message, header = yield from self._next(subject, probe)
            if message and message.seq < high and header.highest < number:
                low = message.seq + 1
            else:
                high = probe
            probe = (low + high) // 2
        return low

    def _list_ids(self) -> "Steps[list[str]]":
        info = yield from self._stream.api("STREAM.INFO", {"subjects_filter": ">"})
        subjects = info["state"].get("subjects", ())
        if info.get("total", 0) > len(subjects):
            raise JournalError("%s has too many ids to list" % self._stream.name)
        names = [untoken(subject[len(self._prefix) :]) for subject in subjects]
        ids = sorted([name for name in names if name is not None])
        found = []
        # An id that was only claimed has a subject too, and is left out.
        for at in range(0, len(ids), _IDS_LISTED_AT_ONCE):
            some = ids[at : at + _IDS_LISTED_AT_ONCE]
            for name, highest in zip(some, list(map(self.highest_sequence_nr, some))):
                if (yield from highest):
                    found.append(name)
        return found

    def _expendable(self, name: str) -> "Steps[int]":
        """The last expendable event's number, stored on the id's subject followed by
        "="."""
        message = yield from self._stream.last(self._subject(name) + "=")
        mark: int
        (mark,) = self._unpack(message, ">Q") or (0,)
        return mark

    def _set_expendable(self, name: str, number: int) -> "Steps[None]":
        subject, keep = self._subject(name) + "=", 0
        before = yield from self._expendable(name)
        if number == before:
            return
        try:
            if number:
                yield from self._append(subject, struct.pack(">Q", number), None)
                keep = 1
        except JetStreamError as error:
            if error.code not in FULL:
                raise
            if number > before:
                # The old, lower mark stays, which is safe. A higher one is purged below.
                return
        yield from self._stream.api("STREAM.PURGE", {"filter": subject, "keep": keep})

    def _reclaim(self, full_stream: "str | None") -> "Future[bool]":
        """Delete some expendable events, of any id. True if there were some."""
        if full_stream not in (None, self._stream.name):
            return ready(False)
        # All callers share one future, or each would delete more events.
        if self._reclaiming.done():
            self._reclaiming = self._run(self._delete_expendable())
        return self._reclaiming

    def _delete_expendable(self) -> "Steps[bool]":
        # A board could not hold the list of ids, so messages are sampled: first the
        # oldest, then others evenly. That finds the ids that take most room soonest.
        state = (yield from self._stream.api("STREAM.INFO"))["state"]
        first, span = state["first_seq"], state["last_seq"] - state["first_seq"] + 1
        shift = int.from_bytes(self._client.system.toolbox.random_bytes(3), "big")
        tried = []
        for sample in range(min(_RECLAIM_SAMPLES, state["messages"])):
            step = sample and (sample * span + shift % span) // min(
                _RECLAIM_SAMPLES, span
            )
            message = yield from self._stream.next(self._prefix + "*", first + step)
            if not message:
                continue
            message.data = b""
            name = untoken(message.subject[len(self._prefix) :].rstrip("="))
            if not name or name in tried:
                continue
            tried.append(name)
            mark = yield from self._expendable(name)
            head = yield from self._read_head(name)
            count = min(mark, head.highest) - head.deleted_to
            if count > 0:
                count = min(count, max(_MIN_RECLAIMED, count // 8), _MAX_RECLAIMED)
                yield from self._delete(name, head.deleted_to + count)
                return True
        return False


def _contended(name: str) -> JournalError:
    return JournalError("another writer keeps changing %r" % name)


def _cache(cache: "dict[str, Any]", name: str, value: object) -> None:
    if len(cache) >= _IDS_CACHED:
        del cache[next(iter(cache))]
    cache[name] = value


def _pack_header(head: _Head, highest: int, events: int, writer: bytes) -> bytes:
    """The header of the message that follows `head`, then its owner and writer."""
    owner = head.owner
    numbers = head.highest, highest, head.deleted_to, events, len(owner), len(writer)
    return struct.pack(_LAYOUT, *numbers) + owner + writer


def _pack_events(events: "list[PersistentRepr]") -> bytes:
    usual = [events[-1].writer_uuid, "", 0, None]
    parts = []
    for event in events:
        details = [event.writer_uuid, event.manifest, event.timestamp, event.metadata]
        extra = b"" if details == usual else codec.encode(details)
        payload = event.encoded_payload()
        parts += [struct.pack(">II", len(payload), len(extra)), payload, extra]
    return b"".join(parts)


def _unpack_events(
    name: str,
    data: bytes,
    header: _Header,
    first: int,
    last: int,
    events: "list[PersistentRepr]",
) -> int:
    """Add the events in the range to `events`. Returns the number to go on from."""
    writer_at = _OWNER_AT + header.owner_size
    at, number = writer_at + header.writer_size, header.highest - header.events + 1
    try:
        writer = data[writer_at:at].decode()
        while number <= min(last, header.highest):
            payload_at = at + 8
            if payload_at >= len(data):
                raise ValueError("it is cut short")
            payload_size, extra_size = struct.unpack_from(">II", data, at)
            extra_at = payload_at + payload_size
            at = extra_at + extra_size
            if at > len(data) or not payload_size:
                raise ValueError("it is cut short")
            if number >= first:
                event = encoded_event(name, number, data[payload_at:extra_at], writer)
                if extra_size:
                    uuid, manifest, timestamp, metadata = codec.decode(
                        data[extra_at:at]
                    )[:4]
                    event = event.replace(
                        writer_uuid=uuid,
                        manifest=manifest,
                        timestamp=timestamp,
                        metadata=metadata,
                    )
                events.append(event)
            number += 1
    except (ValueError, TypeError, LookupError) as error:
        raise JournalError("event %d of %r is unreadable: %s" % (number, name, error))
    return max(first, number)
