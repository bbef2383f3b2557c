"""How the parts of a cluster on NATS fit together. None of this opens a socket."""

from perdure import ActorSystem
from perdure.cluster import (
    ClusterExtensionConfig,
    ClusterExtensionId,
    SeedProvider,
    StartMemberFailed,
)
from perdure.nats import NatsClient, NatsPlacementLock, NatsProvider, NatsTransport
from perdure.remote import RemoteExtensionId
from perdure.testkit import VirtualToolbox
from support.checks import raises


def offline(servers="127.0.0.1"):
    system = ActorSystem(VirtualToolbox(quiet=True))
    client = NatsClient(system, servers)
    client.link_up = lambda: False
    return system, client


def refusal(address, make_provider):
    system, client = offline()
    transport = NatsTransport(client, address)
    system.register_extension(RemoteExtensionId(transport, bytes(16)))
    lock = NatsPlacementLock(client)
    config = ClusterExtensionConfig("farm", "north", placement_lock=lock)
    cluster = system.register_extension(
        ClusterExtensionId(config, make_provider(client))
    )
    with raises(StartMemberFailed) as caught:
        started = cluster.start_member()
        system.run_for(15_000)
        started.poll()
    return str(caught.error)


def test_a_start_with_no_network_fails_by_itself():
    assert refusal("north", NatsProvider).startswith("NatsUnavailable: ")


def test_an_outage_is_logged_once_however_many_servers_are_tried():
    system, client = offline(["127.0.0.1:4222", "127.0.0.1:4223"])
    lines = []
    system.toolbox.log = lines.append
    transport = NatsTransport(client, "north")
    system.register_extension(RemoteExtensionId(transport, bytes(16)))
    config = ClusterExtensionConfig("farm", "north", join_timeout_ms=100_000)
    provider = NatsProvider(client)
    system.register_extension(ClusterExtensionId(config, provider)).start_member()
    system.run_for(60_000)
    (line,) = [line for line in lines if line.startswith("cluster")]
    assert line.startswith("cluster: goes on trying NATS after NatsUnavailable: ")


def test_a_members_transport_must_have_its_name():
    assert (
        refusal("south", NatsProvider) == "give NatsTransport the member_name, 'north'"
    )


def test_the_lock_needs_the_providers_lease():
    assert "needs a NatsProvider" in refusal("north", lambda _: SeedProvider([]))


def test_a_name_is_its_own_address_unless_a_path_could_not_hold_it():
    resolve = NatsTransport(offline()[1], "north").resolve
    for name in "north", "a.b *>", "Grüße":
        assert resolve(name) == name
    odd = [resolve(name) for name in ("a/b", "$a", "a\n", "a" * 65)]
    assert odd[0] == "#c14cddc033f64b9dea80ea675cf280a0"
    assert len(set(odd)) == 4 and [resolve(address) for address in odd] == odd


def test_wrong_arguments_are_refused_at_once():
    client = offline()[1]
    for name, namespace in ("", "perdure"), (7, "perdure"), ("a", "x.y"), ("a", ""):
        with raises(ValueError):
            NatsTransport(client, name, namespace)
    for replicas in 0, 6, "3":
        with raises(ValueError):
            NatsProvider(client, replicas)
