"""What every later release must still compute, send and understand. Never edit a value.

The owners and the hash were worked out with hashlib alone, and the CBOR with cbor2.
"""

from binascii import hexlify, unhexlify

from perdure import codec
from perdure.cluster import MemberList, RequestFailed, SeedProvider
from perdure.cluster.identity_lookup import rendezvous
from perdure.testkit import Probe
from support.checks import raises
from support.clusters import Solo, member

OWNERS = (
    ("tally", "2027", "board-1"),
    ("tally", "", "board-2"),
    ("tally", "é水", "board-1"),
    ("tally", "7", "board-2"),
    ("tally", "8", "board-3"),
    ("meter", "7", "board-4"),
    ("valve", "north", "board-3"),
    ("perdure.topic", "alarms", "board-5"),
)

# Member "a" has the token 10 and member "b" 11.
A_DIGEST = "0000000a 00000001 00000001"
A_RECORD = (
    "85 01 6a61233030303030303061 6468657265 "
    "82 6d706572647572652e746f706963 6574616c6c79 01"
)
B_DIGEST = "0000000b 00000005 00000001"
B_RECORD = "85 01 6a62233030303030303062 6162 81 6574616c6c79 05"
B_STATE = "86 02 0b 00 01 656c6576656c 4107"
B_BLOCKED = "82 00 6a62233030303030303062"
B_KNOCKS = "01 01 0000000b 01 0c" + B_DIGEST + "9802" + B_RECORD + B_STATE

REQUEST = "8a 00 %s 190400 6574616c6c79 6178 4105 191388 00 f6 190400"
REPLY = "84 01 %s 190400 4105"
REFUSAL = "85 02 0a 190400 f4 6178"
DELIVERY = "85 03 %s 6174 45646c65616b 80"
SUBSCRIBE = "84 69737562736372696265 f5 80 00"
PUBLISH = "82 677075626c697368 646c65616b"


def raw(text):
    return unhexlify(text.replace(" ", ""))


class Wired(Solo):
    """Member "a", whose datagrams and messages the test sends and receives as bytes."""

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self.sent = []
        self.toolbox.random_bytes = lambda count: (b"\0\0\0\x28" + bytes(count))[:count]
        self.remote.send_datagram = lambda _, data: self.sent.append(data)
        self.remote.send = lambda *call: self.sent.append(codec.encode(call[2]))
        self.cluster.start_member()

    def gossip(self, text):
        self.remote.on_datagram(raw(text), "b")

    def message(self, text):
        self.core.receive(codec.decode(raw(text)), "b")
        self.system.run_until_idle()

    def expect(self, *texts):
        sent, self.sent = [hexlify(data) for data in self.sent], []
        assert sent == [hexlify(raw(text)) for text in texts], sent


def test_the_rendezvous_hash_gives_the_same_owners_as_every_release():
    names = ["board-%d" % number for number in range(1, 6)]
    for kind, identity, owner in OWNERS:
        assert rendezvous(kind, identity, names) == owner
        assert rendezvous(kind, identity, list(reversed(names))) == owner


def test_the_topology_hash_is_frozen():
    member_list = MemberList()
    member_list.update([member("c"), member("b")])
    assert member_list.topology_hash == 0x88A0005FD465C5C1


def test_gossip_is_sent_as_in_version_1():
    a = Wired(SeedProvider(["b"]))
    head = "01 01 0000000a 01 0c" + A_DIGEST
    a.expect(head, head + "9801" + A_RECORD)
    a.gossip(B_KNOCKS)
    both = "0000000a 00000001 00000002" + B_DIGEST
    view = hexlify(a.core.member_list.topology_hash.to_bytes(8, "big")).decode()
    topology = "86 02 0a 00 02 6924746f706f6c6f6779 48" + view
    arrival = "01 00 0000000a 00 0c 9801" + A_RECORD
    a.expect(arrival, "01 00 0000000a 02 0c" + both + "9802" + A_RECORD + topology)
    a.cluster.shutdown()
    a.expect(*["01 00 0000000a 00 0c 9801 82 00 6a61233030303030303061"] * 2)


def test_gossip_of_version_1_is_understood():
    a = Wired(SeedProvider([]))
    a.gossip(B_KNOCKS)
    assert a.cluster.member("b").kinds == ["tally"]
    assert a.cluster.get_state("level") == {"b": 7}
    a.gossip("01 00 0000000b 00 0c 9801" + B_BLOCKED)
    assert (a.cluster.members(), a.cluster.blocked_members()) == (["a"], ["b#0000000b"])


def test_what_a_later_release_may_add_to_gossip_is_skipped():
    a = Wired(SeedProvider([]))
    a.gossip("02" + B_KNOCKS[2:])
    assert a.cluster.members() == ["a"]
    longer_record, new_item = "86" + B_RECORD[2:] + "f5", "82 09 00"
    digest = "0000000b 00000009 00000000 ffff"
    a.gossip("01 81 0000000b 01 0e" + digest + "9802" + new_item + longer_record)
    assert a.cluster.members() == ["a", "b"] and a.core.gossiper.peers[11].beat == 9


def test_a_new_gossip_item_may_hold_every_type_that_the_format_permits():
    a = Wired(SeedProvider([]))
    new_item = "8b 09 20 4100 6178 80 a10102 f4 f5 f6 fa3fc00000 fb3ff8000000000000"
    a.gossip("01 00 0000000b 00 0c 9802" + new_item + B_BLOCKED)
    assert a.cluster.blocked_members() == ["b#0000000b"]


def test_a_digest_is_answered_only_if_a_heartbeat_in_it_is_over_three_rounds_old():
    a = Wired(SeedProvider([]))
    a.gossip(B_KNOCKS)
    a.system.run_for(4000)
    for beat, answers in (5, 0), (2, 0), (1, 1):
        a.sent = []
        a.gossip("01 01 0000000b 02 0c 0000000a %08x 00000002" % beat + B_DIGEST)
        assert len(a.sent) == answers


def test_the_gossip_table_holds_64_members_and_evicts_a_silent_one():
    def meet(number):
        record = [1, "m%d#%08x" % (number, number), "m%d" % number, [], 5]
        a.gossip("01 00 0000000b 00 0c" + hexlify(codec.encode([record])).decode())

    a = Wired(SeedProvider([]))
    a.system.run_for(4000)
    for number in range(100, 164):
        meet(number)
    assert len(a.cluster.members()) == 64 and a.cluster.member("m163") is None
    assert "no room for 'm163#000000a3' among 64" in a.toolbox.logged[-1]
    a.sent = []
    a.gossip("01 00 000000c8 00 0c 9801 85 01 6a7a233030303030306338 617a 80 01")
    a.expect("01 00 0000000a 00 0c 9801 82 03 6a7a233030303030306338")
    a.system.run_for(12_000)
    assert max(map(len, a.sent)) == 8 + 64 * 12
    meet(163)
    assert a.cluster.members() == ["a", "m163"] and len(a.core.gossiper.peers) == 64


def test_a_request_is_sent_and_its_answers_are_understood_as_in_version_1():
    for answer in REPLY % "0a", REFUSAL:
        a = Wired(kinds={})
        a.provider.show(member("b", 11))
        future = a.cluster.request("tally", "x", 5)
        a.expect(REQUEST % "0a")
        a.message(answer)
        if answer == REFUSAL:
            with raises(RequestFailed, "failed: x"):
                future.poll()
        else:
            assert future.poll() == 5


def test_a_request_of_version_1_is_answered_also_with_fields_added():
    for request in REQUEST % "0b", "8b" + REQUEST[2:] % "0b" + "f5":
        a = Wired()
        a.message("82 09 0a")
        a.message(request)
        a.expect(REPLY % "0b")


def test_a_forwarded_request_keeps_the_fields_and_flags_of_a_later_release():
    head = "00 0b 190400 6574616c6c79 6178 4105 191388 "
    for array, added in ("8a", ""), ("8b", "80"), ("8d", "f6 a1 6174 4107 07"):
        a = Wired(kinds={})
        a.provider.show(member("c", 12))
        a.message(array + head + "1840 f6 190400" + added)
        a.expect(array + head + "1841 6162 190400" + added)


def test_a_forwarded_delivery_keeps_the_fields_of_a_later_release():
    a = Wired()
    a.cluster.shutdown()
    rest = "6174 45646c65616b 81 d9f470 82 6574616c6c79 6178"
    a.message("88 03 0a" + rest + "f6 f6 07")
    a.expect("88 03 00" + rest + "f5 f6 07")


def test_answers_and_topic_requests_are_understood_with_fields_added():
    a = Wired(kinds={})
    a.provider.show(member("b", 11))
    future = a.cluster.request("tally", "x", 5)
    a.message("85" + REPLY[2:] % "0a" + "07")
    assert future.poll() == 5
    future = a.cluster.request("tally", "x", 5)
    number = codec.decode(a.sent[-1])[2]
    a.message(hexlify(codec.encode([2, 10, number, False, "x", 7])).decode())
    with raises(RequestFailed, "failed: x"):
        future.poll()

    a = Wired()
    subscribe, publish = "86" + SUBSCRIBE[2:] + "f6 07", "83" + PUBLISH[2:] + "07"
    for number, payload in (1024, subscribe), (2048, publish):
        request = [0, 11, number, "perdure.topic", "t", raw(payload), 5000, 0, None, 0]
        a.message(hexlify(codec.encode(request)).decode())
    a.expect("84 01 0b 190400 41f6", "84 01 0b 190800 41f6", DELIVERY % "0b")


def test_a_state_key_of_a_later_release_is_passed_on_unread():
    a = Wired(SeedProvider([]))
    new_key = "86 02 0b 00 01 64246e6577 41ff"
    a.gossip("01 01 0000000b 01 0c" + B_DIGEST + "9802" + B_RECORD + new_key)
    a.sent = []
    a.gossip("01 01 00000000 00 0c")
    assert raw(new_key) in a.sent[0] and a.toolbox.logged == []


def test_a_retry_that_outlives_its_caller_s_boot_is_not_run_again():
    a = Wired()
    a.message(REQUEST % "0b")
    a.remote.block_list.block("b#0000000b")
    a.provider.show(member("b", 12, kinds=()))
    a.message(REQUEST % "0b")
    assert (
        a.seen == [("a", "start x"), ("a", 5)] and a.core.placement.dedup.callers == {}
    )


def test_topic_requests_and_deliveries_are_as_in_version_1():
    def to_topic(origin, number, payload):
        request = [0, origin, number, "perdure.topic", "t", raw(payload), 5000, 0, None]
        return hexlify(codec.encode(request + [1024])).decode()

    a = Wired()
    a.message(to_topic(11, 1024, SUBSCRIBE))
    a.message(to_topic(11, 2048, PUBLISH))
    a.expect("84 01 0b 190400 41f6", "84 01 0b 190800 41f6", DELIVERY % "0b")

    a = Wired()
    a.core.member.kinds = []
    a.provider.show(member("b", 11, ["perdure.topic"]))
    probe = Probe(a.system)
    a.cluster.subscribe("t", probe.ref)
    a.cluster.publish("t", "leak")
    a.expect(to_topic(10, 1024, SUBSCRIBE), to_topic(10, 2049, PUBLISH))
    a.message(DELIVERY % "0a")
    assert probe.messages == ["leak"]
