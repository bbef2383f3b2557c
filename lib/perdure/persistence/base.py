"""The machinery behind one incarnation of a persistent actor.

Commands that have to wait simply stay in the mailbox, which is marked as held. They
keep their order and count against its bound, and the stores' answers come past them.
"""

from binascii import hexlify

from perdure import codec
from perdure.actor.actor import cell_of
from perdure.actor.cell import HELD, PAUSED, URGENT, Queue
from perdure.actor.ref import check_returned
from perdure.persistence import journal_protocol as journal
from perdure.persistence.errors import PersistenceError, WriteRejected
from perdure.persistence.extension import check_id, extension_of
from perdure.persistence.state import PersistentActorState
from perdure.persistence.values import Recovery, encoded_event
from perdure.toolbox import TICKS_MASK

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.actor.ref import ActorRef
    from perdure.persistence.persistent_actor import PersistentActor
    from perdure.persistence.recovery import Recoverer
    from perdure.persistence.retention import Retainer
    from perdure.persistence.values import SnapshotMetadata

    # A handler, its event, the sender, the event's number or 0 for a defer, whether
    # commands wait, the atomic write that it is part of, and why that is not stored.
    Pending = tuple[
        Callable[[Any], object],
        Any,
        ActorRef | None,
        int,
        bool,
        object,
        Exception | None,
    ]

# With this many handlers pending, commands wait even after `persist_async`.
_MAX_PENDING = 1024
# Up to so many handlers run in one step of the actor's turn.
_MAX_AT_ONCE = 8
_PROCESSING = PersistentActorState.ProcessingCommands
_PERSISTING = PersistentActorState.PersistingEvents
_DEFERRED = "deferred"


class PersistentActorBase:
    """`state` is one of `PersistentActorState`. It knows the stores only as refs."""

    # The newest number from each outbox, for `persist_once`.
    _received: "dict[str, int] | None" = None
    # The size of the events since the last snapshot, for retention.
    _event_bytes = 0

    def __init__(self, actor: "PersistentActor") -> None:
        system = actor.system
        self._extension = extension_of(system)
        self.journal_actor_ref = self._extension.journal_actor
        self.snapshot_actor_ref = self._extension.snapshot_actor
        self.state = PersistentActorState.WaitingRecoveryPermit
        self._id = ""
        self._actor = actor
        self._cell = cell = cell_of(actor)
        self._behaviour: Callable[[Any], object] = actor.receive_command
        self._instance_id = system.next_serial()
        self._writer_uuid = hexlify(system.toolbox.random_bytes(8)).decode()
        self._pending: list[Pending] = Queue()
        # The version of each registered class among the events, by name.
        self._event_classes: dict[str, int] = {}
        self._holding = 0  # How many of those hold back commands.
        self._batch: list[Any] = []  # The entries of the next `WriteMessages`.
        self._unsent = 0  # How many of the pending handlers wait for those.
        self._due = 0  # How many may run, since their events are stored.
        # As of the start of the recovery, or of the write that is under way.
        self._delays = system.shortage.delays
        self._recoverer: Recoverer | None = None
        self._retainer: Retainer | None = None
        # Set when a handler has raised, so that the state may lack a stored event.
        self._state_in_doubt = False
        self._writing = self._handling = self._recovered = False
        # The last number given out, the journal's highest, and the last in the state.
        self._issued_nr = self._stored_nr = self._applied_nr = 0
        actor.perdure_urgent = self.handle_journal_response
        cell.behaviour = self._receive_command
        cell._state |= HELD
        if cell._urgent is None:
            cell._urgent = Queue()

    def start_recovery(self) -> None:
        """Begin to recover, unless that has begun."""
        actor = self._actor
        if self._id:
            return
        check_id(actor.persistence_id, self._cell)
        if not isinstance(actor.recovery, Recovery):
            raise TypeError("recovery must be a Recovery, not %r" % (actor.recovery,))
        self._extension._claim_id(actor.persistence_id, self._cell)
        self._id = actor.persistence_id
        actor.last_sequence_nr = 0
        self._retainer = actor._perdure_retainer()
        self._recoverer = self._extension._recover(self)

    def flush_batch(self) -> None:
        """Send what has been persisted, unless a write is already on its way."""
        if not self._unsent or self._writing:
            return
        try:
            next_batch: list[Any] = []
            request = journal.WriteMessages(
                self._id, self._batch, self._cell, self._instance_id, self._stored_nr
            )
            if self._unsent <= _MAX_AT_ONCE:
                request._handlers = self._unsent
            self.journal_actor_ref.tell_unbounded(request)
        except MemoryError:
            return self._cell.wait_for_heap()
        self._delays = self._cell.system.shortage.delays
        self._writing = True
        self._unsent = 0
        self._batch = next_batch

    def handle_journal_response(self, response: "Any") -> "bool | None":
        # Snapshot responses come here too: each frame beneath a handler is scarce.
        kind = type(response)
        is_ours = response.instance_id == self._instance_id
        if kind is journal.WriteMessagesSuccessful and is_ours:
            cell = self._cell
            ticks_ms = cell.system.toolbox.ticks_ms
            began = ticks_ms()
            try:
                if not self._due:
                    self._due = response._handlers
                    self._stored_nr = response.highest_sequence_nr
                    self._writing = False
                    self.flush_batch()
                while self._due and not cell._state & PAUSED:
                    self._due -= 1
                    self._call_handler(None)
                    if self._due and (ticks_ms() - began) & TICKS_MASK > 1:
                        break  # Timers get their turn first.
            finally:
                if self._due:
                    self._put_back(response)
            return True  # So the turn's length does not depend on that clock.
        elif response._is_command:
            self._cell.tell_unbounded(response)
            if hasattr(response, "_hook"):
                self._cell.run_hook(response._hook, response.cause)
        elif not is_ours:
            pass
        elif self._recoverer is not None:
            try:
                self._recoverer.receive(response)
            except MemoryError as error:
                self._cell.system.supervisor.fail_to_start(self._cell, error)
        elif kind is journal.WriteMessageSuccess or kind is journal.LoopMessageSuccess:
            self._call_handler(None)
        elif kind is journal.WriteMessageRejected:
            self._call_handler(response.cause)
        elif kind is journal.WriteMessageFailure:
            self._fail_write(response.cause)
        return None

    handle_snapshot_response = handle_journal_response

    def _put_back(self, response: object) -> None:
        cell: Any = self._cell
        try:
            cell._urgent.insert(0, response)
            cell._state |= URGENT
        except MemoryError as error:
            cell.system.supervisor.start_again(cell, error)

    def _send(self, store: "ActorRef", request: "Any") -> "Any":
        request.instance_id = self._instance_id
        store.tell_unbounded(request)
        return request

    def _move_to(self, state: str) -> None:
        self.state = PersistentActorState.transition(self.state, state)

    def _too_early(self, what: str) -> PersistenceError:
        return PersistenceError(
            "%s cannot %s before its recovery has completed" % (self._cell.path, what)
        )

    def _receive_command(self, command: object) -> object:
        if not self._cell.system.shortage.has_headroom():
            self._cell.put_back(command)
            return None
        self._handling = True
        try:
            return self._behaviour(command)
        finally:
            self._settle()

    def _settle(self) -> None:
        """What follows each command and handler, however it ended."""
        self._handling = False
        if self._unsent and not self._writing:
            self.flush_batch()
        self.state = _PERSISTING if self._holding else _PROCESSING
        if self._holding or len(self._pending) >= _MAX_PENDING:
            self._cell._state |= HELD
        else:
            self._cell._state &= ~HELD

    def _persist(
        self,
        events: "Any",
        handler: "Callable[[Any], object]",
        stashing: bool,
        metadata: object = None,
    ) -> None:
        """Queue one atomic write. Nothing changes unless all of it is queued."""
        if not self._recovered:
            raise self._too_early("persist")
        if type(events) is not tuple:
            events = list(events)  # They may be needed again.
        system = self._cell.system
        if system.event_stream.reaction and callable(handler):
            handler = system.event_stream.reaction.extend_to(handler)
        # The command cannot be run again, so it is worth the runtime's reserve.
        for _ in range(2):
            try:
                return self._queue_write(events, handler, stashing, metadata, None)
            except MemoryError:
                system.shortage.spend_reserve()
                system.shortage.note()
        what = "there is not enough heap to encode an event of %r" % self._id
        self._queue_write(events, handler, stashing, metadata, WriteRejected(what))

    def _queue_write(
        self,
        events: "Any",
        handler: "Callable[[Any], object]",
        stashing: bool,
        metadata: object,
        rejection: "Exception | None",
    ) -> None:
        pending: list[Pending] = []
        entry: list[Any] = []
        number, sender = self._issued_nr, self._actor.sender
        for event in events:
            number += 1
            pending.append((handler, event, sender, number, stashing, entry, None))
            if rejection is not None:
                continue
            try:
                data = codec.encode(event, None, self._event_classes)
                self._event_bytes += len(data)
                stored = encoded_event(self._id, number, data, self._writer_uuid)
                entry.append(stored.with_metadata(metadata) if metadata else stored)
            except codec.CodecError as error:
                rejection = WriteRejected(
                    "event %d of %r: %s" % (number, self._id, error)
                )
        if rejection is None:
            self._queue(pending, [entry], handler, stashing)
        else:
            # They go round like defers, so that the rejections keep their turn.
            for at, each in enumerate(pending):
                pending[at] = each[:6] + (rejection,)
            self._queue(pending, [_DEFERRED] * len(pending), handler, stashing)
        self._issued_nr = number

    def _defer(
        self, event: object, handler: "Callable[[Any], object]", stashing: bool
    ) -> None:
        if not self._recovered:
            raise self._too_early("defer")
        if self._pending:
            deferred = handler, event, self._actor.sender, 0, stashing, None, None
            self._queue([deferred], [_DEFERRED], handler, stashing)
        else:
            check_returned(handler(event))

    def _queue(
        self,
        pending: "list[Pending]",
        entries: "list[Any]",
        handler: object,
        stashing: bool,
    ) -> None:
        count = len(pending)
        if not count:
            return
        if not callable(handler):
            raise TypeError("%s gave a handler that cannot be called" % self._cell.path)
        before = len(self._pending)
        try:
            self._pending += pending
            self._batch += entries
            self._unsent += count
        except MemoryError:
            # A handler without its write would be run for the next event's answer.
            while len(self._pending) > before:
                self._pending.pop()
            raise
        if stashing:
            self._holding += count
        if not self._handling:
            self._settle()

    def _call_handler(self, refusal: "Exception | None") -> None:
        actor, pending = self._actor, self._pending
        # It stays queued while it runs, so that a defer inside it waits its turn.
        handler, event, actor.sender, number, stashing, write, rejection = pending[0]
        rejection = refusal or rejection
        if number:
            actor.last_sequence_nr = number
        self._handling = True
        try:
            if rejection is None:
                self._applied_nr = number or self._applied_nr
                if (result := handler(event)) is not None:
                    check_returned(result)
            else:
                sender, count = actor.sender, len(pending)
                actor.on_persist_rejected(rejection, event)
                # Unless the hook has tried again, whoever asked need not wait.
                if sender is not None and len(pending) == count:
                    sender.fail_request(rejection)
        except BaseException:
            if number and rejection is None:
                self._state_in_doubt = True
            raise
        finally:
            del pending[0]
            self._holding -= stashing
            self._settle()
        # Never amid an atomic write, or before a defer that may complete its effect.
        if self._retainer and not (
            pending and (pending[0][5] is write or not pending[0][3])
        ):
            try:
                self._retainer.after_event()
            except MemoryError as error:
                self._skip_snapshot(error)

    def _skip_snapshot(self, error: MemoryError) -> None:
        self._cell.system.log(self._cell, "put off a snapshot", error)

    def _fail_write(self, error: Exception) -> None:
        try:
            _, event, self._actor.sender, number = self._pending[0][:4]
            what = "may not have stored event %d" % number
            self._give_up(what, error, "on_persist_failure", event)
        except MemoryError as shortage:
            self._cell.system.supervisor.start_again(self._cell, shortage)
        for each in self._pending:
            if each[2] is not None:
                each[2].fail_request(error)

    def _give_up(self, what: str, error: Exception, hook: str, *more: object) -> None:
        """Stop, bypassing supervision: a restart would only hit the same store.

        If a shortage of heap may be the cause, the actor recovers again instead.
        """
        system = self._cell.system
        starved = (
            isinstance(error, MemoryError) or system.shortage.delays != self._delays
        )
        if starved and self._cell.system.supervisor.start_again(self._cell, error):
            if self._recovered:
                self._cell.run_hook(hook, error, *more)
            return
        system.shortage.spend_reserve()
        self._cell.failure = error  # So a watchdog knows that this stop is a fault.
        system.stop(self._cell)
        system.log(self._cell, what + ", and stops", error)
        self._cell.run_hook(hook, error, *more)

    def _complete_recovery(self, highest: int) -> None:
        actor = self._actor
        self._stored_nr = highest
        self._applied_nr = max(highest, self._applied_nr)
        self._issued_nr = actor.last_sequence_nr = max(highest, self._issued_nr)
        self._move_to(PersistentActorState.ProcessingCommands)
        self._recovered = self._handling = True
        try:
            actor._perdure_recovered()
            check_returned(actor.on_recovery_completed())  # type: ignore[func-returns-value]
            if self._cell._starved_starts:
                self._cell._starved_starts = 0
            if self._retainer:
                try:
                    self._retainer.tidy()
                except MemoryError as error:
                    self._skip_snapshot(error)
        except Exception as error:
            self._cell.system.supervisor.fail_to_start(self._cell, error)
        finally:
            self._settle()

    def _restore(self, metadata: "SnapshotMetadata") -> None:
        notes = metadata.metadata if type(metadata.metadata) is dict else {}
        self._issued_nr = metadata.sequence_nr
        self._applied_nr = notes.get("applied", metadata.sequence_nr)
        self._note_received(notes)
        self._actor._perdure_restore(notes)
        if self._retainer:
            self._retainer.restore(self._applied_nr, notes)

    def _note_received(self, notes: "Any") -> None:
        if type(notes) is dict and "received" in notes:
            self._received = self._received or {}
            self._received.update(notes["received"])

    def _close(self) -> None:
        self._recovered = False
        if self._recoverer:
            self._recoverer.close()
        if self._retainer:
            self._retainer.close()
        self._extension._release_id(self._id, self._cell)
