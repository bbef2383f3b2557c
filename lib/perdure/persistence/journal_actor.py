"""The actor through which every persistent actor reaches the journal."""

from perdure.persistence import journal_protocol as protocol
from perdure.persistence.errors import (
    EventsDeleted,
    JournalError,
    WriteRejected,
)
from perdure.persistence.store_actor import StoreActor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.claims import Claims
    from perdure.persistence.store_actor import Job
    from perdure.persistence.stores import Journal

_REPLAY_BATCH = 16
_MERGED_EVENTS = 64


class JournalActor(StoreActor):
    _request_type = protocol.JournalMessage
    _error_type = JournalError
    _replay_by = "replay_messages"

    def __init__(self, journal: "Journal", timeout_ms: int = 10_000) -> None:
        super().__init__(journal, timeout_ms)
        # By id, for those that have retention or readers.
        self._claims: dict[str, Claims] = {}

    def _serve(self, request: "Any") -> "Job":
        if type(request) is protocol.WriteMessages:
            return self._write(request)
        if type(request) is protocol.ReplayMessages:
            return self._replay(request)
        return self._other(request)

    def _refuse(self, request: "Any", error: Exception) -> None:
        if type(request) is protocol.WriteMessages:
            self._respond(request, protocol.WriteMessagesFailed(error))
            self._report(request, [], error)
        elif hasattr(request, "_refusal"):
            self._respond(request, request._refusal(error))
        else:
            self._respond(request, protocol.ReplayMessagesFailure(error))

    def _write(self, request: protocol.WriteMessages) -> "Job":
        writes = [entry for entry in request.messages if type(entry) is list and entry]
        after = request.after
        if after is None:
            after = writes[0][0].sequence_nr - 1 if writes else 0
        outcomes: list[WriteRejected | None] = []  # One for each write that is settled.
        singly_until = 0
        failure = None
        while len(outcomes) < len(writes) and failure is None:
            first = len(outcomes)
            events, end = writes[first], first + 1
            if first >= singly_until and end < len(writes):
                events, end = _merge(writes, first)
            try:
                yield "write_messages", events, after
                after = events[-1].sequence_nr
                outcomes += [None] * (end - first)
            except WriteRejected as rejection:
                if end - first > 1:
                    singly_until = end
                    continue
                for claims in list(self._claims.values()):
                    if (yield from claims.drop_oldest(rejection)):
                        break
                else:
                    outcomes.append(rejection)
            except Exception as error:
                failure = error
        if failure is not None:
            self._respond(request, protocol.WriteMessagesFailed(failure))
            self._report(request, outcomes, failure)
        else:
            response = protocol.WriteMessagesSuccessful(after)
            if request._handlers and not any(outcomes):
                response._handlers = request._handlers
            self._respond(request, response)
            if not response._handlers:
                self._report(request, outcomes, None)
        if request.persistence_id in self._claims:
            self._claims[request.persistence_id].announce_write()

    def _report(
        self, request: protocol.WriteMessages, outcomes: "list[Any]", failure: "Any"
    ) -> None:
        """Answer for each entry. Writes beyond `outcomes` have failed."""
        at = 0
        response: protocol.JournalResponse
        for entry in request.messages:
            if type(entry) is not list:
                self._respond(request, protocol.LoopMessageSuccess(entry))
            elif entry:
                for event in entry:
                    if at >= len(outcomes):
                        response = protocol.WriteMessageFailure(event, failure)
                    elif outcomes[at] is None:
                        response = protocol.WriteMessageSuccess(event)
                    else:
                        response = protocol.WriteMessageRejected(event, outcomes[at])
                    self._respond(request, response)
                at += 1

    def _replay(self, request: protocol.ReplayMessages) -> "Job":
        name, sender = request.persistence_id, request.sender
        highest = yield "highest_sequence_nr", name
        first, last = max(request.from_sequence_nr, 1), request.to_sequence_nr
        last, left = min(last, highest), request.max
        while first <= last and left > 0 and not getattr(request, "abandoned", False):
            events = (
                yield self._replay_by,
                name,
                first,
                last,
                min(left, _REPLAY_BATCH),
            )
            if request.whole:
                deleted_to = yield "deleted_to", name
                if deleted_to >= first:
                    raise EventsDeleted(name, first, deleted_to)
            if not events:
                break
            for event in events:
                if not first <= event.sequence_nr <= last:
                    raise JournalError("the journal replayed %r out of turn" % event)
                first, left = event.sequence_nr + 1, left - 1
                self._respond(request, protocol.ReplayedMessage(event))
            # One batch at a time is what keeps a replay's memory flat.
            events = None
            if first <= last and left > 0:
                if not (yield sender._caught_up(sender._answer)):
                    return
        self._respond(request, protocol.RecoverySuccess(highest))

    def _other(self, request: "Any") -> "Job":
        if hasattr(request, "_serve"):
            self._respond(request, (yield from request._serve()))
        else:
            request.sender._answer((yield request.call))


def _merge(writes: "list[list[Any]]", first: int) -> "tuple[list[Any], int]":
    """Join writes that follow one another, since each store call has a fixed cost."""
    events, end = list(writes[first]), first + 1
    while (
        end < len(writes)
        and len(events) + len(writes[end]) <= _MERGED_EVENTS
        and writes[end][0].sequence_nr == events[-1].sequence_nr + 1
    ):
        events += writes[end]
        end += 1
    return events, end
