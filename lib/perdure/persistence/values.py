"""What stores take and give: events with their numbers, snapshots, and criteria."""

from perdure import codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


MAX_SEQUENCE_NR = 0x7FFF_FFFF_FFFF_FFFF
# An id's outbox offsets are one snapshot, under this prefix and the id. A snapshot, since
# a full journal still has room for a small one; one for all, so that it also protects
# the events of an outbox that has not started yet.
OFFSETS_PREFIX = "$outboxes:"

_new = object.__new__
_set = object.__setattr__
_ENCODED: "Any" = object()
_OPTIONAL = ("manifest", "writer_uuid", "timestamp", "metadata", "sender", "deleted")


class PersistentRepr:
    """One event in a journal. Immutable."""

    # Defaults live on the class, so that an instance stores only what differs.
    persistence_id: str
    sequence_nr: int
    payload: "Any"
    manifest = ""
    writer_uuid = ""
    timestamp = 0
    metadata: "Any" = None
    sender: "Any" = None
    deleted = False
    _data: "bytes | None" = None

    def __init__(
        self,
        persistence_id: str = "",
        sequence_nr: int = 0,
        payload: "Any" = None,
        **fields: "Any",
    ) -> None:
        _set(self, "persistence_id", persistence_id)
        _set(self, "sequence_nr", sequence_nr)
        if payload is not _ENCODED:
            _set(self, "payload", payload)
        for name in fields:
            if name not in _OPTIONAL:
                raise TypeError("PersistentRepr has no field %r" % name)
            if fields[name] is not getattr(PersistentRepr, name):
                _set(self, name, fields[name])

    @staticmethod
    def from_encoded(
        persistence_id: str, sequence_nr: int, data: bytes, **fields: "Any"
    ) -> "PersistentRepr":
        """An event whose payload is decoded only if it is read."""
        event = PersistentRepr(persistence_id, sequence_nr, _ENCODED, **fields)
        _set(event, "_data", data)
        return event

    def encoded_payload(self) -> bytes:
        """The payload as `codec.encode` gives it, without encoding it twice."""
        return self._data or codec.encode(self.payload)

    def with_manifest(self, manifest: str) -> "PersistentRepr":
        return self.replace(manifest=manifest)

    def with_metadata(self, metadata: object) -> "PersistentRepr":
        return self.replace(metadata=metadata)

    def replace(self, **fields: "Any") -> "PersistentRepr":
        """A copy with other values for these fields, which may be any but `payload`."""
        copy = _new(PersistentRepr)
        for name, kept in self.__dict__.items():
            _set(copy, name, kept)
        for name in fields:
            if name not in _OPTIONAL and name not in ("persistence_id", "sequence_nr"):
                raise TypeError("PersistentRepr has no field %r to replace" % name)
            _set(copy, name, fields[name])
        return copy

    def _key(self) -> "tuple[Any, ...]":
        place = self.persistence_id, self.sequence_nr
        return place + (self.manifest, self.writer_uuid, self.sender, self.deleted)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, PersistentRepr)
            and self._key() == other._key()
            and bool(self.payload == other.payload)
        )

    def __hash__(self) -> int:
        return hash((self.persistence_id, self.sequence_nr))

    def __repr__(self) -> str:
        return "PersistentRepr(%r, %d)" % (self.persistence_id, self.sequence_nr)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name != "payload":
                raise AttributeError("PersistentRepr has no field %r" % name)
            _set(self, name, codec.decode(self._data))
            return self.payload

        def __setattr__(self, name, value):
            raise AttributeError("a PersistentRepr is immutable")


def encoded_event(name: str, number: int, data: bytes, writer: str) -> PersistentRepr:
    """`from_encoded` for an event with only a `writer_uuid`, in a third of the time."""
    event = _new(PersistentRepr)
    _set(event, "persistence_id", name)
    _set(event, "sequence_nr", number)
    _set(event, "writer_uuid", writer)
    _set(event, "_data", data)
    return event


class SnapshotMetadata:
    """Which snapshot this is. `timestamp` is in milliseconds since 1970."""

    def __init__(
        self,
        persistence_id: str,
        sequence_nr: int,
        timestamp: int = 0,
        metadata: "Any" = None,
    ) -> None:
        self.persistence_id = persistence_id
        self.sequence_nr = sequence_nr
        self.timestamp = timestamp
        self.metadata = metadata

    def with_metadata(self, metadata: object) -> "SnapshotMetadata":
        return SnapshotMetadata(*self._key(), metadata=metadata)

    def _key(self) -> "tuple[str, int, int]":
        return self.persistence_id, self.sequence_nr, self.timestamp

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SnapshotMetadata) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return "SnapshotMetadata(%r, %d, %d)" % self._key()


class Snapshot:
    """A saved state, which is `data`."""

    def __init__(self, metadata: SnapshotMetadata, data: "Any") -> None:
        self.metadata = metadata
        self.data = data


class SnapshotSelectionCriteria:
    """Bounds on a snapshot's number and timestamp, all inclusive."""

    def __init__(
        self,
        max_sequence_nr: int = MAX_SEQUENCE_NR,
        max_timestamp: int = MAX_SEQUENCE_NR,
        min_sequence_nr: int = 0,
        min_timestamp: int = 0,
    ) -> None:
        self.max_sequence_nr = max_sequence_nr
        self.max_timestamp = max_timestamp
        self.min_sequence_nr = min_sequence_nr
        self.min_timestamp = min_timestamp

    @staticmethod
    def latest() -> "SnapshotSelectionCriteria":
        return SnapshotSelectionCriteria()

    @staticmethod
    def none() -> "SnapshotSelectionCriteria":
        # An empty range, so that not even a snapshot numbered 0 matches.
        return SnapshotSelectionCriteria(0, 0, 1, 1)

    def limit(self, max_sequence_nr: int) -> "SnapshotSelectionCriteria":
        """The same criteria, with the highest number lowered to `max_sequence_nr`."""
        highest = min(self.max_sequence_nr, max_sequence_nr)
        return SnapshotSelectionCriteria(
            highest, self.max_timestamp, self.min_sequence_nr, self.min_timestamp
        )

    def matches(self, metadata: SnapshotMetadata) -> bool:
        return (
            self.min_sequence_nr <= metadata.sequence_nr <= self.max_sequence_nr
            and self.min_timestamp <= metadata.timestamp <= self.max_timestamp
        )

    def _key(self) -> "tuple[int, int, int, int]":
        upper = self.max_sequence_nr, self.max_timestamp
        return upper + (self.min_sequence_nr, self.min_timestamp)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SnapshotSelectionCriteria) and self._key() == other._key()
        )


class Recovery:
    """How much of its history an actor recovers. By default, all of it."""

    def __init__(
        self,
        from_snapshot: "SnapshotSelectionCriteria | None" = None,
        to_sequence_nr: int = MAX_SEQUENCE_NR,
        replay_max: int = MAX_SEQUENCE_NR,
    ) -> None:
        self.from_snapshot = from_snapshot or SnapshotSelectionCriteria.latest()
        self.to_sequence_nr = to_sequence_nr
        self.replay_max = replay_max

    @staticmethod
    def default() -> "Recovery":
        return Recovery()

    @staticmethod
    def none() -> "Recovery":
        """No snapshot and no events; new events still follow the stored ones."""
        return Recovery(SnapshotSelectionCriteria.none(), 0, 0)
