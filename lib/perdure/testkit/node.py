"""One simulated board of a `Fleet`, with its own clock, flash and link."""

from perdure import ActorSystem
from perdure.cluster import ClusterExtensionConfig, ClusterExtensionId, SeedProvider
from perdure.remote import RemoteExtensionId
from perdure.testkit.nor_flash import PowerCut, SimulatedFlash
from perdure.testkit.virtual_toolbox import VirtualToolbox

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster import ClusterExtension
    from perdure.future import Future
    from perdure.testkit.fleet import Fleet

_KEY = b"the key of a simulated fleet"
# An owner remembers a request for 30 sweeps after its deadline, one a second.
_REMEMBERED_SWEEPS = 30
_CLUSTER_ALARMS = (
    "_gossip",
    "probe_seeds",
    "_sweep",
    "_tick",
    "_flush",
    "_attempt",
    "_retry",
)


class Node:
    """`system`, `toolbox`, `transport`, `cluster` and `started` are new at each boot.

    Its address on the fleet's network is `address`, which is at first its name.
    """

    system: ActorSystem
    cluster: "ClusterExtension"
    started: "Future[None]"

    def __init__(self, fleet: "Fleet", name: str, options: "dict[str, Any]") -> None:
        self.name = name
        self.address: str = options.pop("address", name)
        self.is_client: bool = options.pop("client", False)
        self.powered = False
        self.boots = 0
        self._fleet = fleet
        self._seeds = options.pop("seeds")
        self._setup = options.pop("setup", None)
        self._provider = options.pop("provider", None)
        self._stores = options.pop("stores", None)
        blocks = options.pop("flash_blocks", 16)
        self.flash: Any = None
        if blocks and not self._stores:
            self.flash = SimulatedFlash(blocks, seed=fleet._random.below(1 << 20))
        drift_ppm = options.pop("drift_ppm", 100)
        self._drift_ppm = fleet._random.below(2 * drift_ppm + 1) - drift_ppm
        self._settings = options
        # By the network's clock: when it booted, may run again, and next has work.
        self._booted_ms = self._stalled_until_ms = 0
        self._due_ms: int | None = None
        # The requests under way, with their deadlines on this node's clock.
        self._requests: dict[Future[Any], int] = {}

    def power_on(self) -> None:
        """Boot, and start to join. Only the flash is as it was."""
        if self.powered:
            raise RuntimeError("%r is already running" % self.name)
        fleet = self._fleet
        self.powered = True
        self.boots += 1
        self._booted_ms = self._due_ms = self._stalled_until_ms = fleet.now_ms
        self._requests = {}
        fleet._toolbox_seed += 1
        self.toolbox = VirtualToolbox(fleet._toolbox_seed, fleet._quiet)
        self.system = ActorSystem(self.toolbox)
        self.transport = fleet.network.transport(self.address)
        self._mount()
        self.system.register_extension(RemoteExtensionId(self.transport, key=_KEY))
        config = ClusterExtensionConfig("fleet", self.name, **self._settings)
        provider = self._provider() if self._provider else SeedProvider(self._seeds)
        cluster = self.system.register_extension(ClusterExtensionId(config, provider))
        system: Any = self.system
        self.cluster = system.cluster = cluster
        cluster.core.observer = fleet._request_log
        if self._setup:
            self._setup(self)
        start = cluster.start_client if self.is_client else cluster.start_member
        self.started = start()

    def power_off(self) -> None:
        """Stop at once, telling no other node. For a cut inside a write, use `flash.cut_power`."""
        self.powered = False
        self._due_ms = None
        self._requests = {}
        self.transport.close()

    def reboot(self) -> None:
        self.power_off()
        self.power_on()

    def stall(self, ms: int) -> None:
        """Run nothing for `ms`, while the clock goes on and frames pile up."""
        until_ms = self._fleet.now_ms + ms
        self._stalled_until_ms = max(self._stalled_until_ms, until_ms)

    def request(
        self, kind: str, identity: str, message: object, timeout_ms: "int | None" = None
    ) -> "Future[Any]":
        """`cluster.request`, and `Fleet.check` will see that it ended in time."""
        core, requests = self.cluster.core, self._requests
        request = core.requests.start((kind, identity), message, timeout_ms)
        if not request.done():
            requests[request] = request.deadline_ms
            self.system.when_done(request, lambda *_: requests.pop(request))
        return request

    def activations(self) -> "list[tuple[str, str]]":
        """The kind and identity of each virtual actor here, sorted."""
        return sorted(self.cluster.core.placement.activations) if self.powered else []

    def _is_up(self) -> bool:
        return self.powered and bool(self.cluster.core.mode)

    def _check_tables(self) -> None:
        """Assert that no table holds more than it should in a fleet at rest."""
        core, now_ms = self.cluster.core, self.toolbox.now_ms()
        placement, pending = core.placement, list(core.requests.pending.values())
        overdue = [each for each in pending if each.deadline_ms < now_ms]
        awake_ms = self._fleet.now_ms - self._stalled_until_ms
        stale = [
            each
            for each in placement.dedup.callers.values()
            if each.sweeps_overdue > _REMEMBERED_SWEEPS
            or min(now_ms - each.deadline_ms, awake_ms)
            > (each.sweeps_overdue + 2) * 1000
        ]
        activations = list(placement.activations.values())
        draining = [each for each in activations if each.stop_by_ms]
        alarms = [
            alarm
            for alarm in self.system.scheduler.alarms
            if getattr(alarm.call, "__name__", "") in _CLUSTER_ALARMS
        ]
        gossiper = core.provider.gossiper
        for what, size, limit in (
            ("overdue requests", len(overdue), 0),
            ("remembered requests that have long expired", len(stale), 0),
            ("activations that do not finish draining", len(draining), 0),
            ("virtual actors", len(placement.parent.children()), len(activations)),
            ("messages in its backlog", core.backlog.size, 0),
            # One a request, and a few for gossip, sweeps and topics.
            ("alarms", len(alarms), len(pending) + 4),
            ("peers", len(gossiper.peers) if gossiper else 0, len(self._fleet.nodes)),
            ("cached identities", len(core.pid_cache.entries), 32),
            ("blocked ids", len(core.remote.block_list.blocked_members()), 32),
            ("queued bytes", core.remote.queued_bytes(), 1024),
        ):
            if size > limit:
                raise AssertionError(
                    "%r holds %d %s, over %d" % (self.name, size, what, limit)
                )

    def _mount(self) -> None:
        stores = self._stores
        if self.flash is not None:
            from perdure.flash import FlashStore

            self.flash.power_on()
            store = FlashStore(self.flash, self.flash.program_size)
            stores = store.journal, store.snapshots
        if stores:
            from perdure.persistence import PersistenceExtensionId

            self.system.register_extension(PersistenceExtensionId(*stores))

    def _set_clock(self) -> None:
        uptime_ms = self._fleet.now_ms - self._booted_ms
        uptime_ms += uptime_ms // 1000 * self._drift_ppm // 1000
        self.toolbox.advance(uptime_ms - self.toolbox.now_ms())

    def _run(self) -> None:
        """Do all that is due, and note when there will be more."""
        now_ms = self._fleet.now_ms
        if now_ms < self._stalled_until_ms:
            self._due_ms = self._stalled_until_ms
            return
        self._set_clock()
        self._fleet._request_log.expire(now_ms)
        try:
            idle_ms = self.system.run_slice()
            while idle_ms == 0:
                idle_ms = self.system.run_slice()
        except PowerCut:
            self.power_off()
            return
        self._due_ms = idle_ms and now_ms + idle_ms
        if self._requests and min(self._requests.values()) < self.toolbox.now_ms():
            self._fleet._late = "a request from %r outlived its deadline" % self.name
