"""The limit on a namespace's members, lowered to 3, on a real server."""

import pytest
from fleet_actors import HOMES, KINDS

from dev.crowd import SERVER_CONFIG, Crowd
from dev.servers import NatsServer
from perdure.cluster import ClusterError, StartMemberFailed
from perdure.cluster.identity_lookup import rendezvous
from perdure.nats import NatsProvider, membership


@pytest.fixture
def crowd(tmp_path, monkeypatch):
    monkeypatch.setattr(membership, "_MAX_MEMBERS", 3)
    monkeypatch.setattr(NatsProvider, "_lease_ms", 6000)
    with (
        NatsServer(tmp_path / "nats", config=SERVER_CONFIG) as server,
        Crowd([server.url], kinds=KINDS, homes=HOMES) as crowd,
    ):
        yield crowd
        for node in crowd.nodes:
            print(node.name, node.log)


@pytest.mark.parametrize("as_at_boot", [False, True])
def test_a_member_beyond_the_limit_fails_its_start_and_hosts_nothing(crowd, as_at_boot):
    crowd.members("abc")
    extra = crowd.add("d")
    extra.provider._keep_trying = as_at_boot
    started = extra.cluster.start_member()
    waiting = [extra.cluster.request("where", str(number), 0) for number in range(20)]
    with pytest.raises(StartMemberFailed, match="has 3 members"):
        crowd.result(started)
    for request in waiting:
        with pytest.raises(ClusterError):
            crowd.result(request)
    assert extra.cluster.virtual_actor_count() == 0


def test_a_member_whose_place_was_taken_during_a_pause_hosts_nothing_until_one_is_free(
    crowd,
):
    a, b, c = crowd.members("abc")
    names = list("abc")
    own = next(i for i in map(str, range(99)) if rendezvous("where", i, names) == "c")
    assert crowd.result(a.cluster.request("where", own, 0))[0] == "c"
    crowd.pause(c)
    crowd.run_until(lambda: a.cluster.members() == b.cluster.members() == ["a", "b"])
    (d,) = crowd.members("d")
    crowd.resume(c)
    crowd.run_until(lambda: "has 3 members" in "".join(c.log), 10)
    with pytest.raises(ClusterError):
        crowd.result(c.cluster.request("where", own, 0))
    assert c.cluster.virtual_actor_count() == 0
    crowd.result(d.cluster.shutdown())
    crowd.run_until(lambda: a.cluster.members() == c.cluster.members() == names)


def test_without_a_lock_a_member_whose_place_was_taken_leaves(crowd):
    a, _, c = crowd.members("abc", placement_lock=None)
    crowd.pause(c)
    crowd.run_until(lambda: a.cluster.members() == ["a", "b"])
    crowd.members("d", placement_lock=None)
    crowd.resume(c)
    crowd.run_until(lambda: not c.cluster.members(), 10)
    assert "leaves, as the namespace has 3 members" in c.log[-1]
