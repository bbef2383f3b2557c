"""The actor through which every persistent actor reaches the snapshot store."""

from perdure.persistence import snapshot_protocol as protocol
from perdure.persistence.errors import SnapshotError
from perdure.persistence.store_actor import StoreActor
from perdure.persistence.values import SnapshotMetadata

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.store_actor import Job
    from perdure.persistence.stores import SnapshotStore


class SnapshotActor(StoreActor):
    _request_type = protocol.SnapshotMessage
    _error_type = SnapshotError

    def __init__(self, store: "SnapshotStore", timeout_ms: int = 20_000) -> None:
        super().__init__(store, timeout_ms)

    def _serve(self, request: "Any") -> "Job":
        name, kind = request.persistence_id, type(request)
        response: protocol.SnapshotResponse
        if kind is protocol.LoadSnapshot:
            criteria = request.criteria.limit(request.to_sequence_nr)
            snapshot = yield "load_snapshot", name, criteria
            response = protocol.LoadSnapshotResult(snapshot, request.to_sequence_nr)
        elif kind is protocol.SaveSnapshot:
            given, now_ms = request.metadata, self.system.toolbox.wall_time_ms()
            metadata = SnapshotMetadata(name, given.sequence_nr, now_ms, given.metadata)
            yield "save_snapshot", metadata, request.data
            response = protocol.SaveSnapshotSuccess(metadata)
        elif kind is protocol.DeleteSnapshot:
            yield "delete_snapshot", request.metadata
            response = protocol.DeleteSnapshotSuccess(request.metadata)
        else:
            yield "delete_snapshots", name, request.criteria
            response = protocol.DeleteSnapshotsSuccess(request.criteria)
        self._respond(request, response)

    def _refuse(self, request: "Any", error: Exception) -> None:
        kind = type(request)
        response: protocol.SnapshotResponse
        if kind is protocol.LoadSnapshot:
            response = protocol.LoadSnapshotFailed(error)
        elif kind is protocol.SaveSnapshot:
            response = protocol.SaveSnapshotFailure(request.metadata, error)
        elif kind is protocol.DeleteSnapshot:
            response = protocol.DeleteSnapshotFailure(request.metadata, error)
        else:
            response = protocol.DeleteSnapshotsFailure(request.criteria, error)
        self._respond(request, response)
