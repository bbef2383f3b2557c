"""The contracts of a journal and a snapshot store, and the checks that all share.

A method that returns a future reports its errors through it. `check_journal` and
`check_snapshot_store` in `perdure.testkit` test a store against these contracts.
"""

from perdure import codec
from perdure.future import ready
from perdure.persistence.errors import CorruptSnapshot, SequenceMismatch, SnapshotError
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
    """Keeps each persistence id's events, in order. Bounds are inclusive."""

    # True if every member of a cluster reaches the same events. Only then are
    # `claim_writer`, `claimed_by` and `replay_batch` called.
    shared = False
    # How long a call may take, unless `PersistenceExtensionId` is given a timeout.
    call_timeout_ms = 10_000
    # The heap that one actor's recovery or write needs. A cluster member keeps this
    # much free for each of its persistent actors.
    working_bytes = 1024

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

    def highest_sequence_nr(self, persistence_id: str) -> "Future[int]":
        """The highest number ever stored, or 0."""
        raise NotImplementedError

    def deleted_to(self, persistence_id: str) -> "Future[int]":
        """The highest number deleted, or 0. Never above the highest stored."""
        raise NotImplementedError

    def persistence_ids(self) -> "Future[list[str]]":
        """Every id that has stored an event, sorted. Only the read side needs it."""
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
        """About how many bytes of events the id can still write, once expendable ones
        are deleted. None if that is unknown or unlimited. It must be cheap."""
        return None

    def release_memory(self) -> bool:
        """Drop any caches, for a cluster member that is short of heap. True if calls
        under way will free more when they end."""
        return False

    def claim_writer(self, persistence_id: str, writer_uuid: str) -> "Future[int]":
        """Fence off the id's earlier writers: from now on, fail a write of events with
        any other `writer_uuid` with `SequenceMismatch`. Gives `deleted_to` as of then.

        Each recovery calls it first. Unless it is overridden, two writers are fenced
        only by `check_write`, which stops whichever of them writes second.
        """
        return self.deleted_to(persistence_id)

    def claimed_by(self, persistence_id: str) -> "Future[str]":
        """The `writer_uuid` of the id's latest claim from any machine, or "".

        An actor that has lost its claim may neither delete nor save a snapshot. This
        call may overlap others for the same id.
        """
        return ready("")

    def replay_batch(
        self, persistence_id: str, from_sequence_nr: int, to_sequence_nr: int, max: int
    ) -> "Future[list[PersistentRepr]]":
        """Like `replay_messages`, but it may end after any event, so that a board can
        replay large events that a machine with more heap has written."""
        return self.replay_messages(
            persistence_id, from_sequence_nr, to_sequence_nr, max
        )


class SnapshotStore:
    """Keeps snapshots by persistence id and sequence number."""

    # How long a call may take, unless `PersistenceExtensionId` is given a timeout.
    call_timeout_ms = 20_000

    def attach(self, system: "ActorSystem") -> None:
        """Called once, when a system starts to use this store."""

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
        """Delete all of the id's snapshots that match."""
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
    """Decode a stored snapshot. Raises `CorruptSnapshot` if it is damaged, and a plain
    `SnapshotError` if it holds a class that this program lacks."""
    name, number = metadata.persistence_id, metadata.sequence_nr
    try:
        return Snapshot(metadata, codec.decode(data))
    except codec.UnknownClass as error:
        raise SnapshotError("snapshot %d of %r: %s" % (number, name, error))
    except codec.CodecError as error:
        raise CorruptSnapshot(name, number, str(error))
