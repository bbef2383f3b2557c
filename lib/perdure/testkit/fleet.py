"""A whole cluster in one process and in virtual time. One seed gives one run."""

from perdure.future import PENDING
from perdure.testkit.network import SimulatedNetwork
from perdure.testkit.node import Node
from perdure.testkit.nor_flash import TEARS
from perdure.testkit.request_log import RequestLog
from perdure.testkit.virtual_toolbox import Random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.future import Future

_STEP_MS = 100
_SHAKE_STEP_MS = 200
_STEPS_PER_FAULT = 8
_MAX_FAULTS_KEPT = 100
# How long after the heartbeat's expiry every member has noticed a death.
_SPREAD_MS = 5000


class Fleet:
    """Boots a member for each of `names`; `fleet[name]` is its `Node`.

    `options` apply to every node, and docs/testing.md lists them. With `quiet`,
    log lines go only to each node's `toolbox.logged`.
    """

    def __init__(
        self, names: "list[str]", seed: int = 0, quiet: bool = True, **options: "Any"
    ) -> None:
        self.network = SimulatedNetwork(seed)
        self.nodes: list[Node] = []
        self.now_ms = 0
        # The newest hundred faults that `shake` made, as text.
        self.faults: list[str] = []
        self._random = Random(seed + 1_000_003)
        self._toolbox_seed = self._random.below(1 << 27)
        self._quiet = quiet
        self._options = options
        self._late = ""
        self._request_log = RequestLog()
        options.setdefault("seeds", list(names)[:2])
        for name in names:
            self.add(name)

    def __getitem__(self, name: str) -> Node:
        for node in self.nodes:
            if node.name == name:
                return node
        raise KeyError("the fleet has no node %r" % name)

    def add(self, name: str, **options: "Any") -> Node:
        """Boot another node. `options` override the fleet's."""
        merged = dict(self._options)
        merged.update(options)
        node = Node(self, name, merged)
        if node.address in [other.address for other in self.nodes if other.powered]:
            raise ValueError("the address %r is taken" % node.address)
        node.power_on()
        self.nodes.append(node)
        return node

    def running(self) -> "list[Node]":
        """The nodes that have power and are not stalled."""
        return [
            node
            for node in self.nodes
            if node.powered and node._stalled_until_ms <= self.now_ms
        ]

    def below(self, limit: int) -> int:
        """A number from 0 to `limit - 1`, from the fleet's seed."""
        return self._random.below(limit)

    def run_for(self, ms: int) -> None:
        self.run_until(None, ms)

    def run_until(
        self, done: "Callable[[], object] | None", timeout_ms: int = 60_000
    ) -> int:
        """Run until `done()` is true. Returns the time that took, or fails the test."""
        network, nodes = self.network, self.nodes
        start_ms = self.now_ms
        end_ms = start_ms + timeout_ms
        for node in nodes:
            if node.powered:
                node._due_ms = start_ms  # The test may have given it work.
        while True:
            next_ms = end_ms + 1
            for node in nodes:
                due_ms = node._due_ms
                if due_ms is not None and due_ms <= self.now_ms:
                    node._run()
                    due_ms = node._due_ms
                if due_ms is not None and due_ms < next_ms:
                    next_ms = due_ms
            if done and done():
                break
            arrival_ms = network.next_ms()
            if arrival_ms is not None and arrival_ms < next_ms:
                next_ms = arrival_ms
            self.now_ms = min(next_ms, end_ms)
            reached = network.advance(self.now_ms - network.now_ms)
            if next_ms > end_ms:
                if done:
                    raise AssertionError("still waiting after %d ms" % timeout_ms)
                break
            if reached:
                for node in nodes:
                    if node.transport in reached:
                        node._due_ms = self.now_ms
        for node in nodes:
            if node.powered:
                node._set_clock()
        return self.now_ms - start_ms

    def wait(self, future: "Future[Any]", timeout_ms: int = 60_000) -> "Any":
        """The future's value, once the fleet has run for as long as that takes."""
        self.run_until(lambda: future.poll() is not PENDING, timeout_ms)
        return future.poll()

    def agrees(self) -> bool:
        """True if every node has joined and sees just the members that are running."""
        cores = [node.cluster.core for node in self.nodes if node.powered]
        cores = [core for core in cores if core.mode]
        ids = {core.member.id for core in cores if core.member}
        for core in cores:
            members = core.member_list.members
            if not core.joined or len(members) != len(ids):
                return False
        return all(
            [
                {member.id for member in core.member_list.members.values()} == ids
                for core in cores
            ]
        )

    def settle(self, timeout_ms: int = 60_000) -> int:
        """Run until the fleet agrees. Returns the time that took, to within 100 ms."""
        for waited_ms in range(0, timeout_ms + 1, _STEP_MS):
            self.run_for(_STEP_MS if waited_ms else 0)
            if self.agrees():
                return waited_ms
        raise AssertionError(
            "views differ after %d ms: %s" % (timeout_ms, self._views())
        )

    def shake(self, ms: int, work: "Callable[[Node], object] | None" = None) -> None:
        """Run with faults of every kind, then end them and switch every node back on.

        Five times a second `work(node)` is called with one of the running nodes.
        """
        network = self.network
        calm = network.loss, network.duplication, network.reordering
        faults = (
            self._degrade_network,
            self._partition,
            self._heal,
            self._stall,
            self._reboot,
            self._cut_power,
            self._leave,
        )
        # Those that the test itself has switched off stay off.
        nodes = [node for node in self.nodes if node.powered]
        for elapsed_ms in range(0, ms, _SHAKE_STEP_MS):
            if not self.below(_STEPS_PER_FAULT):
                fault = faults[self.below(len(faults))]
                text = fault(nodes[self.below(len(nodes))])
                del self.faults[: 1 - _MAX_FAULTS_KEPT]
                self.faults.append("%d ms: %s" % (self.now_ms, text))
            for node in nodes:
                # Away for ten seconds on average, so that only some outlast the
                # heartbeat's expiry.
                if not node._is_up() and not self.below(50):
                    node.reboot()
            running = [node for node in self.running() if node._is_up()]
            if work and running:
                work(running[self.below(len(running))])
            self.run_for(min(_SHAKE_STEP_MS, ms - elapsed_ms))

        network.loss, network.duplication, network.reordering = calm
        network.heal()
        for node in nodes:
            node._stalled_until_ms = self.now_ms
            if node.flash is not None:
                node.flash.power_on()
            if not node._is_up() or node.cluster.core.stopping:
                node.reboot()

    def check(self) -> None:
        """Settle, then assert what must hold once faults have stopped."""
        nodes = [node for node in self.nodes if node.powered]
        try:
            self.settle()
            # Long enough for drains and requests to end, and for any member to be dropped
            # that is going to be.
            configs = [node.cluster.core.config for node in nodes]
            self.run_for(max([c.heartbeat_expiry_ms for c in configs]) + _SPREAD_MS)
            if not self.agrees():
                raise AssertionError("views differ again: " + self._views())
            self._check_single_activations()
            if self._request_log.violation or self._late:
                raise AssertionError(self._request_log.violation or self._late)
            for node in nodes:
                node._check_tables()
        except AssertionError as error:
            raise AssertionError("\n".join([str(error)] + self.faults))

    def _check_single_activations(self) -> None:
        hosts: dict[tuple[str, str], str] = {}
        for node in self.nodes:
            for key in node.activations():
                if key in hosts:
                    raise AssertionError(
                        "%r is active on both %r and %r" % (key, hosts[key], node.name)
                    )
                hosts[key] = node.name

    def _views(self) -> str:
        return "; ".join(
            [
                "%s sees %r" % (node.name, node.cluster.members())
                for node in self.nodes
                if node.powered
            ]
        )

    # The faults of `shake`. Each returns what it did.

    def _degrade_network(self, node: Node) -> str:
        percent = self.below(41), self.below(21), self.below(31)
        network = self.network
        network.loss, network.duplication, network.reordering = [
            p / 100 for p in percent
        ]
        return "%d%% loss, %d%% duplication, %d%% reordering" % percent

    def _partition(self, node: Node) -> str:
        side = [
            each.address for each in self.nodes if each is node or not self.below(3)
        ]
        rest = [each.address for each in self.nodes if each.address not in side]
        if self.below(2):
            self.network.partition(side, rest)
            return "%r are cut off" % side
        if self.below(2):
            side, rest = rest, side
        self.network.cut(side, rest)
        return "%r cannot send to %r" % (side, rest)

    def _heal(self, node: Node) -> str:
        self.network.heal()
        return "partitions heal"

    def _stall(self, node: Node) -> str:
        ms = 45 + self.below(400) if self.below(2) else self.below(15_000)
        node.stall(ms)
        return "%s stalls for %d ms" % (node.name, ms)

    def _reboot(self, node: Node) -> str:
        node.reboot()
        return node.name + " reboots"

    def _cut_power(self, node: Node) -> str:
        if node.flash is not None and self.below(2):
            node.flash.cut_power(1 + self.below(2), TEARS[self.below(len(TEARS))])
            return node.name + " will lose power inside a write"
        node.power_off()
        return node.name + " loses power"

    def _leave(self, node: Node) -> str:
        if node not in self.running():
            return self._reboot(node)
        node.cluster.shutdown()
        return node.name + " leaves"
