"""Asking a `SnapshotActor` to save or delete, and what it answers."""

from perdure import codec
from perdure.actor.cell import FAILED
from perdure.persistence.errors import SnapshotError
from perdure.persistence.snapshot_protocol import SnapshotMessage, SnapshotResponse
from perdure.persistence.snapshot_schema import describe
from perdure.persistence.state import PersistentActorState
from perdure.persistence.values import SnapshotMetadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.ref import ActorRef
    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.values import SnapshotSelectionCriteria
    from perdure.toolbox import Toolbox


class _Change(SnapshotMessage):
    """Brings the snapshot actor's part with it, in `_serve`."""

    def _serve(
        self: "Any", toolbox: "Toolbox"
    ) -> "Generator[Any, Any, SnapshotResponse]":
        name, kind = self.persistence_id, type(self)
        if kind is SaveSnapshot:
            given, now_ms = self.metadata, toolbox.wall_time_ms()
            metadata = SnapshotMetadata(name, given.sequence_nr, now_ms, given.metadata)
            yield "save_snapshot", metadata, self.data
            return SaveSnapshotSuccess(metadata)
        if kind is DeleteSnapshot:
            yield "delete_snapshot", self.metadata
            return DeleteSnapshotSuccess(self.metadata)
        yield "delete_snapshots", name, self.criteria
        return DeleteSnapshotsSuccess(self.criteria)

    def _refusal(self: "Any", error: Exception) -> SnapshotResponse:
        if type(self) is SaveSnapshot:
            return SaveSnapshotFailure(self.metadata, error)
        if type(self) is DeleteSnapshot:
            return DeleteSnapshotFailure(self.metadata, error)
        return DeleteSnapshotsFailure(self.criteria, error)


class SaveSnapshot(_Change):
    """The snapshot actor sets the timestamp."""

    def __init__(
        self, metadata: SnapshotMetadata, data: object, sender: "ActorRef"
    ) -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.data = data
        self.sender = sender


class DeleteSnapshot(_Change):
    def __init__(self, metadata: SnapshotMetadata, sender: "ActorRef") -> None:
        self.persistence_id = metadata.persistence_id
        self.metadata = metadata
        self.sender = sender


class DeleteSnapshots(_Change):
    def __init__(
        self,
        persistence_id: str,
        criteria: "SnapshotSelectionCriteria",
        sender: "ActorRef",
    ) -> None:
        self.persistence_id = persistence_id
        self.criteria = criteria
        self.sender = sender


class _AboutOne(SnapshotResponse):
    _is_command = True

    def __init__(
        self, metadata: SnapshotMetadata, cause: "Exception | None" = None
    ) -> None:
        self.metadata = metadata
        self.cause = cause


class _AboutMany(SnapshotResponse):
    _is_command = True

    def __init__(
        self, criteria: "SnapshotSelectionCriteria", cause: "Exception | None" = None
    ) -> None:
        self.criteria = criteria
        self.cause = cause


class SaveSnapshotSuccess(_AboutOne):
    pass


class SaveSnapshotFailure(_AboutOne):
    _hook = "on_snapshot_failure"


class DeleteSnapshotSuccess(_AboutOne):
    pass


class DeleteSnapshotFailure(_AboutOne):
    pass


class DeleteSnapshotsSuccess(_AboutMany):
    pass


class DeleteSnapshotsFailure(_AboutMany):
    pass


def save(
    base: "PersistentActorBase",
    number: int,
    data: object,
    notes: "dict[str, Any]",
    sender: "ActorRef",
) -> int:
    """Save `data`, with `notes` of the library's own beside it. Returns their size."""
    size = 0
    if base._received:
        notes["received"] = base._received
    if base._applied_nr < number:
        # The numbers between are not in the journal, so they may be given again.
        notes["applied"] = base._applied_nr
    metadata = SnapshotMetadata(base._id, number)
    replaying = base._recoverer and base.state == PersistentActorState.Recovering
    try:
        if base._cell._state & FAILED or not (base._recovered or replaying):
            raise ValueError("the actor has failed, or has not recovered")
        if base._retainer and base._state_in_doubt:
            raise ValueError("a persist handler has raised since its recovery")
        describe(base, data, notes)
        # Copied, so that what the actor does next cannot change what is saved.
        encoded = codec.encode(data)
        size, data = len(encoded), codec.decode(encoded)
        encoded = codec.encode(notes or None)
        size, metadata.metadata = size + len(encoded), codec.decode(encoded)
        if "kept" in notes:
            metadata.metadata["size"] = size
    except ValueError as error:
        cause = SnapshotError("no snapshot of %r: %s" % (base._id, error))
        sender.tell_urgent(SaveSnapshotFailure(metadata, cause))
    else:
        base.snapshot_actor_ref.tell_unbounded(SaveSnapshot(metadata, data, sender))
    return size
