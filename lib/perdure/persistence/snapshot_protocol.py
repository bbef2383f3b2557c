"""What is asked of a `SnapshotActor`, and what it answers."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.actor.ref import ActorRef
    from perdure.persistence.values import (
        Snapshot,
        SnapshotMetadata,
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


class SaveSnapshot(SnapshotMessage):
    """The snapshot actor sets the timestamp."""

    def __init__(
        self, metadata: "SnapshotMetadata", data: object, sender: "ActorRef"
    ) -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.data = data
        self.sender = sender


class DeleteSnapshot(SnapshotMessage):
    def __init__(self, metadata: "SnapshotMetadata", sender: "ActorRef") -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.sender = sender


class DeleteSnapshots(SnapshotMessage):
    def __init__(
        self,
        persistence_id: str,
        criteria: "SnapshotSelectionCriteria",
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.criteria = criteria
        self.sender = sender


class SnapshotResponse:
    instance_id = 0
    # What went wrong, in the responses that report a failure.
    cause: "Exception | None" = None


class LoadSnapshotResult(SnapshotResponse):
    def __init__(self, snapshot: "Snapshot | None", to_sequence_nr: int) -> None:
        self.snapshot = snapshot
        self.to_sequence_nr = to_sequence_nr


class LoadSnapshotFailed(SnapshotResponse):
    def __init__(self, cause: Exception) -> None:
        self.cause = cause


class _AboutOne(SnapshotResponse):
    def __init__(
        self, metadata: "SnapshotMetadata", cause: "Exception | None" = None
    ) -> None:
        self.metadata = metadata
        self.cause = cause


class _AboutMany(SnapshotResponse):
    def __init__(
        self, criteria: "SnapshotSelectionCriteria", cause: "Exception | None" = None
    ) -> None:
        self.criteria = criteria
        self.cause = cause


class SaveSnapshotSuccess(_AboutOne):
    pass


class SaveSnapshotFailure(_AboutOne):
    pass


class DeleteSnapshotSuccess(_AboutOne):
    pass


class DeleteSnapshotFailure(_AboutOne):
    pass


class DeleteSnapshotsSuccess(_AboutMany):
    pass


class DeleteSnapshotsFailure(_AboutMany):
    pass
