"""What a member does on hearing that another of its name has blocked it.

A new member cannot tell a live namesake from its own previous boot, and blocks it at
once. So those that start together may block each other in a ring. One of them then takes
a new id.
"""

from perdure.cluster import _part
from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.gossiper import Gossiper

_MEMBER = 1


def give_way(gossiper: "Gossiper", items: "list[Any]") -> None:
    """`items` are those of the datagram that brought the news."""
    core = gossiper._core

    def decide(_: None) -> None:
        try:
            _decide(gossiper, items)
        except MemoryError:
            pass  # The others will tell it again.

    # As a signal, since the frame's arrival has used half of the stack.
    core.system.call_soon(decide, None)


def _decide(gossiper: "Gossiper", items: "list[Any]") -> None:
    core, me = gossiper._core, gossiper.me
    if core.gossiper is not gossiper or core.stopping:
        return  # It is already leaving.
    why = "another member has the name %r" % me.name
    requests = core.requests
    for request in [requests.pending[number] for number in sorted(requests.pending)]:
        requests.fail(request, "RequestFailed", why)
    known = core.blocked_members() + [me.id]
    ids = [x[1] for x in items if x[0] == _MEMBER and x[1][:-9] == me.name]
    successors = [id for id in ids if id not in known]
    # The highest id of a ring has blocked a lower one, and is blocked by a lower one.
    if me.beat * core.config.gossip_interval_ms <= core.config.heartbeat_expiry_ms:
        successors = [id for id in successors if id > me.id]
    # The app may still be waiting for the first start.
    started, core.starting = core.starting, ready(None)
    if successors or not "" < gossiper.ousted < me.id:
        core.log("leaves, as " + why)
        started.set_exception(_part("errors").ClusterError(why))
        core.shutdown(False)
        return
    core.log("starts again, as another member took the name %r too" % me.name)

    def finish(_: object, error: "Exception | None") -> None:
        if error:
            started.set_exception(error)
        else:
            started.set_result(None)

    def start(_: None) -> None:
        try:
            core.when_done(core.start_member(), finish)
        except Exception as error:
            finish(None, error)
            return
        successor: Any = core.gossiper
        successor.ousted = gossiper.ousted
        for key in sorted(me.state):
            if key[0] != "$":
                successor.set(key, me.state[key][1])
        # The others have forgotten this address, and the seeds may be down.
        successor._seeds += [x.address for x in gossiper.live if x is not me][:3]

    core.when_done(core.shutdown(False), lambda *_: core.system.call_soon(start, None))
