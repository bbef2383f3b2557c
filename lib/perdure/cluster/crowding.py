"""Makes room among the requests that an owner remembers. Most members never load it."""

from perdure.cluster.placement import FLOOR, SHORT_REPLY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.placement import Caller, Placement


def admits(placement: "Placement", caller: "Caller", oldest_pending: int) -> bool:
    """Whether a request in a new slot may run. If not, it has been refused."""
    callers, origin = placement.callers, caller.origin
    floor = callers.get((origin, FLOOR))
    if floor and caller.number <= floor.number:
        caller.refuse("was busy, and no longer knows whether it has run", False)
        return False
    limit = placement.core.config.max_requests
    now_ms = placement.core.system.toolbox.now_ms()
    if len(callers) >= limit:
        for slot, each in list(callers.items()):
            finished = each.origin == origin and each.number < oldest_pending
            if finished or each.deadline_ms <= now_ms:
                del callers[slot]
    if len(callers) >= limit:
        _fold(callers, origin, now_ms + placement.core.config.request_timeout_ms)
    if len(callers) >= limit:
        caller.refuse("is busy with max_requests (%d)" % len(callers))
        return False
    return True


def _fold(callers: "dict[tuple[int, int], Caller]", asker: int, soon_ms: int) -> None:
    """Of other nodes' answered requests that would stay long, keep each node's highest
    number. That is enough to run none of them again."""
    for slot, each in list(callers.items()):
        origin = each.origin
        if origin != asker and slot[1] != FLOOR:
            if each.reply and each.deadline_ms > soon_ms:
                del callers[slot]
                _forget_reply(each)
                floor = callers.setdefault((origin, FLOOR), each)
                floor.number = max(floor.number, each.number)
                floor.deadline_ms = max(floor.deadline_ms, each.deadline_ms)
                floor.overdue = 0


def trim(placement: "Placement", excess_bytes: int) -> None:
    """Forget long replies, first those whose callers will stop asking first."""
    for each in sorted(placement.callers.values(), key=lambda c: c.deadline_ms):
        if excess_bytes > 0 and each.reply and len(each.reply[-1]) > SHORT_REPLY:
            excess_bytes -= len(each.reply[-1]) - SHORT_REPLY
            _forget_reply(each)


def _forget_reply(caller: "Caller") -> None:
    reply = caller.reply
    if reply:
        ran = len(reply) == 1
        why = "it ran, but its reply was lost" if ran else "the reason was lost"
        caller.reply = not ran and reply[0], why
