"""The snapshot store of a `FlashStore`."""

from perdure.flash.snapshots import delete, load, save
from perdure.persistence.errors import SnapshotError
from perdure.persistence.stores import SnapshotStore
from perdure.persistence.values import MAX_SEQUENCE_NR, SnapshotSelectionCriteria

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.flash.engine import Engine
    from perdure.future import Future
    from perdure.persistence.values import Snapshot, SnapshotMetadata


class FlashSnapshots(SnapshotStore):
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine

    def save_snapshot(
        self, metadata: "SnapshotMetadata", data: object
    ) -> "Future[None]":
        return save(self._engine, metadata, data)

    def load_snapshot(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[Snapshot | None]":
        return self._engine.query(SnapshotError, load, persistence_id, criteria)

    def delete_snapshot(self, metadata: "SnapshotMetadata") -> "Future[None]":
        number, time = metadata.sequence_nr, metadata.timestamp
        exactly = SnapshotSelectionCriteria(
            number, time or MAX_SEQUENCE_NR, number, time
        )
        return self.delete_snapshots(metadata.persistence_id, exactly)

    def delete_snapshots(
        self, persistence_id: str, criteria: SnapshotSelectionCriteria
    ) -> "Future[None]":
        engine = self._engine
        return engine.submit(SnapshotError, delete, engine, persistence_id, criteria)
