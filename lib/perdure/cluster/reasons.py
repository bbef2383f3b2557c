"""The words for what went wrong with a request. A healthy member never loads them.

An owner loads this deep in a board's stack, so it imports only what is there already.
"""

from perdure.actor.ref import check_ms
from perdure.cluster import _part
from perdure.cluster.identity_lookup import STATUS_KIND, TOPIC_KIND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.core import ClusterCore
    from perdure.cluster.identity_lookup import Key
    from perdure.cluster.requests import Request


def fail(core: "ClusterCore", request: "Request", error: str, why: str) -> None:
    kind, identity = request.key
    if kind == STATUS_KIND:
        what = "the status request to %r" % identity
    elif kind == TOPIC_KIND:
        what = "the request to the topic %r" % identity
    else:
        what = "the request to %r %r" % request.key
    if error == "RequestTimeout":
        text = "%s timed out: %s" % (what, why)
    elif error == "AttemptsExhausted":
        text = "%s failed at attempt %d: %s" % (what, request.attempt, why)
    else:
        text = "%s failed: %s" % (what, why)
    if request.owner and request.address:
        _part("unsent").withdraw(core, request)
    if request.owner and " ran" not in why:
        text += "; it may have run"
    core.warn(text)
    failure = getattr(_part("errors"), error)(text)
    failure.may_have_run = request.owner is not None
    request.set_exception(failure)


def reject(
    core: "ClusterCore", request: "Request", timeout_ms: int, attempts: int
) -> None:
    """Raise for a wrong argument, or else fail the request that cannot start."""
    _part("keys").check_key(request.key)
    check_ms("timeout_ms", timeout_ms, 1)
    if type(attempts) is not int or attempts < 1:
        raise ValueError("attempts must be 1 or more, not %r" % (attempts,))
    why = "the cluster is not running here"
    if core.mode:
        count, limit = len(core.requests.pending), core.config.max_requests
        why = "max_requests (%d) are pending" % limit
        if count < limit:
            why = "%d are pending, and the heap has no room for more" % count
    fail(core, request, "RequestFailed", why)


def lack(setting: str, count: int, limit: int) -> str:
    if count < limit:
        return "its heap has no room for more than %d" % count
    return "%s is %d" % (setting, limit)


def unowned(core: "ClusterCore", key: "Key") -> str:
    kind, identity = key
    members = core.member_list.members
    if kind == STATUS_KIND:
        return "no live member has that name"
    if kind in core.config.homes:
        home = core.config.homes[kind](identity)
        if home in members:
            return "its home %r does not offer that kind" % (home,)
        return "its home %r is away" % (home,)
    offered = {kind for member in members.values() for kind in member.kinds}
    offered.discard(TOPIC_KIND)
    return "no live member offers that kind; they offer %r" % sorted(offered)


def homeless(kind: str) -> Exception:
    error: Exception = _part("errors").ClusterError(
        "the kind %r keeps its events in this member's own journal, and they would "
        "stay behind if it moved. Give it a home, as in homes={%r: lambda identity: "
        "MEMBER_NAME}, or use a journal that all members share" % (kind, kind)
    )
    return error
