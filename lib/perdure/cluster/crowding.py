"""Makes room among the requests that an owner remembers. Most members never load it."""

from perdure.cluster.placement import SHORT_REPLY, has_room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.placement import Caller, Placement


def admits(placement: "Placement", caller: "Caller", oldest_pending: int) -> bool:
    """Whether a request in a new slot may run. If not, it has been refused."""
    callers, core = placement.callers, placement.core
    limit, now_ms = core.config.max_requests, core.system.toolbox.now_ms()
    for slot, each in list(callers.items()):
        finished = each.origin == caller.origin and each.number < oldest_pending
        if finished or each.deadline_ms <= now_ms:
            del callers[slot]
    if not has_room(len(callers), limit):
        # These matter only if their reply was lost. The caller then gets an error.
        for slot in [slot for slot in callers if callers[slot].reply]:
            del callers[slot]
    if not has_room(len(callers), limit):
        what = "max_requests" if len(callers) >= limit else "all that its heap holds"
        caller.refuse("is busy with %s (%d)" % (what, len(callers)))
        return False
    return True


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
