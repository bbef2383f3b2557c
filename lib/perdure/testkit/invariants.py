"""What `Fleet.check` asserts."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from perdure.testkit.fleet import Fleet
    from perdure.testkit.node import Node

# A member that died as the faults ended is missed this much later than the expiry.
_SPREAD_MS = 5000
# An owner remembers a request for 30 sweeps after its deadline, one a second.
_REMEMBERED_SWEEPS = 30
_ALARMS = ("_gossip", "knock", "_sweep", "_tick", "_flush", "_attempt", "_retry")


def check(fleet: "Fleet") -> None:
    nodes = [node for node in fleet.nodes if node.powered]
    try:
        fleet.settle()
        # Long enough for drains and requests to end, and for a false verdict to fall.
        configs = [node.cluster._core.config for node in nodes]
        fleet.run_for(max([c.heartbeat_expiry_ms for c in configs]) + _SPREAD_MS)
        if not fleet.agrees():
            raise AssertionError("views differ again: " + fleet._views())
        _check_activations(nodes)
        if fleet._request_log.violation or fleet._late:
            raise AssertionError(fleet._request_log.violation or fleet._late)
        for node in nodes:
            for what, size, limit in _tables(node, len(fleet.nodes)):
                if size > limit:
                    raise AssertionError(
                        "%r holds %d %s, over %d" % (node.name, size, what, limit)
                    )
    except AssertionError as error:
        raise AssertionError("\n".join([str(error)] + fleet.faults))


def _check_activations(nodes: "list[Node]") -> None:
    hosts: dict[tuple[str, str], str] = {}
    for node in nodes:
        for key in node.activations():
            if key in hosts:
                raise AssertionError(
                    "%r is active on both %r and %r" % (key, hosts[key], node.name)
                )
            hosts[key] = node.name


def _tables(node: "Node", nodes: int) -> "list[tuple[str, int, int]]":
    """What each table holds, and the most that it should in a fleet at rest."""
    core, now_ms = node.cluster._core, node.toolbox.now_ms()
    placement, remote = core.placement, core.remote
    pending = list(core.requests.pending.values())
    overdue = [each for each in pending if each.deadline_ms < now_ms]
    awake_ms = node._fleet.now_ms - node._stalled_until_ms
    stale = [
        each
        for each in placement.callers.values()
        if each.overdue > _REMEMBERED_SWEEPS
        or min(now_ms - each.deadline_ms, awake_ms) > (each.overdue + 2) * 1000
    ]
    draining = [each for each in placement.activations.values() if each.stop_by_ms]
    # The core's own alarms: one a request, a few for gossip, sweeps and topics.
    alarms = [
        alarm
        for alarm in node.system.scheduler.alarms
        if getattr(alarm[2], "__name__", "") in _ALARMS
    ]
    gossiper = getattr(core.provider, "_gossiper", None)
    actors = placement._parent._children or ()
    return [
        ("overdue requests", len(overdue), 0),
        ("remembered requests that have long expired", len(stale), 0),
        ("activations that do not finish draining", len(draining), 0),
        ("virtual actors", len(actors), len(placement.activations)),
        ("messages in its backlog", core.backlog.size if core.backlog else 0, 0),
        ("alarms", len(alarms), len(pending) + 4),
        ("peers", len(gossiper.peers) if gossiper else 0, nodes),
        ("cached identities", len(core.identity_lookup.cache.entries), 32),
        ("blocked ids", len(remote.block_list.blocked_members()), 32),
        ("queued bytes", sum([link.queued for link in remote._links.values()]), 1024),
    ]
