"""How an owner runs each request at most once: it remembers callers and their replies."""

from perdure.actor.ref import ActorRef
from perdure.cluster.config import has_room
from perdure.cluster.membership import name_of
from perdure.cluster.protocol import (
    MAY_HAVE_RUN,
    RAN_AND_FAILED,
    REPLY_LOST,
    RETRY,
    SLOT_MASK,
    Refusal,
    Reply,
    body_of,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.protocol import Request

# Answers may take this many bytes in all, plus `_SHORT_BYTES` for each of `max_requests`.
_ANSWER_BYTES = 4096
# An answer of up to this many bytes is always remembered.
_SHORT_BYTES = 32
_MAX_REASON_LENGTH = 400
# An inquiry can be delayed for as long as a link survives silence. The limit counts
# sweeps and not time, so that it does not run out while this member is stalled.
_REMEMBERED_SWEEPS = 30


class Caller(ActorRef):
    """The sender of one request, which keeps its answer for an inquiry to find."""

    path = "/temp/request"
    answer: "Reply | Refusal | None" = None
    has_run = False
    sweeps_overdue = 0

    def __init__(
        self, core: "ClusterCore", address: "str | None", request: "Request"
    ) -> None:
        self.system = core.system
        self._core = core
        # Where the answer goes. None stands for this node.
        self.address = address
        self.origin: int = request.origin
        self.number: int = request.number
        self.deadline_ms: int = core.system.toolbox.now_ms() + request.left_ms

    def tell(self, message: object, sender: "ActorRef | None" = None) -> bool:
        if not self.is_alive():
            self.system.event_stream.dead_letter(message, sender, self)
            return False
        try:
            payload = self._core.remote.encode(message)
        except Exception as error:
            self.refuse("could not reply: %s" % error, MAY_HAVE_RUN)
            return False
        self.send(Reply(self.origin, self.number, payload))
        return True

    def refuse(self, why: str, outcome: "bool | None" = RETRY) -> None:
        """`why` continues a sentence that begins with this member's name."""
        why = self.system.toolbox.redact(why)[:_MAX_REASON_LENGTH]
        reason = "%r %s" % (self._core.config.member_name, why)
        self.send(Refusal(self.origin, self.number, outcome, reason))

    def send(self, answer: "Reply | Refusal") -> None:
        self.answer = answer
        core = self._core
        if len(body_of(answer)) > _SHORT_BYTES:
            core.placement.dedup.trim_answers()
        if core.placement.eviction:
            core.placement.eviction.look_again()  # The actor may be idle now.
        core.send(self.address, answer, self.deadline_ms - core.system.toolbox.now_ms())

    def drop(self) -> None:
        """Never run the request. Unlike a refusal, this needs no heap."""
        self.deadline_ms = 0

    def fail_request(self, error: Exception) -> None:
        if self.is_alive():
            why = "%s %s: %s" % (RAN_AND_FAILED, type(error).__name__, error)
            self.refuse(why, MAY_HAVE_RUN)

    def is_alive(self) -> bool:
        return not self.answer and self.system.toolbox.now_ms() < self.deadline_ms


class DeduplicationCache:
    """The newest request in each slot of each node that asks."""

    # The tokens, in hex, of boots that have a successor. Their requests are forgotten, so
    # that quick reboots do not fill the heap, and any still on its way must be dropped.
    _superseded = ""

    def __init__(self, core: "ClusterCore") -> None:
        self._core = core
        self.callers: dict[tuple[int, int], Caller] = {}

    def is_duplicate(self, caller: Caller, is_inquiry: bool) -> bool:
        """True if the request is outdated or known. A known one gets its cached
        answer."""
        known = self.callers.get((caller.origin, caller.number & SLOT_MASK))
        if known is None:
            return self._is_superseded(caller.origin)
        if known.number != caller.number:
            return known.number > caller.number
        answer = known.answer
        if answer is None:
            if not (known.has_run or known.is_alive()):
                caller.refuse("dropped it before it had run")
        elif type(answer) is Refusal and answer.outcome is RETRY and not is_inquiry:
            return False  # Release 0.2.0 retries under the same number.
        else:
            caller.send(answer)
        return True

    def add(self, caller: Caller, oldest_pending: int) -> bool:
        """Remember the request. If there is no room, refuse it and return False."""
        callers, limit = self.callers, self._core.config.max_requests
        slot = caller.origin, caller.number & SLOT_MASK
        if slot not in callers and not has_room(len(callers), limit):
            self._evict(caller.origin, oldest_pending)
            count = len(callers)
            if not has_room(count, limit):
                what = "max_requests" if count >= limit else "all that its heap holds"
                caller.refuse("is busy with %s (%d)" % (what, count))
                return False
        callers[slot] = caller
        return True

    def _evict(self, origin: int, oldest_pending: int) -> None:
        callers, now_ms = self.callers, self._core.system.toolbox.now_ms()
        for slot, caller in list(callers.items()):
            is_finished = caller.origin == origin and caller.number < oldest_pending
            if is_finished or caller.deadline_ms <= now_ms:
                del callers[slot]
        if not has_room(len(callers), self._core.config.max_requests):
            # Answered requests are needed only if the reply was lost. The caller then
            # gets an error.
            for slot in [slot for slot in callers if callers[slot].answer]:
                del callers[slot]

    def trim_answers(self) -> None:
        """Shorten cached answers to fit the budget, those with the earliest deadline
        first."""
        excess = -_ANSWER_BYTES - _SHORT_BYTES * self._core.config.max_requests
        for caller in self.callers.values():
            if caller.answer:
                excess += len(body_of(caller.answer))
        if excess <= 0:
            return
        for caller in sorted(self.callers.values(), key=lambda c: c.deadline_ms):
            answer = caller.answer
            if excess > 0 and answer and len(body_of(answer)) > _SHORT_BYTES:
                excess -= len(body_of(answer)) - _SHORT_BYTES
                outcome, why = MAY_HAVE_RUN, REPLY_LOST
                if type(answer) is Refusal:
                    outcome, why = answer.outcome, "the reason was lost"
                caller.answer = Refusal(caller.origin, caller.number, outcome, why)

    def forget_superseded(self, blocked: "list[str]") -> None:
        members = self._core.member_list.members
        # A boot stays superseded when its successor goes too.
        self._superseded = " ".join(
            [
                id[-8:]
                for id in blocked
                if name_of(id) in members or id[-8:] in self._superseded
            ]
        )
        for slot, caller in list(self.callers.items()):
            if self._is_superseded(caller.origin):
                del self.callers[slot]

    def _is_superseded(self, token: int) -> bool:
        return bool(self._superseded) and "%08x" % token in self._superseded

    def sweep(self, now_ms: int) -> None:
        """Called once a second. Forgets the requests that are long overdue."""
        callers = {}  # A new table, since MicroPython never shrinks one.
        for slot, caller in self.callers.items():
            if now_ms >= caller.deadline_ms:
                caller.sweeps_overdue += 1
            if caller.sweeps_overdue <= _REMEMBERED_SWEEPS:
                callers[slot] = caller
        self.callers = callers
