"""The work of the identity lookup, the PID cache, consensus and the block list."""

from perdure.cluster import (
    AttemptsExhausted,
    IdentityLookup,
    RequestTimeout,
    SeedProvider,
    StartMemberFailed,
)
from perdure.cluster.protocol import Blocked, pack_gossip
from perdure.remote import BlockListProvider
from support.checks import raises
from support.clusters import (
    HandProvider,
    Part,
    Solo,
    member,
    new_fleet,
    owned_by,
    raiser,
)

B, C = member("b"), member("c")


class NotingLookup(IdentityLookup):
    def setup(self, is_client):
        self.core.provider.calls.append("set up lookup, client %s" % is_client)
        super().setup(is_client)

    def shutdown(self):
        members = sorted(self.core.member_list.members)
        self.core.provider.calls.append("shut down lookup among %r" % members)
        super().shutdown()

    def invalidate(self, key, owner):
        self.core.provider.calls.append("invalidate %r at %s" % (key, owner))
        super().invalidate(key, owner)


class NotingProvider(HandProvider):
    def create_identity_lookup(self, core):
        return NotingLookup(core)


class NotingGossiper(Part):
    def set(self, key, value):
        self.calls.append("gossip %s = %d" % (key, int.from_bytes(value, "big")))


def test_a_member_sets_up_lookup_and_consensus_before_its_provider_starts():
    solo = Solo(NotingProvider())
    calls = solo.provider.calls
    solo.provider.gossiper = NotingGossiper("gossip", calls)
    solo.cluster.start_member()
    assert calls == [
        "set up lookup, client False",
        "gossip $topology = %d" % solo.core.member_list.topology_hash,
        "start provider",
        "start gossip",
    ]


def test_a_client_sets_up_its_lookup_after_its_provider_and_gossips_no_hash():
    solo = Solo(NotingProvider())
    calls = solo.provider.calls
    solo.provider.gossiper = NotingGossiper("gossip", calls)
    solo.cluster.start_client()
    solo.provider.show(B)
    assert calls == ["start provider as client", "set up lookup, client True"]


def test_the_lookup_shuts_down_after_gossip_and_before_member_list_and_provider():
    solo = Solo(NotingProvider())
    calls = solo.provider.calls
    solo.provider.gossiper = Part("gossip", calls)
    solo.cluster.start_member()
    del calls[:]
    solo.cluster.shutdown()
    assert calls == [
        "stop gossip",
        "shut down lookup among ['a']",
        "stop provider, graceful True",
    ]


def test_a_failed_start_shuts_the_lookup_down():
    solo = Solo(NotingProvider(start_member=raiser(OSError("refused"))))
    with raises(StartMemberFailed, "refused"):
        solo.cluster.start_member()
    assert solo.provider.calls[-1] == "shut down lookup among ['a']"


def test_the_lookup_finds_owners_only_between_setup_and_shutdown():
    solo = Solo()
    lookup, key = solo.core.identity_lookup, ("tally", "x")
    solo.core.member_list.update([B])
    assert lookup.get(key) is None
    lookup.setup(True)
    assert lookup.get(key) == "b" and solo.core.pid_cache.entries == {key: "b"}
    lookup.shutdown()
    assert lookup.get(key) is None and solo.core.pid_cache.entries == {}


def test_a_provider_s_lookup_is_told_of_each_attempt_that_got_no_reply():
    solo = Solo(NotingProvider())
    solo.cluster.start_client()
    solo.provider.show(B)
    asked = solo.cluster.request("tally", "x", 1, 1000, 2)
    solo.system.run_for(1000)
    with raises(RequestTimeout, "no reply from 'b'"):
        asked.poll()
    assert solo.provider.calls[2:] == ["invalidate ('tally', 'x') at b"] * 2


def test_a_departure_evicts_only_that_member_s_pids_and_a_join_evicts_all():
    solo = Solo()
    solo.cluster.start_member()
    solo.provider.show(B, C)
    keys = [("tally", owned_by(name)) for name in "abc"]
    assert [solo.core.identity_lookup.get(key) for key in keys] == ["a", "b", "c"]
    solo.provider.show(B)
    assert solo.core.pid_cache.entries == {keys[0]: "a", keys[1]: "b"}
    solo.provider.show(B, C)
    assert solo.core.pid_cache.entries == {}


def test_the_member_list_has_a_consensus_only_until_it_stops():
    fleet = new_fleet("ab")
    fleet.run_for(3000)
    member_list = fleet["a"].cluster.core.member_list
    assert member_list.consensus() == fleet["b"].cluster.consensus() is not None
    fleet.wait(fleet["a"].cluster.shutdown())
    member_list.update([B])
    assert member_list.consensus() is None


def test_a_client_hosts_its_homed_kinds_only_if_its_provider_allows_that():
    for allows, kinds in (False, None), (True, ["tally"]):
        solo = Solo(homes={"tally": lambda _: "a"})
        solo.core.config.kinds["roamer"] = solo.core.config.kinds["tally"]
        solo.provider.clients_host_homed_kinds = allows
        solo.cluster.start_client()
        assert (solo.core.member and solo.core.member.kinds) == kinds
        solo.provider.show()
        if allows:
            assert solo.ask("x", 3) == 3
        else:
            with raises(AttemptsExhausted, "its home 'a' is away"):
                solo.ask("x", 3)


def test_a_client_with_the_name_of_a_home_still_has_the_usual_deadline():
    solo = Solo(homes={"tally": lambda _: "a"})
    solo.cluster.start_client()
    solo.provider.show(member("a", address="elsewhere"))
    asked = solo.cluster.request("tally", "x", 1)
    solo.system.run_for(5000)
    with raises(RequestTimeout):
        asked.poll()


def test_gossip_blocks_a_superseded_id_in_the_block_list_that_the_app_gave():
    own = BlockListProvider()
    solo = Solo(SeedProvider([]), parts=(own,))
    solo.cluster.start_member()
    solo.remote.on_datagram(pack_gossip(False, 2, (), [Blocked(B.id)]), "b")
    assert own.blocked_members() == solo.cluster.blocked_members() == [B.id]
