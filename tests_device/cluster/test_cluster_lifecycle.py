from perdure import PENDING, Extension, ExtensionId, Future, failed
from perdure.cluster import (
    TOPIC_KIND,
    ClusterCore,
    ClusterError,
    ClusterEvent,
    ClusterExtensionConfig,
    ClusterExtensionGeneric,
    ClusterExtensionId,
    ClusterProviderError,
    Gossiper,
    GossipStart,
    IdentityLookup,
    KindRegistry,
    MemberList,
    PidCache,
    PubSubCore,
    PubSubError,
    RemotingError,
    RequestFailed,
    SeedProvider,
    ShutdownError,
    StartClientFailed,
    StartMemberFailed,
    StartupMode,
)
from perdure.remote import RemoteExtensionId
from perdure.testkit import SimulatedNetwork
from support.checks import raises
from support.clusters import KEY, HandProvider, Part, Solo, Tally, new_fleet, raiser


def with_parts(gossip=None, pub_sub=None, **cues):
    solo = Solo(HandProvider(**cues), metrics_enabled=True)
    calls = solo.provider.calls
    solo.provider.gossiper = Part("gossip", calls, gossip)
    solo.core.pub_sub = Part("pub/sub", calls, pub_sub)
    return solo, calls


def test_the_cluster_is_an_extension_that_is_registered_once_by_its_id():
    solo = Solo()
    again = ClusterExtensionId(ClusterExtensionConfig("other"), HandProvider())
    assert isinstance(again, ExtensionId) and isinstance(solo.cluster, Extension)
    assert isinstance(solo.cluster, ClusterExtensionGeneric)
    assert solo.system.register_extension(again) is solo.cluster
    assert solo.system.extension(ClusterExtensionId) is solo.cluster


def test_the_extension_starts_counts_its_actors_and_shuts_down():
    solo = Solo()
    cluster = solo.cluster
    assert (cluster.members(), cluster.blocked_members()) == ([], [])
    assert cluster.start_member().poll() is None
    assert (solo.ask("x", 1), solo.ask("y", 1), solo.ask("x", 1)) == (1, 1, 2)
    assert cluster.virtual_actor_count() == 2
    stopped = cluster.shutdown(graceful=True)
    solo.system.run_until_idle()
    assert stopped.poll() is None
    assert (cluster.members(), cluster.virtual_actor_count()) == ([], 0)
    assert cluster.shutdown().poll() is None


def test_the_cluster_core_exposes_its_parts_as_attributes():
    core = new_fleet("a", metrics_enabled=True)["a"].cluster.core
    assert isinstance(core, ClusterCore)
    assert isinstance(core.member_list, MemberList)
    assert isinstance(core.gossiper, Gossiper)
    assert isinstance(core.identity_lookup, IdentityLookup)
    assert isinstance(core.pid_cache, PidCache)
    assert isinstance(core.kind_registry, KindRegistry)
    assert isinstance(core.topics(), PubSubCore)
    assert core.metrics.members == 1


def test_settings_override_the_defaults_of_one_configuration_only():
    config = ClusterExtensionConfig("farm", gossip_fanout=2, subscriber_timeout_ms=9)
    assert (config.gossip_fanout, config.subscriber_timeout_ms) == (2, 9)
    plain = ClusterExtensionConfig("farm")
    assert (plain.gossip_interval_ms, plain.gossip_fanout) == (1000, 3)
    assert (plain.heartbeat_expiry_ms, plain.subscriber_timeout_ms) == (10_000, 5000)


def test_the_configuration_can_bring_its_own_remoting():
    remote = RemoteExtensionId(SimulatedNetwork().transport("there"), key=KEY)
    solo = Solo(remoting=False, remote=remote)
    solo.cluster.start_member()
    assert solo.cluster.member("a").address == "there"


def test_a_wrong_setting_is_named():
    for error, text, arguments, settings in (
        (ValueError, "the cluster's name", ("",), {}),
        (ValueError, "member_name", ("farm", "a\nb"), {}),
        (ValueError, "member_name", ("farm", "x" * 65), {}),
        (TypeError, "kinds is a dict", ("farm", "a", [Tally]), {}),
        (ValueError, "a kind is text", ("farm", "a", {"": Tally}), {}),
        (TypeError, "homes['v']", ("farm", "a", {}, {"v": "north"}), {}),
        (ValueError, "600", ("f", "a", {"%060d" % n: Tally for n in range(10)}), {}),
        (TypeError, "no setting 'gossip_ms'", ("farm",), {"gossip_ms": 1}),
        (ValueError, "request_timeout_ms", ("farm",), {"request_timeout_ms": 0.5}),
        (ValueError, "three times", ("farm",), {"gossip_interval_ms": 5000}),
        (ValueError, "at most 1024", ("farm",), {"max_requests": 1025}),
        (ValueError, "a PlacementLock", ("farm",), {"placement_lock": True}),
    ):
        with raises(error, text):
            ClusterExtensionConfig(*arguments, **settings)
    for seeds in "10.0.0.1:4001", [("10.0.0.1", 4001)], ["x"] * 17:
        with raises(ValueError, "seed"):
            SeedProvider(seeds)
    with raises(TypeError, "no provider"):
        ClusterExtensionId(ClusterExtensionConfig("farm"), ["10.0.0.1:4001"])


def test_a_member_needs_a_name_and_starts_only_once():
    solo = Solo()
    solo.core.config.member_name = None
    with raises(ValueError, "member_name"):
        solo.cluster.start_member()
    solo.cluster.start_client()
    with raises(ClusterError, "already runs as a client"):
        solo.cluster.start_client()


def test_a_provider_fails_in_three_ways_and_each_has_a_reason():
    kinds = ClusterProviderError
    for method, kind in (
        ("start_member", kinds.StartMemberFailed),
        ("start_client", kinds.StartClientFailed),
        ("shutdown", kinds.ShutdownFailed),
    ):
        error = kind("the server is away")
        solo = Solo(HandProvider(**{method: raiser(error)}))
        if method == "shutdown":
            solo.cluster.start_member()
        with raises(ClusterProviderError) as caught:
            getattr(solo.cluster, method)()
        assert caught.error is error and error.reason == "the server is away"


def test_each_part_of_the_cluster_fails_with_its_own_error_class():
    kinds = RemotingError, GossipStart, PubSubError, StartMemberFailed, ShutdownError
    for kind in kinds:
        assert issubclass(kind, ClusterError)
        assert [other for other in kinds if issubclass(kind, other)] == [kind]
    solo = Solo(remoting=False)
    with raises(RemotingError, "RemoteExtensionId"):
        solo.cluster.start_member()
    assert solo.events() == ["StartupFailed"] and solo.provider.calls == []
    with raises(StartClientFailed, "at least one seed"):
        Solo(SeedProvider([])).cluster.start_client()


def test_a_member_starts_lookup_provider_gossip_and_pub_sub_in_that_order():
    def provider():
        assert sorted(solo.core.kind_registry.kinds) == [TOPIC_KIND, "tally"]
        assert solo.core.identity_lookup.get(("tally", "x")) == "a"

    def pub_sub():
        assert solo.events() == ["Topology"]

    solo, calls = with_parts(None, pub_sub, start_member=provider)
    solo.cluster.start_member()
    assert calls == ["start provider", "start gossip", "start pub/sub"]
    assert solo.events() == ["Startup"] and solo.cluster.metrics().members == 1


def test_startup_waits_for_a_provider_that_takes_time():
    joining = Future()
    solo = Solo(HandProvider(start_member=lambda: joining))
    started = solo.cluster.start_member()
    assert solo.events() == ["Topology"] and started.poll() is PENDING
    joining.set_result(None)
    assert solo.events() == ["Startup"] and started.poll() is None


def test_the_topic_kind_is_added_unless_the_app_has_its_own():
    solo = Solo()
    solo.cluster.start_member()
    assert solo.cluster.member("a").kinds == [TOPIC_KIND, "tally"]
    seen = []
    solo = Solo(kinds={TOPIC_KIND: lambda name: Tally(name, seen)})
    solo.cluster.start_member()
    solo.cluster.publish("alarms", "leak")
    solo.system.run_until_idle()
    assert seen == [("a", "start alarms"), ("a", ["publish", "leak"])]


def test_a_client_starts_no_gossip():
    solo, calls = with_parts()
    solo.cluster.start_client()
    assert calls == ["start provider as client", "start pub/sub"]
    (event,) = solo.probe.take()
    assert isinstance(event, ClusterEvent.Startup) and event.mode == StartupMode.Client


def test_a_client_is_no_member_and_hosts_nothing():
    fleet = new_fleet("ab")
    laptop = fleet.add("laptop", client=True)
    places = [fleet.wait(laptop.request("tally", str(n), "where")) for n in range(12)]
    assert set(places) == {"a", "b"} and laptop.activations() == []
    fleet.run_for(15_000)
    assert [node.cluster.members() for node in fleet.nodes] == [["a", "b"]] * 3


def test_a_failed_start_says_so_and_stops_what_had_started():
    boom = raiser(OSError("boom"))
    undo = ["stop pub/sub", "stop gossip", "stop provider, graceful False"]
    for kind, cues, expected in (
        (StartMemberFailed, {"start_member": boom}, ["stop pub/sub"]),
        (GossipStart, {"gossip": boom}, ["start gossip"] + undo),
        (PubSubError, {"pub_sub": boom}, ["start gossip", "start pub/sub"] + undo),
    ):
        solo, calls = with_parts(**cues)
        with raises(kind, "boom"):
            solo.cluster.start_member()
        assert calls == ["start provider"] + expected
        assert solo.events() == ["Topology", "StartupFailed"]
        assert solo.cluster.members() == []


def test_a_start_can_fail_asynchronously_and_be_tried_again():
    joining = Future()
    solo = Solo(HandProvider(start_member=lambda: joining))
    started = solo.cluster.start_member()
    waiting = solo.cluster.request("tally", "x", 1)
    joining.set_exception(OSError("refused"))
    assert solo.events() == ["Topology", "StartupFailed"]
    with raises(StartMemberFailed, "refused"):
        started.poll()
    with raises(RequestFailed, "left the cluster"):
        waiting.poll()
    assert solo.provider.calls[-1] == "stop provider, graceful False"
    solo.provider.cues = {}
    assert solo.cluster.start_member().poll() is None and solo.ask("x", 1) == 1


def test_a_graceful_shutdown_stops_the_parts_in_order_and_zeroes_the_metrics():
    def provider():
        assert solo.seen[-2:] == [("a", 5), ("a", "stop x")]
        assert solo.cluster.members() == []

    solo, calls = with_parts(shutdown=provider)
    solo.cluster.start_member()
    solo.ask("x", 1)
    solo.events()
    solo.system.find("/user/virtual/tally:x").tell(5)
    stopped = solo.cluster.shutdown()
    assert calls[3:] == ["stop pub/sub", "stop gossip"] and stopped.poll() is PENDING
    assert solo.cluster.shutdown() is stopped
    assert solo.events() == ["ActivationTerminated", "Shutdown"]
    assert calls[5:] == ["stop provider, graceful True"] and stopped.poll() is None
    metrics = solo.cluster.metrics()
    assert (metrics.members, metrics.virtual_actors) == (0, 0)


def test_a_forced_shutdown_drains_nothing():
    solo = Solo()
    solo.cluster.start_member()
    solo.ask("x", 1)
    solo.system.find("/user/virtual/tally:x").tell(5)
    stopped = solo.cluster.shutdown(graceful=False)
    solo.system.run_until_idle()
    assert stopped.poll() is None and solo.seen[1:] == [("a", 1), ("a", "stop x")]
    assert solo.provider.calls[-1] == "stop provider, graceful False"


def test_a_provider_that_cannot_shut_down_gives_one_event_and_an_error():
    for cue in raiser(OSError("stuck")), lambda: failed(OSError("stuck")):
        solo = Solo(HandProvider(shutdown=cue))
        solo.cluster.start_member()
        solo.events()
        with raises(ShutdownError, "stuck"):
            solo.cluster.shutdown()
        assert solo.events() == ["ShutdownFailed"]


def test_a_shutdown_can_fail_asynchronously():
    leaving = Future()
    solo = Solo(HandProvider(shutdown=lambda: leaving))
    solo.cluster.start_member()
    solo.events()
    stopped = solo.cluster.shutdown()
    leaving.set_exception(OSError("stuck"))
    assert solo.events() == ["ShutdownFailed"]
    with raises(ShutdownError, "stuck"):
        stopped.poll()


def test_a_shutdown_before_the_join_fails_the_start():
    node = new_fleet("a", settle=False, seeds=["nobody"])["a"]
    assert node.cluster.shutdown().poll() is None
    with raises(ClusterError, "before it had joined"):
        node.started.poll()


def test_a_member_that_has_left_can_start_again_under_a_new_id():
    fleet = new_fleet()
    cluster = fleet["c"].cluster
    old_id = cluster.member("c").id
    fleet.wait(cluster.shutdown())
    with raises(RequestFailed, "not running"):
        cluster.request("tally", "x", 1).poll()
    fleet.wait(cluster.start_member())
    fleet.check()
    assert fleet["a"].cluster.member("c").id != old_id


def test_shutting_the_system_down_leaves_the_cluster_and_ends_its_requests():
    fleet = new_fleet()
    unanswered = [fleet["c"].request("tally", str(n), "hush") for n in range(6)]
    fleet.run_for(50)
    fleet["c"].system.shutdown()
    fleet.run_for(10)
    assert fleet["a"].cluster.members() == fleet["b"].cluster.members() == ["a", "b"]
    for future in unanswered:
        with raises(ClusterError):
            future.poll()


def test_a_name_conflict_fails_the_pending_start_and_requests_with_the_cause():
    fleet = new_fleet("")
    older = fleet.add("c", address="older", seeds=["gone"])
    asked = older.request("tally", "x", 1)
    fleet.run_for(2000)
    fleet.add("c", address="newer", seeds=["older"])
    fleet.run_for(500)
    with raises(RequestFailed, "another member has the name 'c'"):
        asked.poll()
    with raises(ClusterError, "another member has the name 'c'"):
        older.started.poll()
