"""Virtual subscribers on a real server, while members come and go."""

import pytest

from dev.crowd import SERVER_CONFIG, Crowd
from dev.servers import NatsServer
from perdure import Actor
from perdure.cluster import TOPIC_KIND, ClusterIdentity
from perdure.cluster.identity_lookup import rendezvous
from perdure.nats import NatsProvider

SIRENS = sorted(f"siren {number}" for number in range(20))
HOST = rendezvous(TOPIC_KIND, "alarms", list("abc"))


@pytest.fixture
def crowd(tmp_path, monkeypatch):
    monkeypatch.setattr(NatsProvider, "_lease_ms", 6000)
    heard = []

    class Siren(Actor):
        def __init__(self, identity):
            self.receive = lambda message: heard.append((message, identity))

    with (
        NatsServer(tmp_path / "nats", config=SERVER_CONFIG) as server,
        Crowd([server.url], kinds={"siren": Siren}) as crowd,
    ):
        crowd.heard = heard
        yield crowd
        for node in crowd.nodes:
            print(node.name, node.log)


def assert_all_are_reached(crowd, node, message):
    def reached():
        return sorted(who for what, who in crowd.heard if what == message)

    crowd.result(node.cluster.publish("alarms", message))
    crowd.run_until(lambda: len(reached()) >= len(SIRENS), 20)
    assert reached() == SIRENS


@pytest.mark.parametrize(
    "name, crashes", [("a", False), ("b", False), ("c", False), (HOST, True)]
)
def test_every_virtual_subscriber_is_reached_after_a_member_goes(crowd, name, crashes):
    members = crowd.members("abc")
    for number, siren in enumerate(SIRENS):
        cluster = members[number % 3].cluster
        crowd.result(cluster.subscribe("alarms", ClusterIdentity("siren", siren)))
    assert_all_are_reached(crowd, members[0], "before")
    going = members.pop("abc".index(name))
    if crashes:
        crowd.kill(going)
    else:
        crowd.result(going.cluster.shutdown())
    crowd.run_until(lambda: all(len(n.cluster.members()) == 2 for n in members))
    assert_all_are_reached(crowd, members[0], "after")


def test_identities_outlast_the_client_that_subscribed_them_and_their_topic(crowd):
    members = crowd.members("abc")
    (laptop,) = crowd.clients(["laptop"])
    subscribe = laptop.cluster.subscribe
    crowd.results([subscribe("alarms", ClusterIdentity("siren", s)) for s in SIRENS])
    crowd.kill(laptop)
    crowd.result(members.pop("abc".index(HOST)).cluster.shutdown())
    crowd.run_until(lambda: all(len(n.cluster.members()) == 2 for n in members))
    assert_all_are_reached(crowd, members[0], "after")
