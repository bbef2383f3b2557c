"""`PersistentActor`, whose state is rebuilt from its stored events, and its hooks."""

from perdure.actor.actor import Actor
from perdure.actor.ref import check_returned
from perdure.persistence import protocol
from perdure.persistence.base import PersistentActorBase
from perdure.persistence.errors import JournalError, PersistenceError
from perdure.persistence.state import AsyncHandlerInvocation, StashingHandlerInvocation
from perdure.persistence.values import (
    MAX_SEQUENCE_NR,
    Recovery,
    SnapshotMetadata,
    SnapshotSelectionCriteria,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.base import Handler
    from perdure.persistence.retention import Retention
    from perdure.persistence.snapshot_schema import Notes
    from perdure.persistence.values import Snapshot

# From how many outboxes one actor can `persist_once`.
_MAX_SOURCES = 1024


class Eventsourced(Actor):
    """The settings and hooks of `PersistentActor`, which is the class to extend."""

    # The permanent name of this actor's events in the journal. Only one running actor may
    # use it.
    persistence_id = ""
    recovery = Recovery()
    # The attributes that make up the state. Snapshots take and restore them by name.
    snapshot_fields: "tuple[str, ...] | None" = None
    # `snapshot_upgrades[n]` turns a snapshot's data of version n into that of n + 1.
    snapshot_version = 1
    snapshot_upgrades: "dict[int, Callable[[Any], Any]] | None" = None
    retention: "Retention | None" = None
    # Whether recovery may replay every event in place of an unreadable snapshot.
    snapshot_is_optional = False
    # The number of the event being handled, or else of the last one.
    last_sequence_nr = 0

    def receive_command(self, command: "Any") -> None:
        """Handle a message. Change state only in persist handlers."""
        self.unhandled(command)

    def receive_recover(self, event: "Any") -> None:
        """Apply a stored event during recovery."""
        raise NotImplementedError("%s lacks receive_recover" % type(self).__name__)

    def receive_snapshot(self, snapshot: "Snapshot") -> None:
        """Restore state from `snapshot.data`, if there are no `snapshot_fields`."""

    def snapshot_state(self) -> "Any":
        """The data for a snapshot that `retention` takes: by default, the fields."""
        if self.snapshot_fields is None:
            raise NotImplementedError("%s lacks snapshot_state" % type(self).__name__)
        return {name: getattr(self, name) for name in self.snapshot_fields}

    def on_recovery_completed(self) -> None:
        """Runs before the first command, and may persist."""

    def on_recovery_failure(self, error: Exception) -> None:
        """Recovery failed. That is logged, and the actor stops."""

    def on_persist_failure(self, error: Exception, event: "Any") -> None:
        """The event may or may not be stored. That is logged, and the actor stops."""

    def on_persist_rejected(self, error: Exception, event: "Any") -> None:
        """The event was not stored. Runs in place of its handler; the actor goes on."""
        what = "did not store event %d" % self.last_sequence_nr
        self.system.log(self.ref, what, error)

    def on_snapshot_failure(self, error: Exception) -> None:
        """A snapshot could not be saved or loaded."""
        self.system.log(self.ref, "had a snapshot fail", error)

    def _perdure_overrides(self, hook: str) -> bool:
        inherited = getattr(type(self), hook) is getattr(Eventsourced, hook)
        return not inherited or hook in self.__dict__


class PersistentActor(Eventsourced):
    """Recovers by itself at each start. Its hooks are in `Eventsourced`."""

    base: PersistentActorBase
    journal_actor_ref: "ActorRef"
    snapshot_actor_ref: "ActorRef"
    perdure_persistent = True
    _perdure_base: PersistentActorBase

    def persist(self, event: object, handler: "Handler") -> None:
        """Store `event`, then call `handler(event)`. Commands wait until then.

        Once the handler runs, the event survives any power cut.
        """
        self._perdure_base._persist((event,), handler, StashingHandlerInvocation)

    def persist_async(self, event: object, handler: "Handler") -> None:
        """Like `persist`, while commands go on and their events are batched."""
        self._perdure_base._persist((event,), handler, AsyncHandlerInvocation)

    def persist_all(self, events: "Iterable[object]", handler: "Handler") -> None:
        """Store all of `events` or none, then call `handler` with each."""
        self._perdure_base._persist(events, handler, StashingHandlerInvocation)

    def persist_all_async(self, events: "Iterable[object]", handler: "Handler") -> None:
        """Like `persist_all`, while commands go on."""
        self._perdure_base._persist(events, handler, AsyncHandlerInvocation)

    def persist_once(
        self, forwarded: protocol.Forwarded, event: object, handler: "Handler"
    ) -> bool:
        """Persist `event` as the effect of a message from an `Outbox`, and confirm it.

        False, with nothing stored, if that message has had its effect before.
        """
        base = self._perdure_base
        source, number = forwarded.source, forwarded.sequence_nr
        # An outbox sends in order, so only its newest number has to be remembered.
        received = base._received or {}
        if forwarded.origin:
            source += "@" + forwarded.origin
        newest = received.get(source, 0)
        if not newest and not forwarded.origin:
            # An outbox that has lost its offset may have lost its origin with it.
            for key in received:
                if key.startswith(source + "@"):
                    newest = max(newest, received[key])
        if number <= newest:
            self.reply(forwarded.confirmation())
            return False
        if source not in received and len(received) == _MAX_SOURCES:
            raise PersistenceError(
                "%s already receives from %d sources" % (self.ref.path, _MAX_SOURCES)
            )
        # In the event's own record, so that a power cut keeps both or neither.
        notes = {"received": {source: number}}

        def stored(event: object) -> None:
            base._note_received(notes)
            check_returned(handler(event))
            self.reply(forwarded.confirmation())

        base._persist((event,), stored, StashingHandlerInvocation, notes)
        return True

    def defer(self, event: object, handler: "Handler") -> None:
        """Call `handler(event)` after the handlers now pending. Stores nothing."""
        self._perdure_base._defer(event, handler, StashingHandlerInvocation)

    def defer_async(self, event: object, handler: "Handler") -> None:
        """Like `defer`, while commands go on."""
        self._perdure_base._defer(event, handler, AsyncHandlerInvocation)

    def save_snapshot(self, data: object) -> None:
        """Answered by `SaveSnapshotSuccess` or `SaveSnapshotFailure`, as a command."""
        self.start_recovery()
        base = self._perdure_base
        # Retention may treat this as its newest snapshot and delete the events before it,
        # so it needs the same notes as retention's own.
        notes = self._perdure_notes() if base._retainer else {}
        base._save_snapshot(self.last_sequence_nr, data, notes, self.ref)

    def delete_messages(self, to_sequence_nr: int) -> None:
        """Answered by `DeleteMessagesSuccess` or `DeleteMessagesFailure`."""
        base, name, last = (
            self._perdure_base,
            self.persistence_id,
            self.last_sequence_nr,
        )
        request = protocol.DeleteMessagesTo(name, to_sequence_nr, self.ref)
        if to_sequence_nr > last and to_sequence_nr != MAX_SEQUENCE_NR:
            error = JournalError(
                "cannot delete to %d: the last event of %r is %d"
                % (to_sequence_nr, name, last)
            )
            self.ref.tell_unbounded(request._failure(error))
        elif base._retainer and self.snapshot_fields is not None:
            # Deferred, since the caller may be a handler that has yet to apply its event.
            self.defer_async(request, base._retainer.delete_once_covered)
        else:
            base._send(request)

    def delete_snapshot(self, sequence_nr: int) -> None:
        """Answered by `DeleteSnapshotSuccess` or `DeleteSnapshotFailure`."""
        metadata = SnapshotMetadata(self.persistence_id, sequence_nr)
        self._perdure_base._send(protocol.DeleteSnapshot(metadata, self.ref))

    def delete_snapshots(self, criteria: SnapshotSelectionCriteria) -> None:
        """Answered by `DeleteSnapshotsSuccess` or `DeleteSnapshotsFailure`."""
        if not isinstance(criteria, SnapshotSelectionCriteria):
            raise TypeError("%r is not a SnapshotSelectionCriteria" % (criteria,))
        request = protocol.DeleteSnapshots(self.persistence_id, criteria, self.ref)
        self._perdure_base._send(request)

    def start_recovery(self) -> None:
        """Happens by itself after `pre_start`. Calling it as well does no harm."""
        self._perdure_base.start_recovery()

    def handle_journal_response(self, response: protocol.JournalResponse) -> None:
        self._perdure_base.handle_journal_response(response)

    def handle_snapshot_response(self, response: protocol.SnapshotResponse) -> None:
        self._perdure_base.handle_snapshot_response(response)

    def perdure_prepare(self) -> None:
        self._perdure_base = PersistentActorBase(self)

    def perdure_start(self) -> None:
        self._perdure_base.start_recovery()

    def perdure_resume(self) -> None:
        self._perdure_base.flush_batch()

    def perdure_busy(self) -> object:
        return self._perdure_base.pending_invocations

    def perdure_end(self) -> None:
        if "_perdure_base" in self.__dict__:
            self._perdure_base._close()

    def perdure_swap(self, behaviour: "Handler") -> "Handler":
        base = self._perdure_base
        replaced, base._behaviour = base._behaviour, behaviour
        return replaced

    # `AtLeastOnceDelivery` overrides these three, to keep its state in snapshots.

    def _perdure_notes(self) -> "Notes":
        return {}

    def _perdure_restore(self, notes: "Notes") -> None:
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
