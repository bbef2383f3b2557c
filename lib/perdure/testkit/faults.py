"""The faults that `Fleet.shake` draws from its seed."""

from perdure.testkit.nor_flash import TEARS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable

    from perdure.testkit.fleet import Fleet
    from perdure.testkit.node import Node

_STEP_MS = 200
_STEPS_PER_FAULT = 8
_FAULTS_KEPT = 100


def shake(fleet: "Fleet", ms: int, work: "Callable[[Node], object] | None") -> None:
    network = fleet.network
    calm = network.loss, network.duplication, network.reordering
    # Those that the test itself has switched off stay off.
    nodes = [node for node in fleet.nodes if node.powered]
    for elapsed_ms in range(0, ms, _STEP_MS):
        if not fleet.below(_STEPS_PER_FAULT):
            fault = _FAULTS[fleet.below(len(_FAULTS))]
            text = fault(fleet, nodes[fleet.below(len(nodes))])
            del fleet.faults[: 1 - _FAULTS_KEPT]
            fleet.faults.append("%d ms: %s" % (fleet.now_ms, text))
        for node in nodes:
            # Away for ten seconds on average, so that some are missed and some are not.
            if not _is_up(node) and not fleet.below(50):
                node.reboot()
        running = [node for node in fleet.running() if _is_up(node)]
        if work and running:
            work(running[fleet.below(len(running))])
        fleet.run_for(min(_STEP_MS, ms - elapsed_ms))

    network.loss, network.duplication, network.reordering = calm
    network.heal()
    for node in nodes:
        node._stalled_until_ms = fleet.now_ms
        if node.flash is not None:
            node.flash.power_on()
        if not _is_up(node) or node.cluster._core.stopping:
            node.reboot()


def _is_up(node: "Node") -> bool:
    return node.powered and bool(node.cluster._core.mode)


def _bad_weather(fleet: "Fleet", node: "Node") -> str:
    percent = fleet.below(41), fleet.below(21), fleet.below(31)
    network = fleet.network
    network.loss, network.duplication, network.reordering = [p / 100 for p in percent]
    return "%d%% loss, %d%% duplication, %d%% reordering" % percent


def _partition(fleet: "Fleet", node: "Node") -> str:
    side = [each.address for each in fleet.nodes if each is node or not fleet.below(3)]
    rest = [each.address for each in fleet.nodes if each.address not in side]
    if fleet.below(2):
        fleet.network.partition(side, rest)
        return "%r are cut off" % side
    if fleet.below(2):
        side, rest = rest, side
    fleet.network.cut(side, rest)
    return "%r cannot send to %r" % (side, rest)


def _heal(fleet: "Fleet", node: "Node") -> str:
    fleet.network.heal()
    return "partitions heal"


def _stall(fleet: "Fleet", node: "Node") -> str:
    ms = 45 + fleet.below(400) if fleet.below(2) else fleet.below(15_000)
    node.stall(ms)
    return "%s stalls for %d ms" % (node.name, ms)


def _reboot(fleet: "Fleet", node: "Node") -> str:
    node.reboot()
    return node.name + " reboots"


def _power_cut(fleet: "Fleet", node: "Node") -> str:
    if node.flash is not None and fleet.below(2):
        node.flash.cut_power(1 + fleet.below(2), TEARS[fleet.below(len(TEARS))])
        return node.name + " will lose power inside a write"
    node.power_off()
    return node.name + " loses power"


def _leave(fleet: "Fleet", node: "Node") -> str:
    if node not in fleet.running():
        return _reboot(fleet, node)
    node.cluster.shutdown()
    return node.name + " leaves"


_FAULTS = (_bad_weather, _partition, _heal, _stall, _reboot, _power_cut, _leave)
