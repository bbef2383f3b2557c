"""The actor whose state is the sum of its stored events."""

from perdure.persistence.base import PersistentActorBase
from perdure.persistence.eventsourced import Eventsourced
from perdure.persistence.forwarding import persist_once
from perdure.persistence.journal_upkeep import delete_messages
from perdure.persistence.snapshot_changes import DeleteSnapshot, DeleteSnapshots, save
from perdure.persistence.values import (
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.forwarding import Forwarded
    from perdure.persistence.journal_protocol import JournalResponse
    from perdure.persistence.retention import Retainer
    from perdure.persistence.snapshot_protocol import SnapshotResponse

    Handler = Callable[[Any], object]


class PersistentActor(Eventsourced):
    """Recovers by itself at each start. Its hooks are in `Eventsourced`."""

    base: PersistentActorBase
    journal_actor_ref: "ActorRef"
    snapshot_actor_ref: "ActorRef"
    _perdure_base: PersistentActorBase

    def persist(self, event: object, handler: "Handler") -> None:
        """Store `event`, then call `handler(event)`. Commands wait until then.

        Once the handler runs, the event survives any power cut.
        """
        self._perdure_base._persist((event,), handler, True)

    def persist_async(self, event: object, handler: "Handler") -> None:
        """Like `persist`, while commands go on and their events are batched."""
        self._perdure_base._persist((event,), handler, False)

    def persist_all(self, events: "Iterable[object]", handler: "Handler") -> None:
        """Store all of `events` or none, then call `handler` with each."""
        self._perdure_base._persist(events, handler, True)

    def persist_all_async(self, events: "Iterable[object]", handler: "Handler") -> None:
        self._perdure_base._persist(events, handler, False)

    def persist_once(
        self, forwarded: "Forwarded", event: object, handler: "Handler"
    ) -> bool:
        """Persist `event` as the effect of a message from an `Outbox`, and confirm it.

        False, with nothing stored, if that message has had its effect before.
        """
        return persist_once(self._perdure_base, forwarded, event, handler)

    def defer(self, event: object, handler: "Handler") -> None:
        """Call `handler(event)` after the handlers now pending. Stores nothing."""
        self._perdure_base._defer(event, handler, True)

    def defer_async(self, event: object, handler: "Handler") -> None:
        self._perdure_base._defer(event, handler, False)

    def save_snapshot(self, data: object) -> None:
        """Answered by `SaveSnapshotSuccess` or `SaveSnapshotFailure`, as a command."""
        self.start_recovery()
        base = self._perdure_base
        # Retention may take this for its newest, and delete the events before it.
        notes = self._perdure_notes() if base._retainer else {}
        save(base, self.last_sequence_nr, data, notes, self.ref)

    def delete_messages(self, to_sequence_nr: int) -> None:
        """Answered by `DeleteMessagesSuccess` or `DeleteMessagesFailure`."""
        delete_messages(self, to_sequence_nr)

    def delete_snapshot(self, sequence_nr: int) -> None:
        """Answered by `DeleteSnapshotSuccess` or `DeleteSnapshotFailure`."""
        metadata = SnapshotMetadata(self.persistence_id, sequence_nr)
        self._perdure_base.snapshot_actor_ref.tell_unbounded(
            DeleteSnapshot(metadata, self.ref)
        )

    def delete_snapshots(self, criteria: "SnapshotSelectionCriteria") -> None:
        """Answered by `DeleteSnapshotsSuccess` or `DeleteSnapshotsFailure`."""
        if not isinstance(criteria, SnapshotSelectionCriteria):
            raise TypeError("%r is not a SnapshotSelectionCriteria" % (criteria,))
        request = DeleteSnapshots(self.persistence_id, criteria, self.ref)
        self._perdure_base.snapshot_actor_ref.tell_unbounded(request)

    def start_recovery(self) -> None:
        """Happens by itself after `pre_start`. Calling it as well does no harm."""
        self._perdure_base.start_recovery()

    def handle_journal_response(self, response: "JournalResponse") -> None:
        self._perdure_base.handle_journal_response(response)

    def handle_snapshot_response(self, response: "SnapshotResponse") -> None:
        self._perdure_base.handle_snapshot_response(response)

    perdure_persistent = True

    def perdure_busy(self) -> object:
        return self._perdure_base._pending

    def perdure_prepare(self) -> None:
        self._perdure_base = PersistentActorBase(self)

    def perdure_start(self) -> None:
        self._perdure_base.start_recovery()

    def perdure_resume(self) -> None:
        self._perdure_base.flush_batch()

    def _perdure_retainer(self) -> "Retainer | None":
        if self.retention is None and self.snapshot_fields is None:
            return None
        # Through the package, which loads what retention needs without deep imports.
        from perdure.persistence import Retention

        return Retention._start(self._perdure_base)

    def perdure_end(self) -> None:
        if "_perdure_base" in self.__dict__:
            self._perdure_base._close()

    def perdure_swap(self, behaviour: "Handler") -> "Handler":
        base = self._perdure_base
        replaced, base._behaviour = base._behaviour, behaviour
        return replaced

    # For subclasses in this package that have state of their own to keep.

    def _perdure_notes(self) -> "dict[str, Any]":
        return {}

    def _perdure_restore(self, notes: "dict[str, Any]") -> None:
        pass

    def _perdure_recovered(self) -> None:
        pass

    if not TYPE_CHECKING:

        # Looked up last, so that a subclass may use these names for itself.
        def __getattr__(self, name):
            if name == "base":
                return self._perdure_base
            if name == "journal_actor_ref" or name == "snapshot_actor_ref":
                return getattr(self._perdure_base, name)
            if name == "_perdure_base":
                raise RuntimeError("an actor can persist only once it has recovered")
            raise AttributeError(
                "'%s' object has no attribute '%s'" % (type(self).__name__, name)
            )
