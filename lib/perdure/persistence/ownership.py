"""Refuses a deposed actor's deletions and snapshots, which could undo what its
successor did. Loaded once an actor on a shared journal asks for one."""

from perdure.persistence.journal_upkeep import DeleteMessagesSuccess, DeleteMessagesTo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.persistence.store_actor import Job


def serve(extension: "Any", actor: "Any", request: "Any") -> "Job":
    name, deletes_events = request.persistence_id, type(request) is DeleteMessagesTo
    changes = deletes_events or actor is extension._snapshots
    if changes and name == request.sender._claimed:
        journal = extension._journal._store
        head = yield journal._stream.run(journal._head(name))
        # A successor in this system is no rival: its requests wait behind this one.
        if head.owner and not head.owner.startswith(extension._mark.encode()):
            raise actor._error_type("another writer has claimed %r" % name)
        if deletes_events:
            # No further than now, in case a successor is about to write.
            yield "delete_messages_to", name, min(request.to_sequence_nr, head.highest)
            actor._respond(request, DeleteMessagesSuccess(request.to_sequence_nr))
            return
    yield from type(actor)._serve(actor, request)
