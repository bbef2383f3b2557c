"""Who stays when more members gossip than a digest can hold.

Every node keeps the most senior, by one order, so that all tables come to agree. News of
others is only ever late, which makes them look younger than they are. So a member that
sees a full cluster of its seniors is surely one too many, and no other ever leaves.
"""

from perdure.cluster import _part
from perdure.cluster.gossiper import ADMISSION_BEAT, record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.cluster.gossiper import Gossiper, Peer


def _seniority(peer: "Peer") -> "tuple[int, int]":
    """Ages count only by their doublings, so that late news seldom changes the order."""
    doublings, age = 0, peer.beat // ADMISSION_BEAT
    while age:
        doublings, age = doublings + 1, age >> 1
    return doublings, -peer.token


def evict(gossiper: "Gossiper", live: "list[Peer]") -> "list[Peer]":
    """Drops the surplus from the table, and returns those that stay."""
    me, limit = gossiper.me, gossiper._max_members
    if me and me.beat < ADMISSION_BEAT and gossiper._core.joined:
        # It started while the cluster was small, so it goes before those still waiting.
        gossiper._round = me.beat = me.heard = ADMISSION_BEAT
        gossiper.announce(record(me))
    if len(live) <= limit:
        return live
    live = sorted(live, key=_seniority)
    for peer in live[:-limit]:
        del gossiper.peers[peer.token]
        if peer is me:
            leave(gossiper)
        else:
            why = "no room for %r among %d members" % (peer.id, limit)
            gossiper._core.warn(why)
    return live[-limit:]


def admitted(gossiper: "Gossiper") -> "list[Peer]":
    """The live members that requests may go to."""
    members = gossiper._core.member_list.members
    return [
        peer
        for peer in gossiper.live
        if peer.beat >= ADMISSION_BEAT
        or (peer.name in members and members[peer.name].id == peer.id)
    ]


def leave(gossiper: "Gossiper") -> None:
    core, limit = gossiper._core, gossiper._max_members
    why = "the cluster has its %d members; join as a client, or use NATS" % limit

    def shut_down(_: None) -> None:
        if core.gossiper is not gossiper or core.stopping:
            return
        pending = core.requests.pending
        for request in [pending[number] for number in sorted(pending)]:
            core.requests.fail(request, "RequestFailed", why)
        error = _part("lifecycle_errors").StartMemberFailed(why)
        if not gossiper.joined.set_exception(error):
            core.log("leaves, as " + why)
            core.shutdown(True)

    # As a signal, since the frame's arrival has used half of the stack.
    core.system.call_soon(shut_down, None)
    gossiper._running = False
