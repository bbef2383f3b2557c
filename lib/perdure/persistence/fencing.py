"""Keeps earlier writers out, on a journal that has `claim_writer`."""

from perdure.actor.ref import ActorRef
from perdure.persistence.journal_protocol import JournalMessage
from perdure.persistence.recovery import Recoverer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def fence(extension: "Any") -> None:
    extension._recover = FencingRecoverer
    # The names of this system's writers start with it, so a claim tells whose it is.
    extension._mark = ""
    if not hasattr(extension._journal._store, "_replay_some"):
        return
    extension._journal._replay_by = "_replay_some"
    for actor in extension._journal, extension._snapshots:
        if hasattr(actor._store, "_stream"):
            actor._store._stream.serve_actors()

        def serve(request: "Any", actor: "Any" = actor) -> object:
            # An actor numbers its writes and its recovery's requests, and no others.
            if request.instance_id or not hasattr(request.sender, "_claimed"):
                return type(actor)._serve(actor, request)
            from perdure.persistence.ownership import serve

            return serve(extension, actor, request)

        actor._serve = serve


class FencingRecoverer(Recoverer):
    """Shuts out earlier writers first, so that all it then reads is final."""

    _deleted_to = -1  # As of the claim.

    def _load_snapshot(self, to_sequence_nr: int) -> None:
        if self._deleted_to >= 0:
            return super()._load_snapshot(to_sequence_nr)
        base: Any = self._base
        mark = base._extension._mark = base._extension._mark or base._writer_uuid[:8]
        base._writer_uuid = mark + base._writer_uuid[8:]
        base._cell._claimed = base._id
        request = JournalMessage()
        request.persistence_id = base._id
        request.call = "claim_writer", base._id, base._writer_uuid
        sender: Any = ActorRef()
        sender.tell_urgent = self.prompt
        request.sender = sender
        base._send(base.journal_actor_ref, request)

    def _advance(self, message: "Any") -> None:
        if type(message) is int:
            self._deleted_to = message
            self._load_snapshot(self._settings.to_sequence_nr)
        else:
            super()._advance(message)

    def _replay(self, whole: bool) -> None:
        # The old writer may still delete what a snapshot covers that came too late for
        # this recovery. That has to fail it, rather than leave a hole in the state.
        super()._replay(whole or self._deleted_to <= self._base._applied_nr)
