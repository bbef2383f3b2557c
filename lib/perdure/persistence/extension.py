"""Gives a system its journal and snapshot store, and holds what their users share."""

from perdure.actor.cell import STOPPING
from perdure.actor.ref import check_ms
from perdure.actor.system import Extension, ExtensionId
from perdure.persistence.errors import PersistenceError
from perdure.persistence.journal_actor import JournalActor
from perdure.persistence.recovery import Recoverer, RecoveryPermits
from perdure.persistence.snapshot_actor import SnapshotActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.actor.system import ActorSystem
    from perdure.persistence.stores import Journal, SnapshotStore

_MAX_ID_BYTES = 255


class PersistenceExtension(Extension):
    """`journal_actor` and `snapshot_actor` are the refs of the two store actors."""

    def __init__(self, system: "ActorSystem", given: "PersistenceExtensionId") -> None:
        self._system = system
        self._journal = journal = JournalActor(given._journal, given._journal_ms)
        self._snapshots = snapshots = SnapshotActor(
            given._snapshots, given._snapshot_ms
        )
        self._recovery_timeout_ms = given._recovery_ms
        self._permits = RecoveryPermits(given._recoveries)
        self._writers: dict[str, Cell] = {}
        system.add_pending_work(journal._lanes)
        system.add_pending_work(snapshots._lanes)
        system.journal = journal._store
        self._recover = Recoverer
        if hasattr(given._journal, "claim_writer"):
            from perdure.persistence.fencing import fence

            fence(self)
        if hasattr(given._journal, "attach"):
            given._journal.attach(system)
        # The same instance after a restart, so that no request goes unanswered.
        root = system.system_guardian
        self.journal_actor: ActorRef = root.spawn(lambda: journal, "journal", 1024)
        self.snapshot_actor: ActorRef = root.spawn(lambda: snapshots, "snapshots", 1024)

    def _claim_id(self, persistence_id: str, cell: "Cell") -> None:
        holder: Any = self._writers.get(persistence_id)
        # One that is on its way out handles no more commands, and may be replaced.
        elder = holder
        while elder is not None and not elder._state & STOPPING:
            elder = elder.parent
        if holder is not None and elder is None:
            raise PersistenceError(
                "%s cannot use the persistence_id %r, which %s has"
                % (cell.path, persistence_id, holder.path)
            )
        self._writers[persistence_id] = cell

    def _release_id(self, persistence_id: str, cell: "Cell") -> None:
        if self._writers.get(persistence_id) is cell:
            del self._writers[persistence_id]


if TYPE_CHECKING:
    _Id = ExtensionId[PersistenceExtension]
else:
    _Id = ExtensionId


class PersistenceExtensionId(_Id):
    def __init__(
        self,
        journal: "Journal",
        snapshot_store: "SnapshotStore",
        max_concurrent_recoveries: int = 2,
        journal_timeout_ms: "int | None" = None,
        snapshot_timeout_ms: "int | None" = None,
        recovery_timeout_ms: "int | None" = None,
    ) -> None:
        for store, method in (journal, "write_messages"), (
            snapshot_store,
            "load_snapshot",
        ):
            if isinstance(store, type) or not hasattr(store, method):
                raise TypeError("%r is not a store with %s()" % (store, method))
        if max_concurrent_recoveries < 1:
            raise ValueError("max_concurrent_recoveries must be 1 or more")
        if journal_timeout_ms is None:
            journal_timeout_ms = getattr(journal, "_patience_ms", 10_000)
        if snapshot_timeout_ms is None:
            snapshot_timeout_ms = getattr(snapshot_store, "_patience_ms", 20_000)
        if recovery_timeout_ms is None:
            recovery_timeout_ms = max(30_000, getattr(journal, "_patience_ms", 0))
        for timeout_ms in journal_timeout_ms, snapshot_timeout_ms, recovery_timeout_ms:
            check_ms("a timeout", timeout_ms, 1)
        self._journal = journal
        self._snapshots = snapshot_store
        self._recoveries = max_concurrent_recoveries
        self._journal_ms = journal_timeout_ms
        self._snapshot_ms = snapshot_timeout_ms
        self._recovery_ms = recovery_timeout_ms

    def create_extension(self, system: "ActorSystem") -> PersistenceExtension:
        return PersistenceExtension(system, self)


def extension_of(system: "ActorSystem") -> PersistenceExtension:
    extension = system.extension(PersistenceExtensionId)
    if extension is None:
        raise PersistenceError(
            "this system has no journal: make it with perdure.boot(), or register "
            "a PersistenceExtensionId(journal, snapshot_store)"
        )
    return extension


def check_id(persistence_id: object, owner: "ActorRef | str") -> None:
    if (
        type(persistence_id) is not str
        or not persistence_id.strip()
        or len(persistence_id.encode()) > _MAX_ID_BYTES
    ):
        raise PersistenceError(
            "%s needs a persistence_id that is text, not blank and at most %d bytes; "
            "it has %r" % (getattr(owner, "path", owner), _MAX_ID_BYTES, persistence_id)
        )
