"""The machinery behind one incarnation of a persistent actor.

`persist` queues a handler invocation, and adds its event to the batch. The batch goes to
the journal actor, whose response runs the invocations in order. Commands that have to
wait stay in the mailbox, which is held; the stores' responses are urgent and pass them.
"""

from perdure import codec
from perdure.actor.actor import cell_of
from perdure.actor.cell import Queue
from perdure.actor.ref import check_returned
from perdure.persistence import protocol
from perdure.persistence.errors import PersistenceError, SnapshotError, WriteRejected
from perdure.persistence.extension import check_id, extension_of
from perdure.persistence.recovery import Recoverer
from perdure.persistence.retention import retainer_for
from perdure.persistence.snapshot_schema import SnapshotSchema
from perdure.persistence.state import PersistentActorState
from perdure.persistence.values import Recovery, SnapshotMetadata
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.persistent_actor import PersistentActor
    from perdure.persistence.retention import Retainer
    from perdure.persistence.snapshot_schema import Notes
    from perdure.persistence.state import PendingHandlerInvocation

    Handler = Callable[[Any], object]
    InvocationClass = type[PendingHandlerInvocation]

# With this many handlers pending, commands wait even after `persist_async`.
_MAX_PENDING = 1024
# One response runs at most this many handlers. A larger write gets a response for each.
_MAX_HANDLERS_PER_RESPONSE = 8
_PROCESSING = PersistentActorState.ProcessingCommands
_PERSISTING = PersistentActorState.PersistingEvents
# In the batch, in place of a defer or a rejected event. The journal actor echoes it, so
# that its invocation keeps its turn.
_NOT_STORED = "not stored"
_ENTRY_RESPONSES = (
    protocol.WriteMessageSuccess,
    protocol.LoopMessageSuccess,
    protocol.WriteMessageRejected,
)


class PersistentActorBase:
    """A persistent actor's state machine and queues. It knows the stores only as refs.

    `state` is one of `PersistentActorState`. `pending_invocations` has the handlers that
    have yet to run, and `event_batch` the entries of the next `WriteMessages`.
    """

    # The newest number from each outbox, for `persist_once`.
    _received: "dict[str, int] | None" = None
    # The size of the events since the last snapshot, for retention.
    _event_bytes = 0
    # The extension's `_writer_prefix`, once the id has been claimed on a shared journal.
    _writer_prefix = ""

    def __init__(self, actor: "PersistentActor") -> None:
        system = actor.system
        self._extension = extension = extension_of(system)
        self.journal_actor_ref = extension.journal_actor
        self.snapshot_actor_ref = extension.snapshot_actor
        self.state = PersistentActorState.WaitingRecoveryPermit
        self.pending_invocations: list[PendingHandlerInvocation] = Queue()
        self.event_batch: list[Any] = []
        self._id = ""
        self._actor = actor
        self._cell = cell = cell_of(actor)
        self._behaviour: Handler = actor.receive_command
        self._instance_id = system.next_serial()
        self._writer_uuid = extension._new_writer_uuid()
        self._schema = SnapshotSchema(actor)
        self._recoverer: Recoverer | None = None
        self._retainer: Retainer | None = None
        # How many of the pending invocations hold back commands, belong to the batch,
        # and may run now because their events are stored.
        self._stashing_count = self._unsent_count = self._stored_count = 0
        # `Shortage.delays` at the start of the recovery, or of the current write. If it
        # has changed since, a timeout may be due to a full heap.
        self._delays = system.shortage.delays
        # Set when a handler has raised, so that the state may lack a stored event.
        self._state_in_doubt = False
        self._writing = self._handling = self._recovered = False
        # The last number given out, the journal's highest, and the last in the state.
        self._issued_nr = self._stored_nr = self._applied_nr = 0
        actor.perdure_urgent = self.handle_journal_response  # type: ignore[method-assign, assignment]
        cell.behaviour = self._receive_command
        self._held = (
            # The last value given to `cell.hold`, which saves a call for each event.
            True
        )
        cell.hold(True)
        cell.accept_urgent()

    def start_recovery(self) -> None:
        """Begin to recover, unless that has begun."""
        actor = self._actor
        if self._id:
            return
        check_id(actor.persistence_id, self._cell.path)
        if not isinstance(actor.recovery, Recovery):
            raise TypeError("recovery must be a Recovery, not %r" % (actor.recovery,))
        self._extension._add_writer(actor.persistence_id, self)
        self._id = actor.persistence_id
        actor.last_sequence_nr = 0
        if actor.retention is not None or actor.snapshot_fields is not None:
            self._retainer = retainer_for(self)
        self._recoverer = Recoverer(self)

    def flush_batch(self) -> None:
        """Send what has been persisted, unless a write is already on its way."""
        if not self._unsent_count or self._writing:
            return
        try:
            next_batch: list[Any] = []
            request = protocol.WriteMessages(
                self._id,
                self.event_batch,
                self._cell,
                self._instance_id,
                self._stored_nr,
            )
            if self._unsent_count <= _MAX_HANDLERS_PER_RESPONSE:
                request._handler_count = self._unsent_count
            self.journal_actor_ref.tell_unbounded(request)
        except MemoryError:
            return self._cell.wait_for_heap()
        self._delays = self._cell.system.shortage.delays
        self._writing = True
        self._unsent_count = 0
        self.event_batch = next_batch

    def handle_journal_response(self, response: "Any") -> "bool | None":
        """Handle a response of either store actor.

        It is one long method, since each further frame would leave a persist handler less
        of a board's small stack.
        """
        cell, kind = self._cell, type(response)
        is_ours = response.instance_id == self._instance_id
        if kind is protocol.WriteMessagesSuccessful and is_ours:
            ticks_ms = cell.system.toolbox.ticks_ms
            began = ticks_ms()
            try:
                if not self._stored_count:  # Else it was put back, partly handled.
                    self._stored_count = response._handler_count
                    self._stored_nr = response.highest_sequence_nr
                    self._writing = False
                    self.flush_batch()
                while self._stored_count and not cell.is_paused():
                    self._stored_count -= 1
                    self._invoke_next(None)
                    if self._stored_count and (ticks_ms() - began) & TICKS_MASK > 1:
                        break  # Timers get their turn before the remaining handlers.
            finally:
                if self._stored_count:
                    try:
                        cell.put_back_urgent(response)
                    except MemoryError as error:
                        cell.system.supervisor.start_again(cell, error)
            # Not counted against the turn, whose length would then depend on the clock.
            return True
        elif response._is_command:
            cell.tell_unbounded(response)
            if kind is protocol.SaveSnapshotFailure:
                cell.run_hook("on_snapshot_failure", response.cause)
        elif not is_ours:
            pass
        elif self._recoverer is not None:
            try:
                self._recoverer.receive(response)
            except MemoryError as error:
                cell.system.supervisor.fail_to_start(cell, error)
        elif kind is protocol.WriteMessageFailure:
            self._fail_write(response.cause)
        elif kind in _ENTRY_RESPONSES:
            self._invoke_next(response.cause)
        return None

    handle_snapshot_response = handle_journal_response

    def _move_to(self, state: str) -> None:
        self.state = PersistentActorState.transition(self.state, state)

    def _send(self, request: "Any") -> "Any":
        """Send any request but a write to its store actor. Returns the request."""
        request.instance_id = self._instance_id
        if self._writer_prefix and request.sender is self._cell:
            request._writer_prefix = self._writer_prefix
        if isinstance(request, protocol.JournalMessage):
            self.journal_actor_ref.tell_unbounded(request)
        else:
            self.snapshot_actor_ref.tell_unbounded(request)
        return request

    def _receive_command(self, command: object) -> object:
        if not self._cell.system.shortage.has_headroom():
            self._cell.put_back(command)
            return None
        self._handling = True
        try:
            return self._behaviour(command)
        finally:
            self._after_handling()

    def _after_handling(self) -> None:
        """After each command and handler: send the batch, and hold or release the
        mailbox."""
        self._handling = False
        if self._unsent_count and not self._writing:
            self.flush_batch()
        state = _PERSISTING if self._stashing_count else _PROCESSING
        if state is not self.state:
            self.state = PersistentActorState.transition(self.state, state)
        held = state is _PERSISTING or len(self.pending_invocations) >= _MAX_PENDING
        if held is not self._held:
            self._held = held
            self._cell.hold(held)

    def _persist(
        self,
        events: "Iterable[object]",
        handler: "Handler",
        kind: "InvocationClass",
        metadata: object = None,
    ) -> None:
        """Queue one atomic write. Nothing changes unless all of it is queued."""
        if not self._recovered:
            raise self._too_early("persist")
        if type(events) is not tuple:
            events = list(events)  # They are gone through again if the heap runs out.
        system = self._cell.system
        if system.event_stream.reaction and callable(handler):
            handler = system.event_stream.reaction.extend_to(handler)
        # The command cannot be run again, so a MemoryError frees the reserve and retries.
        for _ in range(2):
            try:
                return self._queue_write(events, handler, kind, metadata, None)
            except MemoryError:
                system.shortage.spend_reserve()
                system.shortage.note()
        what = "there is not enough heap to encode an event of %r" % self._id
        self._queue_write(events, handler, kind, metadata, WriteRejected(what))

    def _queue_write(
        self,
        events: "Iterable[object]",
        handler: "Handler",
        kind: "InvocationClass",
        metadata: object,
        rejection: "Exception | None",
    ) -> None:
        invocations: list[PendingHandlerInvocation] = []
        records = []
        number, sender = self._issued_nr, self._actor.sender
        for event in events:
            number += 1
            invocation = kind(event, number, handler, sender)
            if invocations:
                invocation._continues_write = True
            invocations.append(invocation)
            if rejection is not None:
                continue
            try:
                classes = self._schema.event_classes
                record = invocation.to_repr(self._id, self._writer_uuid, classes)
                self._event_bytes += len(record._data)  # type: ignore[arg-type]
                records.append(record.with_metadata(metadata) if metadata else record)
            except codec.CodecError as error:
                what = "event %d of %r: %s" % (number, self._id, error)
                rejection = WriteRejected(what)
        if not invocations:
            return
        if rejection is not None:
            for invocation in invocations:
                invocation._rejection = rejection
            self._queue(invocations, [_NOT_STORED] * len(invocations))
        else:
            self._queue(invocations, [records])
        self._issued_nr = number

    def _defer(
        self, event: object, handler: "Handler", kind: "InvocationClass"
    ) -> None:
        if not self._recovered:
            raise self._too_early("defer")
        if self.pending_invocations:
            self._queue([kind(event, 0, handler, self._actor.sender)], [_NOT_STORED])
        else:
            check_returned(handler(event))

    def _queue(
        self, invocations: "list[PendingHandlerInvocation]", entries: "list[Any]"
    ) -> None:
        """Queue invocations of one handler, and their entries in the batch, or neither."""
        first, pending = invocations[0], self.pending_invocations
        if not callable(first.handler):
            raise TypeError("%s gave a handler that cannot be called" % self._cell.path)
        before = len(pending)
        try:
            pending += invocations
            self.event_batch += entries
        except MemoryError:
            # A handler without its write would be run for the next event's response.
            while len(pending) > before:
                pending.pop()
            raise
        count = len(invocations)
        self._unsent_count += count
        if first.stashing:
            self._stashing_count += count
        if not self._handling:
            self._after_handling()

    def _too_early(self, what: str) -> PersistenceError:
        return PersistenceError(
            "%s cannot %s before its recovery has completed" % (self._cell.path, what)
        )

    def _invoke_next(self, rejection: "Exception | None") -> None:
        """Run the first pending handler, or `on_persist_rejected` in its place."""
        actor, pending = self._actor, self.pending_invocations
        # It stays queued while it runs, so that a defer inside it waits its turn.
        invocation = pending[0]
        actor.sender = invocation.sender
        number = invocation.sequence_nr
        rejection = rejection or invocation._rejection
        if number:
            actor.last_sequence_nr = number
        self._handling = True
        try:
            if rejection is None:
                self._applied_nr = number or self._applied_nr
                if (result := invocation.handler(invocation.event)) is not None:
                    check_returned(result)
            else:
                count = len(pending)
                actor.on_persist_rejected(rejection, invocation.event)
                # Unless the hook has persisted again, an `ask` fails without waiting.
                if invocation.sender is not None and len(pending) == count:
                    invocation.sender.fail_request(rejection)
        except BaseException:
            if number and rejection is None:
                self._state_in_doubt = True
            raise
        finally:
            del pending[0]
            self._stashing_count -= invocation.stashing
            self._after_handling()
        # No snapshot inside an atomic write, or before a defer that may complete the
        # event's effect.
        if self._retainer and not (
            pending and (pending[0]._continues_write or not pending[0].sequence_nr)
        ):
            try:
                self._retainer.after_event()
            except MemoryError as error:
                actor.system.log(self._cell, "put off a snapshot", error)

    def _fail_write(self, error: Exception) -> None:
        invocation = self.pending_invocations[0]
        self._actor.sender = invocation.sender
        try:
            what = "may not have stored event %d" % invocation.sequence_nr
            self._stop_for_failure(what, error, "on_persist_failure", invocation.event)
        except MemoryError as shortage:
            self._cell.system.supervisor.start_again(self._cell, shortage)
        for invocation in self.pending_invocations:
            if invocation.sender is not None:
                invocation.sender.fail_request(error)

    def _stop_for_failure(
        self, what: str, error: Exception, hook: str, *more: object
    ) -> None:
        """Stop, bypassing supervision: a restart would fail in the same store.

        If a shortage of heap may be the cause, the actor recovers again instead.
        """
        cell, system = self._cell, self._cell.system
        was_delayed = system.shortage.delays != self._delays
        if was_delayed or isinstance(error, MemoryError):
            if system.supervisor.start_again(cell, error):
                if self._recovered:
                    cell.run_hook(hook, error, *more)
                return
        system.shortage.spend_reserve()
        cell.failure = error  # It tells a watchdog that this stop is a fault.
        system.stop(cell)
        system.log(cell, what + ", and stops", error)
        cell.run_hook(hook, error, *more)

    def _complete_recovery(self, highest: int) -> None:
        actor = self._actor
        self._stored_nr = highest
        self._applied_nr = max(highest, self._applied_nr)
        self._issued_nr = actor.last_sequence_nr = max(highest, self._issued_nr)
        self._move_to(_PROCESSING)
        self._recovered = self._handling = True
        try:
            actor._perdure_recovered()
            check_returned(actor.on_recovery_completed())  # type: ignore[func-returns-value]
            self._cell.mark_started()
            if self._retainer:
                try:
                    self._retainer.after_recovery()
                except MemoryError as error:
                    actor.system.log(self._cell, "put off a snapshot", error)
        except Exception as error:
            actor.system.supervisor.fail_to_start(self._cell, error)
        finally:
            self._after_handling()

    def _save_snapshot(
        self, number: int, data: object, notes: "Notes", sender: "ActorRef"
    ) -> int:
        """Save `data`, with the library's `notes` beside it. Returns their size."""
        size = 0
        if self._received:
            notes["received"] = self._received
        if self._applied_nr < number:
            # The numbers between were rejected, so a recovery may find them used again.
            notes["applied"] = self._applied_nr
        metadata = SnapshotMetadata(self._id, number)
        replaying = self._recoverer and self.state == PersistentActorState.Recovering
        try:
            if self._cell.has_failed() or not (self._recovered or replaying):
                raise ValueError("the actor has failed, or has not recovered")
            if self._retainer and self._state_in_doubt:
                raise ValueError("a persist handler has raised since its recovery")
            self._schema.describe(data, notes)
            # Copied, so that what the actor does next cannot change what is saved.
            encoded = codec.encode(data)
            size, data = len(encoded), codec.decode(encoded)
            encoded = codec.encode(notes or None)
            size, metadata.metadata = size + len(encoded), codec.decode(encoded)
            if "kept" in notes:
                metadata.metadata["size"] = size
        except ValueError as error:
            cause = SnapshotError("no snapshot of %r: %s" % (self._id, error))
            sender.tell_urgent(protocol.SaveSnapshotFailure(metadata, cause))
        else:
            self._send(protocol.SaveSnapshot(metadata, data, sender))
        return size

    def _restore_notes(self, number: int, notes: "Notes") -> None:
        """Take over what `_save_snapshot` has stored beside snapshot `number`."""
        self._issued_nr = number
        self._applied_nr = notes.get("applied", number)
        self._note_received(notes)
        self._actor._perdure_restore(notes)
        if self._retainer:
            self._retainer.restore(self._applied_nr, notes)

    def _note_received(self, notes: object) -> None:
        if type(notes) is dict and "received" in notes:
            self._received = self._received or {}
            self._received.update(notes["received"])

    def _close(self) -> None:
        self._recovered = False
        if self._recoverer:
            self._recoverer.close()
        if self._retainer:
            self._retainer.close()
        self._extension._remove_writer(self._id, self)
