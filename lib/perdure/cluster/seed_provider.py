"""Joins a cluster by gossip, and leaves it if it is full or the name is taken."""

from perdure.cluster.errors import ClusterError, StartMemberFailed
from perdure.cluster.gossip import Gossiper
from perdure.cluster.membership import ClusterProvider, name_of
from perdure.cluster.protocol import MemberInfo
from perdure.future import ready

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from perdure.cluster.core import ClusterCore
    from perdure.cluster.protocol import Item
    from perdure.future import Future

_MAX_SEEDS = 16
_PROBE_MS = 250


class SeedProvider(ClusterProvider):
    """Finds the cluster through any of `seeds`, a list of addresses.

    The join's time does not run while `boot()`'s Wi-Fi is on its first attempt, nor while
    `is_link_pending()` is true.
    """

    gossiper: Gossiper

    def __init__(
        self, seeds: "list[str]", is_link_pending: "Callable[[], object] | None" = None
    ) -> None:
        if (
            type(seeds) not in (list, tuple)
            or len(seeds) > _MAX_SEEDS
            or not all([type(seed) is str and seed for seed in seeds])
        ):
            raise ValueError(
                'seeds are a list of up to %d addresses, such as ["192.168.1.20:4001"], '
                "not %r" % (_MAX_SEEDS, seeds)
            )
        self._seeds = list(seeds)
        self.is_link_pending = is_link_pending

    def attach(self, core: "ClusterCore") -> None:
        self.core = core
        self.gossiper = Gossiper(self, self._seeds)

    def start_member(self) -> "Future[None]":
        return self.gossiper.joined  # The core starts a member's gossiper next.

    def start_client(self) -> "Future[None]":
        if not self._seeds:
            raise ValueError("a client needs at least one seed")
        self.gossiper.start()
        return self.gossiper.joined

    def shutdown(self, graceful: bool) -> None:
        # A member's notice goes out once more, in case the first was lost.
        self.gossiper.stop(graceful)

    def probe_seeds(self, join: "tuple[Gossiper, int]") -> None:
        """Greet the seeds more often than once a round, until the join times out."""
        gossiper, left_ms = join
        core, remote = self.core, self.core.remote
        if not gossiper.is_running:
            return
        link = getattr(remote.transport, "link", None)
        if link and link.is_joining or self.is_link_pending and self.is_link_pending():
            core.system.scheduler.after(_PROBE_MS, self.probe_seeds, join)
            return
        others, unheard = [], []
        for seed in gossiper.seeds:
            address = remote.transport.resolve(seed)
            # A board that listens on 0.0.0.0 learns only now that a seed is itself.
            if not remote.is_own_address(address):
                others.append(seed)
                if not remote.is_connected(address):
                    unheard.append(seed)
        if left_ms > 0 and others:
            for seed in unheard if core.joined else others:
                gossiper.greet(seed)
            join = gossiper, left_ms - _PROBE_MS
            core.system.scheduler.after(_PROBE_MS, self.probe_seeds, join)
            return
        if unheard:
            core.log(
                "no answer from the seeds %r, which are tried again. Are they up, with "
                "the same key and cluster name?" % unheard
            )
        if gossiper.me:
            gossiper.arrive()

    def on_cluster_full(self) -> None:
        """The gossiper has found that this member is one too many."""
        # Deferred, since receiving the frame has used half of a board's stack.
        self.core.system.call_soon(self._leave_full_cluster, self.gossiper)
        self.gossiper.is_running = False

    def _leave_full_cluster(self, gossiper: Gossiper) -> None:
        core = self.core
        if core.gossiper is not gossiper or core.stopping:
            return
        why = "the cluster has its %d members; join as a client, or use NATS"
        why %= gossiper.max_members
        core.requests.fail_all(why)
        if not gossiper.joined.set_exception(StartMemberFailed(why)):
            core.log("leaves, as " + why)
            core.shutdown(True)

    def on_blocked(self, items: "list[Item]") -> None:
        """The gossiper has heard that this member's id is blocked, among `items`."""
        # Deferred, to save stack. If that fails for lack of heap, gossip repeats the
        # block.
        self.core.system.call_soon(self._resolve_name_conflict, (self.gossiper, items))

    def _resolve_name_conflict(self, conflict: "tuple[Gossiper, list[Item]]") -> None:
        """Another member with this one's name has blocked it: leave, or take a new id.

        A new member cannot tell a live rival from its own previous boot, and blocks it at
        once. So those that start together may block each other in a ring. The highest id
        of a ring has blocked a lower one and is blocked by a lower one; it starts again.
        """
        gossiper, items = conflict
        core, me = self.core, gossiper.me
        if core.gossiper is not gossiper or core.stopping:
            return  # It is already leaving.
        why = "another member has the name %r" % me.name
        core.requests.fail_all(why)
        blocked = core.blocked_members() + [me.id]
        ids = [item.id for item in items if type(item) is MemberInfo]
        rivals = [id for id in ids if name_of(id) == me.name and id not in blocked]
        if gossiper.is_new():
            rivals = [id for id in rivals if id > me.id]
        # The app may still be waiting for the first start, which a shutdown would fail.
        started, core.starting = core.starting, ready(None)
        if rivals or not "" < gossiper.lowest_superseded < me.id:
            core.log("leaves, as " + why)
            started.set_exception(ClusterError(why))
            core.shutdown(False)
            return
        core.log("starts again, as another member took the name %r too" % me.name)
        restart = gossiper, started
        core.system.when_done(
            core.shutdown(False),
            lambda *_: core.system.call_soon(self._restart, restart),
        )

    def _restart(self, restart: "tuple[Gossiper, Future[None]]") -> None:
        """Start under a new id, with the old gossiper's state. Completes `started`."""
        old, started = restart

        def finish(_: object, error: "Any") -> None:
            if error:
                started.set_exception(error)
            else:
                started.set_result(None)

        try:
            self.core.system.when_done(self.core.start_member(), finish)
        except Exception as error:
            finish(None, error)
            return
        new = self.gossiper
        new.lowest_superseded = old.lowest_superseded
        for key in old.app_keys():
            new.set(key, old.me.value_of(key))
        # The others have forgotten this address, and the seeds may be down.
        new.seeds += [peer.address for peer in old.live if peer is not old.me][:3]
