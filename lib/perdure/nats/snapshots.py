"""Snapshots in a JetStream stream, which all members of a cluster share."""

import struct
from collections import namedtuple

from perdure import codec
from perdure.nats.store import HEADER_AT, MAX_TRIES, NatsStore
from perdure.persistence.errors import SnapshotError
from perdure.persistence.stores import SnapshotStore, decode_snapshot
from perdure.persistence.values import SnapshotMetadata, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.nats.jetstream import Steps, StoredMessage
    from perdure.persistence.values import Snapshot

_LAYOUT = ">QqQI"
_BODY_AT = HEADER_AT + 28
# `bound` is the highest number saved so far. If the last message has that number it is
# the latest snapshot, and no search is needed. A message with a `metadata_size` of 0
# is a placeholder, which only keeps the subject from becoming empty.
_Header = namedtuple("_Header", ("sequence_nr", "timestamp", "bound", "metadata_size"))


class NatsSnapshotStore(NatsStore, SnapshotStore):
    """Keeps snapshots in the stream `<namespace>-snapshots`. See `NatsJournal`."""

    _kind, _magic, _error_type = "snapshots", b"PDS", SnapshotError
    _share = 8

    def attach(self, system: "ActorSystem") -> None:
        # Beside another journal, a recovery would time out while it waited for NATS.
        if isinstance(system.journal, NatsStore):
            super().attach(system)

    def save_snapshot(self, metadata: SnapshotMetadata, data: object) -> "Future[None]":
        return self._run(self._save(metadata, data))

    def load_snapshot(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[Snapshot | None]":
        return self._run(self._load(persistence_id, criteria))

    def delete_snapshot(self, metadata: SnapshotMetadata) -> "Future[None]":
        criteria = _only(metadata.sequence_nr)
        if metadata.timestamp:
            criteria.min_timestamp = criteria.max_timestamp = metadata.timestamp
        return self.delete_snapshots(metadata.persistence_id, criteria)

    def delete_snapshots(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[None]":
        return self._run(self._delete(persistence_id, criteria))

    def _header(self, message: "StoredMessage | None") -> "_Header | None":
        numbers = self._unpack(message, _LAYOUT)
        return _Header(*numbers) if numbers else None

    def _save(self, metadata: SnapshotMetadata, data: object) -> "Steps[None]":
        name, number = metadata.persistence_id, metadata.sequence_nr
        try:
            extra, state = codec.encode(metadata.metadata), codec.encode(data)
        except codec.CodecError as error:
            raise SnapshotError("a snapshot of %r: %s" % (name, error))
        seq, earlier_bound = yield from self._add(metadata, extra, state)
        if number <= earlier_bound:  # It may replace one with the same number.
            yield from self._remove_matches(name, _only(number), seq)

    def _delete(self, name: str, criteria: SnapshotSelectionCriteria) -> "Steps[None]":
        message = yield from self._stream.last(self._subject(name))
        if message:
            seq, header, message.data = message.seq, self._header(message), b""
            if header and _matches(criteria, header):
                # Without its last message, a subject looks empty to a 2.10 server.
                seq, _ = yield from self._add(SnapshotMetadata(name, 0), b"", b"")
            yield from self._remove_matches(name, criteria, seq)

    def _add(
        self, metadata: SnapshotMetadata, extra: bytes, state: bytes
    ) -> "Steps[tuple[int, int]]":
        """Gives the new message's `seq`, and the bound before it, or -1."""
        name, number = metadata.persistence_id, metadata.sequence_nr
        subject = self._subject(name)
        for _ in range(MAX_TRIES):
            message = yield from self._stream.last(subject)
            fence, header = message.seq if message else 0, self._header(message)
            if message and not header:
                message = yield from self._search(name, SnapshotSelectionCriteria())
                header = self._header(message)
            bound = header.bound if header else -1
            if message:
                message.data = b""
            header = _Header(number, metadata.timestamp, max(bound, number), len(extra))
            body = struct.pack(_LAYOUT, *header) + extra + state
            seq = yield from self._append(subject, body, fence)
            if seq:
                return seq, bound
        raise SnapshotError("another writer keeps saving snapshots of %r" % name)

    def _load(
        self, name: str, criteria: SnapshotSelectionCriteria
    ) -> "Steps[Snapshot | None]":
        message = yield from self._stream.last(self._subject(name))
        header = self._header(message)
        if message and not (
            header and header.sequence_nr == header.bound and _matches(criteria, header)
        ):
            message.data = b""
            message = yield from self._search(name, criteria)
            header = self._header(message)
        if not message or not header:
            return None
        data, state_at = message.data, _BODY_AT + header.metadata_size
        metadata = SnapshotMetadata(name, header.sequence_nr, header.timestamp)
        metadata.metadata = decode_snapshot(metadata, data[_BODY_AT:state_at]).data
        return decode_snapshot(metadata, data[state_at:])

    def _search(
        self, name: str, criteria: SnapshotSelectionCriteria
    ) -> "Steps[StoredMessage | None]":
        """The last of the matches that have the highest number."""
        subject, seq, best, highest = self._subject(name), 0, None, 0
        while message := (yield from self._stream.next(subject, seq + 1)):
            seq, header = message.seq, self._header(message)
            if header and header.sequence_nr >= highest and _matches(criteria, header):
                best, highest = message, header.sequence_nr
            else:
                message.data = b""
        return best

    def _remove_matches(
        self, name: str, criteria: SnapshotSelectionCriteria, before_seq: int
    ) -> "Steps[None]":
        """Placeholders before `before_seq` go too."""
        subject, seq = self._subject(name), 0
        while True:
            message = yield from self._stream.next(subject, seq + 1)
            if not message or message.seq >= before_seq:
                return
            seq, header, message.data = message.seq, self._header(message), b""
            if header and (not header.metadata_size or _matches(criteria, header)):
                yield from self._stream.remove(seq)


def _only(sequence_nr: int) -> SnapshotSelectionCriteria:
    return SnapshotSelectionCriteria(sequence_nr, min_sequence_nr=sequence_nr)


def _matches(criteria: SnapshotSelectionCriteria, header: _Header) -> object:
    metadata = SnapshotMetadata("", header.sequence_nr, header.timestamp)
    return header.metadata_size and criteria.matches(metadata)
