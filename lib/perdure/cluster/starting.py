"""Starts a member or a client, part by part."""

from perdure.cluster import _once, _part
from perdure.cluster.identity_lookup import TOPIC_KIND, KindRegistry
from perdure.cluster.member_list import Member
from perdure.cluster.placement import Placement
from perdure.future import Future
from perdure.remote import RemoteExtensionId

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from perdure.cluster.core import ClusterCore


def start(core: "ClusterCore", mode: str) -> "Future[None]":
    config, provider = core.config, core.provider
    if core.mode:
        raise _part("errors").ClusterError("this node already runs as a " + core.mode)
    is_member = mode == "member"
    if is_member and not config.member_name:
        raise ValueError("a member needs a member_name in its ClusterExtensionConfig")
    started: Future[None] = Future()
    core.mode, core.starting, core.stopping = mode, started, None
    if config.metrics_enabled:
        core.metrics = _part("metrics").ClusterMetrics()
    # The error to raise if the step under way fails.
    blame = "RemotingError"
    try:
        _join_remoting(core)
        blame = "StartMemberFailed" if is_member else "StartClientFailed"
        _set_up_lookup(core, is_member)
        provider.attach(core)
        joining = provider.start_member() if is_member else provider.start_client()
        if is_member:
            blame = "GossipStart"
            core.gossiper = provider.gossiper
            _start_timed(core, "gossip", core.gossiper)
        blame = "PubSubError"
        _start_timed(core, "pub_sub", core.pub_sub)
    except Exception as error:
        raise _once("stopping").abandon_start(core, blame, error)

    def finish(_: object, error: "Exception | None") -> None:
        if core.starting is not started or core.stopping or not core.mode:
            return
        if error is not None:
            blame = "StartMemberFailed" if is_member else "StartClientFailed"
            _once("stopping").abandon_start(core, blame, error, True)
            return
        core.joined = True
        _send_waiting(core)
        core.emit("Startup", core.remote.address, mode)
        if core.metrics:
            core.metrics.update_members(len(core.member_list.members))
            core.metrics.update_virtual_actors(core.virtual_actor_count())
        started.set_result(None)

    core.when_done(joining, finish)
    return started


def _send_waiting(core: "ClusterCore") -> None:
    """The requests made before the join go now, lest later ones overtake them."""
    requests = core.requests
    for number in sorted(requests.pending):
        request = requests.pending.get(number)
        if request and not request.attempt:
            requests._attempt(request)


def _join_remoting(core: "ClusterCore") -> None:
    system, config = core.system, core.config
    if config.remote is not None:
        system.register_extension(config.remote)
    remote = system.extension(RemoteExtensionId)
    if remote is None:
        raise ValueError(
            "a cluster needs remoting: register RemoteExtensionId(transport, key=KEY)"
        )
    if core.remote is None:
        # Newer than remoting's, so it is called while frames can still be sent.
        system.on_shutdown(core.shutdown)
    core.remote = remote
    remote._join(config.cluster_name)
    # Thirty bits, because a board allocates any larger number.
    core.token = int.from_bytes(remote.boot_id[:4], "big") >> 2 or 1


def _set_up_lookup(core: "ClusterCore", is_member: bool) -> None:
    config = core.config
    kinds: dict[str, Any] = {}
    core.member = None
    if is_member:
        kinds[TOPIC_KIND] = core.make_topic
        kinds.update(config.kinds)
        name = str(config.member_name)
        id = "%s#%08x" % (name, core.token)
        core.member = Member(name, id, core.remote.address, sorted(kinds))
    core.kind_registry = KindRegistry(kinds)
    if is_member and config.placement_lock is not None:
        core.placement = _part("locking").LockedPlacement(core, config.placement_lock)
    else:
        core.placement = Placement(core)
    core.remote._serve("cluster", core.receive)
    core.remote._on_unsent = core.on_unsent


def _start_timed(core: "ClusterCore", name: str, part: "Any") -> None:
    if part is None:
        return
    now_ms = core.system.toolbox.now_ms
    before_ms = now_ms()
    part.start()
    took_ms = now_ms() - before_ms
    if core.metrics:
        setattr(core.metrics, name + "_start_ms", took_ms)
    if took_ms > core.config.slow_start_ms:
        core.log("%s took %d ms to start" % (name, took_ms))
