"""The contracts of a journal and a snapshot store, and the checks that all share.

Every method but `room` returns a future, and reports errors through it.
`check_journal` and `check_snapshot_store` in `perdure.testkit` test a store against
these contracts.
"""

from perdure import codec
from perdure.future import ready
from perdure.persistence.errors import (
    CorruptSnapshot,
    SequenceMismatch,
    SnapshotError,
)
from perdure.persistence.values import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.system import ActorSystem
    from perdure.future import Future
    from perdure.persistence.values import (
        PersistentRepr,
        SnapshotMetadata,
        SnapshotSelectionCriteria,
    )


class Journal:
    """Keeps each persistence id's events, in order. Bounds are inclusive.

    A shared journal may add `claim_writer(persistence_id, writer_uuid)`, which each
    recovery calls first. Its future gives `deleted_to`, once no other can write the id.
    """

    # True if every member of a cluster reaches the same events.
    shared = False

    def attach(self, system: "ActorSystem") -> None:
        """Called once, when a system starts to use this journal."""

    def write_messages(
        self, messages: "list[PersistentRepr]", after: "int | None" = None
    ) -> "Future[None]":
        """Store one id's events, all or none, if `check_write` allows it.

        Fail with `WriteRejected` only when certainly nothing was stored.
        """
        raise NotImplementedError

    def replay_messages(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        """The first `max` events in the range that are not deleted."""
        raise NotImplementedError

    def delete_messages_to(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        """Delete events up to this number. The highest number stays as it is."""
        raise NotImplementedError

    def mark_expendable(
        self, persistence_id: str, to_sequence_nr: int
    ) -> "Future[None]":
        """Let the journal delete events up to this number, oldest first, whenever a
        write of any id needs their room. A later mark replaces it, also a lower one.

        A journal may ignore it: retention then deletes them after each `JournalFull`.
        """
        return ready(None)

    def room(self, persistence_id: str) -> "int | None":
        """About how many bytes of events the id can still write, if expendable events
        make way. None if that is unknown or unlimited. It must be cheap."""
        return None

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        """The highest number ever stored, or 0."""
        raise NotImplementedError

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        """The highest number deleted, or 0. Never above the highest stored."""
        raise NotImplementedError

    def persistence_ids(self) -> "Future[list[str]]":
        """Every id that has stored an event, sorted. Only the read side needs it."""
        raise NotImplementedError


class SnapshotStore:
    """Keeps snapshots by persistence id and sequence number."""

    def save_snapshot(
        self, metadata: "SnapshotMetadata", data: object
    ) -> "Future[None]":
        """Store `data`, replacing any snapshot with the same id and number."""
        raise NotImplementedError

    def load_snapshot(
        self, persistence_id: str, criteria: "SnapshotSelectionCriteria"
    ) -> "Future[Snapshot | None]":
        """The match with the highest number. `CorruptSnapshot` if it is damaged."""
        raise NotImplementedError

    def delete_snapshot(self, metadata: "SnapshotMetadata") -> "Future[None]":
        """Delete one snapshot, if it exists. A timestamp of 0 matches any."""
        raise NotImplementedError

    def delete_snapshots(
        self, persistence_id: str, criteria: "SnapshotSelectionCriteria"
    ) -> "Future[None]":
        raise NotImplementedError


def check_write(
    messages: "list[PersistentRepr]", highest: int, after: "int | None" = None
) -> None:
    """Raise `SequenceMismatch` unless `messages` may follow the id's `highest`.

    A writer states the highest number that it knows of in `after`, which fences off
    a second writer and lets the first skip numbers on purpose.
    """
    if not messages:
        return
    name = messages[0].persistence_id
    expected = first = messages[0].sequence_nr
    for message in messages:
        if message.persistence_id != name or message.sequence_nr != expected:
            raise SequenceMismatch(
                "one write holds consecutive events of one id: expected %d of %r, "
                "not %r" % (expected, name, message)
            )
        expected += 1
    if after is None:
        after = first - 1
    if first <= highest or after != highest:
        raise SequenceMismatch(
            "event %d of %r was meant to follow %d, but the journal is at %d. "
            "Is there a second writer?" % (first, name, after, highest)
        )


def decode_snapshot(metadata: "SnapshotMetadata", data: bytes) -> Snapshot:
    """Decode a stored snapshot, telling damage from a class that this program lacks."""
    name, number = metadata.persistence_id, metadata.sequence_nr
    try:
        return Snapshot(metadata, codec.decode(data))
    except codec.UnknownClass as error:
        raise SnapshotError("snapshot %d of %r: %s" % (number, name, error))
    except codec.CodecError as error:
        raise CorruptSnapshot(name, number, str(error))
