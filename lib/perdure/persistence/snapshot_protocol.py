"""Asking a `SnapshotActor` for a snapshot, as each recovery does."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.ref import ActorRef
    from perdure.persistence.values import (
        Snapshot,
        SnapshotSelectionCriteria,
    )


class SnapshotMessage:
    persistence_id: str
    sender: "ActorRef"
    instance_id = 0


class LoadSnapshot(SnapshotMessage):
    def __init__(
        self,
        persistence_id: str,
        criteria: "SnapshotSelectionCriteria",
        to_sequence_nr: int,
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.criteria = criteria
        self.to_sequence_nr = to_sequence_nr
        self.sender = sender


class SnapshotResponse:
    instance_id = 0
    _is_command = False
    # What went wrong, in the responses that report a failure.
    cause: "Exception | None" = None


class LoadSnapshotResult(SnapshotResponse):
    def __init__(self, snapshot: "Snapshot | None", to_sequence_nr: int) -> None:
        self.snapshot = snapshot
        self.to_sequence_nr = to_sequence_nr


class LoadSnapshotFailed(SnapshotResponse):
    def __init__(self, cause: Exception) -> None:
        self.cause = cause
