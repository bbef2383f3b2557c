"""Gives a system its journal and snapshot store, and holds what their users share."""

from binascii import hexlify

from perdure.actor.ref import check_ms
from perdure.actor.system import ActorSystem, Extension, ExtensionId
from perdure.future import Future
from perdure.persistence.errors import PersistenceError, value_taken
from perdure.persistence.recovery import RecoveryPermits
from perdure.persistence.store_actors import JournalActor, SnapshotActor
from perdure.persistence.values import OFFSETS_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Generator

    from perdure.actor.cell import Cell
    from perdure.actor.ref import ActorRef
    from perdure.persistence.base import PersistentActorBase
    from perdure.persistence.stores import Journal, SnapshotStore

    # A background task: a generator that waits for futures with `yield from`.
    Task = Generator[Any, None, None]

_MAX_ID_BYTES = 255
_RECOVERY_TIMEOUT_MS = 30_000

ActorSystem.is_persistence_loaded = True


class PersistenceExtension(Extension):
    """`journal_actor` and `snapshot_actor` are the refs of the two store actors."""

    # On a shared journal every `writer_uuid` of this system starts with this, so a claim
    # shows whether it is this system's.
    _writer_prefix = ""
    _value_journal: "Any" = None

    def __init__(self, system: "ActorSystem", given: "PersistenceExtensionId") -> None:
        self._system = system
        # The instances behind the two refs. A restart uses them again, so that no
        # request goes unanswered.
        self._journal = journal = JournalActor(given._journal, given._journal_ms)
        self._snapshots = snapshots = SnapshotActor(
            given._snapshots, given._snapshot_ms
        )
        self._recovery_timeout_ms = given._recovery_ms
        self._permits = RecoveryPermits(given._recoveries)
        self._writers: dict[str, PersistentActorBase] = {}
        system.add_pending_work(journal._lanes)
        system.add_pending_work(snapshots._lanes)
        system.journal = given._journal
        given._journal.attach(system)
        if given._snapshots is not system.journal:  # One object may be both stores.
            given._snapshots.attach(system)
        spawn = system.system_guardian.spawn
        self.journal_actor: ActorRef = spawn(lambda: journal, "journal", 1024)
        self.snapshot_actor: ActorRef = spawn(lambda: snapshots, "snapshots", 1024)
        snapshots._journal_actor = self.journal_actor
        system.persistence = self

    def positions(self, recovering_only: bool = False) -> "list[tuple[str, int]]":
        """The id and `last_sequence_nr` of each persistent actor that is running."""
        return [
            (name, base._actor.last_sequence_nr)
            for name, base in self._writers.items()
            if base._recoverer or not recovering_only
        ]

    def add_values(self, values: "Any") -> None:
        """Let readers read the ids that are a store's values, and keep actors off them.

        `values` is a journal that also has `is_value(id)`, `names` of the values that
        this has found, `snapshots` for their outboxes' offsets, and `awaits_time(events)`.
        """

        def journal_for(name: str) -> "Any":
            return values if name in values.names else None

        def snapshots_for(name: str) -> "Any":
            prefix, value = name[: len(OFFSETS_PREFIX)], name[len(OFFSETS_PREFIX) :]
            is_local = prefix == OFFSETS_PREFIX and value in values.names
            return values.snapshots if is_local else None

        self._value_journal = values
        self._journal._other_store = journal_for
        self._snapshots._other_store = snapshots_for

    def has_writer(self, persistence_id: str) -> bool:
        """Whether a persistent actor with this id is running."""
        return persistence_id in self._writers

    def announce_write(self, persistence_id: str) -> None:
        """Tell the id's outboxes and followers that it has changed."""
        watermark = self._journal._watermarks.get(persistence_id)
        if watermark:
            watermark.notify_readers()

    def _new_writer_uuid(self) -> str:
        uuid = hexlify(self._system.toolbox.random_bytes(8)).decode()
        if self._system.journal.shared:
            self._writer_prefix = self._writer_prefix or uuid[:8]
            uuid = self._writer_prefix + uuid[8:]
        return uuid

    def _add_writer(self, persistence_id: str, base: "PersistentActorBase") -> None:
        if self._value_journal and self._value_journal.is_value(persistence_id):
            raise value_taken(persistence_id)
        holder = self._writers.get(persistence_id)
        if holder is not None:
            # One that is stopping, or whose ancestor is, handles no more commands.
            cell: Cell | None = holder._cell
            while cell is not None and not cell.is_stopping():
                cell = cell.parent
            if cell is None:
                raise PersistenceError(
                    "%s cannot use the persistence_id %r, which %s has"
                    % (base._cell.path, persistence_id, holder._cell.path)
                )
        self._writers[persistence_id] = base

    def _remove_writer(self, persistence_id: str, base: "PersistentActorBase") -> None:
        if self._writers.get(persistence_id) is base:
            del self._writers[persistence_id]

    def _run_task(
        self, task: "Task", owner: "Any", what: str, restarts: bool = False
    ) -> "Future[None]":
        """Run `task` to its end, even if `owner` stops meanwhile. A failure is logged.

        With `restarts`, a `MemoryError` restarts `owner`, which would otherwise wait for
        ever for what the task was to do.
        """
        system, future = self._system, Future(task)

        def report(_: object, error: "BaseException | None") -> None:
            if error is not None:
                system.log(owner, "could not " + what, error)
                if restarts and owner.actor and isinstance(error, MemoryError):
                    system.supervisor.start_again(owner, error)

        system.when_done(future, report)
        return future


if TYPE_CHECKING:
    _Id = ExtensionId[PersistenceExtension]
else:
    _Id = ExtensionId


class PersistenceExtensionId(_Id):
    """Gives these stores to the system with which it is registered."""

    # Asking a booted system for this extension makes it start its journal.
    gives_journal = True

    def __init__(
        self,
        journal: "Journal",
        snapshot_store: "SnapshotStore",
        max_concurrent_recoveries: int = 2,
        journal_timeout_ms: "int | None" = None,
        snapshot_timeout_ms: "int | None" = None,
        recovery_timeout_ms: "int | None" = None,
    ) -> None:
        _check_store(journal, "Journal", "write_messages")
        _check_store(snapshot_store, "SnapshotStore", "load_snapshot")
        if max_concurrent_recoveries < 1:
            raise ValueError("max_concurrent_recoveries must be 1 or more")
        if journal_timeout_ms is None:
            journal_timeout_ms = journal.call_timeout_ms
        if snapshot_timeout_ms is None:
            snapshot_timeout_ms = snapshot_store.call_timeout_ms
        if recovery_timeout_ms is None:
            recovery_timeout_ms = max(_RECOVERY_TIMEOUT_MS, journal.call_timeout_ms)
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


def _check_store(store: object, base_class: str, method: str) -> None:
    # Not `isinstance`, so that an object which passes its calls on to a store will do.
    is_store = hasattr(store, method) and hasattr(store, "call_timeout_ms")
    if isinstance(store, type) or not is_store:
        raise TypeError(
            "%r is not a store with %s(): give an instance of a class that extends %s"
            % (store, method, base_class)
        )


def extension_of(system: "ActorSystem") -> PersistenceExtension:
    """The system's `PersistenceExtension`, or an error that says how to get one."""
    extension = system.extension(PersistenceExtensionId)
    if extension is None:
        raise PersistenceError(
            "this system has no journal: make it with perdure.boot(), or register "
            "a PersistenceExtensionId(journal, snapshot_store)"
        )
    return extension


def check_id(persistence_id: object, owner: str) -> None:
    """Raise unless this can be a persistence id. The error names `owner`."""
    if (
        type(persistence_id) is not str
        or not persistence_id.strip()
        or len(persistence_id.encode()) > _MAX_ID_BYTES
    ):
        raise PersistenceError(
            "%s needs a persistence_id that is text, not blank and at most %d bytes; "
            "it has %r" % (owner, _MAX_ID_BYTES, persistence_id)
        )
