"""The actor through which every persistent actor reaches the snapshot store."""

from perdure.persistence.errors import SnapshotError
from perdure.persistence.snapshot_protocol import (
    LoadSnapshot,
    LoadSnapshotFailed,
    LoadSnapshotResult,
    SnapshotMessage,
)
from perdure.persistence.store_actor import StoreActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.store_actor import Job
    from perdure.persistence.stores import SnapshotStore


class SnapshotActor(StoreActor):
    _request_type = SnapshotMessage
    _error_type = SnapshotError

    def __init__(self, store: "SnapshotStore", timeout_ms: int = 20_000) -> None:
        super().__init__(store, timeout_ms)

    def _serve(self, request: "Any") -> "Job":
        if type(request) is LoadSnapshot:
            criteria = request.criteria.limit(request.to_sequence_nr)
            snapshot = yield "load_snapshot", request.persistence_id, criteria
            self._respond(request, LoadSnapshotResult(snapshot, request.to_sequence_nr))
        else:
            self._respond(request, (yield from request._serve(self.system.toolbox)))

    def _refuse(self, request: "Any", error: Exception) -> None:
        refusal = (
            LoadSnapshotFailed if type(request) is LoadSnapshot else request._refusal
        )
        self._respond(request, refusal(error))
