"""Snapshots in a JetStream stream, which all members of a cluster share."""

import struct

from perdure import codec
from perdure.nats.store import StoreStream
from perdure.persistence.errors import SnapshotError
from perdure.persistence.stores import SnapshotStore, decode_snapshot
from perdure.persistence.values import SnapshotMetadata, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.future import Future
    from perdure.nats.client import NatsClient
    from perdure.nats.jetstream import Steps
    from perdure.persistence.values import Snapshot

const = int  # MicroPython's compiler inlines these, so that they take no heap.
_TRIES = const(8)
_HEADER_END = const(40)
# The number, the timestamp, the highest number saved so far, the metadata's length.
# The third lets the last message show that it is the latest, without a search.
_HEADER = ">QqQI"


class NatsSnapshotStore(SnapshotStore):
    """Keeps snapshots in the stream `<namespace>-snapshots`. See `NatsJournal`."""

    def __init__(
        self,
        client: "NatsClient",
        namespace: str = "perdure",
        replicas: int = 1,
        timeout_ms: "int | None" = None,
    ) -> None:
        self._stream = StoreStream(
            client, namespace, "snapshots", replicas, timeout_ms, b"PDS", SnapshotError
        )
        self.call_timeout_ms = self._patience_ms = self._stream.patience_ms

    def attach(self, system: object) -> None:
        self._stream.serve_actors()

    def save_snapshot(self, metadata: SnapshotMetadata, data: object) -> "Future[None]":
        return self._stream.run(self._save(metadata, data))

    def load_snapshot(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[Snapshot | None]":
        return self._stream.run(self._load(persistence_id, criteria))

    def delete_snapshot(self, metadata: SnapshotMetadata) -> "Future[None]":
        number, timestamp = metadata.sequence_nr, metadata.timestamp
        criteria = SnapshotSelectionCriteria(number, min_sequence_nr=number)
        if timestamp:
            criteria.min_timestamp = criteria.max_timestamp = timestamp
        return self.delete_snapshots(metadata.persistence_id, criteria)

    def delete_snapshots(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[None]":
        return self._stream.run(self._delete(persistence_id, criteria))

    def _save(self, metadata: SnapshotMetadata, data: object) -> "Steps[None]":
        name, number = metadata.persistence_id, metadata.sequence_nr
        try:
            extra, encoded = codec.encode(metadata.metadata), codec.encode(data)
        except codec.CodecError as error:
            raise SnapshotError("a snapshot of %r: %s" % (name, error))
        place, top = yield from self._add(metadata, extra, encoded)
        if number <= top:
            same = SnapshotSelectionCriteria(number, min_sequence_nr=number)
            yield from self._search(name, same, place)

    def _delete(self, name: str, criteria: SnapshotSelectionCriteria) -> "Steps[None]":
        stream = self._stream
        found = yield from stream.last(stream.subject(name))
        if found:
            place, fields, found = found[0], stream.fields(found, _HEADER), None
            if _fits(criteria, fields):
                # Without its last message, a subject looks empty to a 2.10 server.
                place, _ = yield from self._add(SnapshotMetadata(name, 0), b"", b"")
            yield from self._search(name, criteria, place)

    def _add(
        self, metadata: SnapshotMetadata, extra: bytes, encoded: bytes
    ) -> "Steps[tuple[int, int]]":
        """Gives the new message's place, and the highest number before it, or -1."""
        stream, name = self._stream, metadata.persistence_id
        subject, number = stream.subject(name), metadata.sequence_nr
        for _ in range(_TRIES):
            found = yield from stream.last(subject)
            fence = found[0] if found else 0
            fields = found and stream.fields(found, _HEADER)
            if found and not fields:
                found = yield from self._search(name, SnapshotSelectionCriteria(), 0)
                fields = found and stream.fields(found, _HEADER)
            top, found = fields[2] if fields else -1, None
            start = number, metadata.timestamp, max(top, number), len(extra)
            body = struct.pack(_HEADER, *start) + extra + encoded
            place = yield from stream.add(subject, body, fence)
            if place:
                return place, top
        raise SnapshotError("another writer keeps saving snapshots of %r" % name)

    def _load(
        self, name: str, criteria: SnapshotSelectionCriteria
    ) -> "Steps[Snapshot | None]":
        stream = self._stream
        found = yield from stream.last(stream.subject(name))
        fields: Any = found and stream.fields(found, _HEADER)
        if found and not (_fits(criteria, fields) and fields[0] == fields[2]):
            found = yield from self._search(name, criteria, 0)
        if not found:
            return None
        fields = stream.fields(found, _HEADER)
        metadata, end = SnapshotMetadata(name, *fields[:2]), _HEADER_END + fields[3]
        metadata.metadata = decode_snapshot(metadata, found[1][_HEADER_END:end]).data
        return decode_snapshot(metadata, found[1][end:])

    def _search(
        self, name: str, criteria: SnapshotSelectionCriteria, delete_before: int
    ) -> "Steps[Any]":
        """Delete the matches before a place. With 0, return the highest match."""
        stream, subject = self._stream, self._stream.subject(name)
        place, best, highest = 0, None, 0
        while True:
            found = yield from stream.next(subject, place + 1)
            if not found or 0 < delete_before <= found[0]:
                return best
            place, fields = found[0], stream.fields(found, _HEADER)
            fits = _fits(criteria, fields)
            if not delete_before:
                if fits and fields[0] >= highest:
                    best, highest = found, fields[0]
            elif fits or fields and not fields[3]:
                yield from stream.remove(place)
            found = None


def _fits(criteria: SnapshotSelectionCriteria, fields: "Any") -> object:
    """A message without metadata is no snapshot. It only keeps the subject's fence."""
    return fields and fields[3] and criteria.matches(SnapshotMetadata("", *fields[:2]))
