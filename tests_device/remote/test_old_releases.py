"""A node of wire version 1, which did not encrypt, is refused by name."""

from binascii import unhexlify

from support.remoting import Lab

KEY = bytes(range(16))
# As 0.2.0 sent them, in the cluster "farm": a probe, an offer, a datagram, and a batch
# that tells "valve" to open.
RECORDED = (
    "0101a1a1a1a1a1a1a1a1a2a2a2a2a2a2a2a200000000000000000000000000000001273178502f86"
    "3225e0a43ae154feb848",
    "0100b1b1b1b1b1b1b1b1b2b2b2b2b2b2b2b2a2a2a2a2a2a2a2a20000000000000000d13de524938d"
    "7488cd81cc8e7af5fcf1",
    "0103a1a1a1a1a1a1a1a1a2a2a2a2a2a2a2a2b2b2b2b2b2b2b2b2000000000000000362656174d68b"
    "6c628ff560b6f7c189f51eaacdf7",
    "0102a1a1a1a1a1a1a1a1a2a2a2a2a2a2a2a2b2b2b2b2b2b2b2b20000000000000005000000000000"
    "02060000012f76616c7665f600060a00052f76616c7665003fa3a3a3a3a3a3a3a3646f70656e0002"
    "0a00012f78003fa4a4a4a4a4a4a4a4f600060000182f76616c7665d81b836001a1667369676e616c"
    "6a506f69736f6e50696c6c6006473c53465466f00ee85cc78d6825",
)
FRAMES = [unhexlify(text) for text in RECORDED]
REFUSAL = (
    " runs a release that does not encrypt, such as 0.2.0 or 0.3.0 (wire version 1), "
    "and is refused: update all members together"
)


def boot(lab, address, key=KEY, **settings):
    return lab.boot(address, key=key, cluster_name="farm", **settings)


def refused(host):
    lines = [line for line in host.toolbox.logged if line.endswith(REFUSAL)]
    return [line[: -len(REFUSAL)] for line in lines]


def test_each_old_node_is_named_once_and_gets_no_answer():
    for keys in {}, {"key": b"the key that follows", "second_key": KEY}:
        lab = Lab()
        new = boot(lab, "new", **keys)
        new.remote.expose("valve", new.probe.ref)
        for address in "north", "south":
            lab.replay([(address, "new", frame) for frame in FRAMES])
        assert refused(new) == ["north", "south"]
        assert new.remote.dropped == {"old release": 8}
        assert (new.probe.take(), new.datagrams, new.remote.links) == ([], [], {})
        assert new.transport.frames_sent == 0


def test_an_old_node_with_another_key_is_not_taken_for_a_member():
    lab = Lab()
    new = boot(lab, "new", b"another key, next door")
    lab.replay([("north", "new", frame) for frame in FRAMES])
    assert new.remote.dropped == {"wrong key or cluster name": 4}


def test_at_most_64_old_nodes_are_named():
    lab = Lab()
    new = boot(lab, "new")
    lab.replay([(str(number), "new", FRAMES[0]) for number in range(70)])
    assert refused(new) == [str(number) for number in range(64)]


def test_an_ask_of_an_old_node_fails_with_the_cause_and_sends_nothing_in_plain():
    lab = Lab()
    new, recording = boot(lab, "new"), lab.record()
    asked = new.ref("north", "valve").ask("open")
    lab.run_for(1300)
    in_plain = [frame[:-16] for _, _, frame in recording if frame[0] == 1]
    token = new.remote.links["north"].token
    assert in_plain == [b"\1\1" + new.remote.boot_id + token + bytes(16) + b"\2"]
    lab.replay([("north", "new", FRAMES[1])])
    assert str(asked.exception()) == "north/valve" + REFUSAL


def test_a_recorded_frame_of_an_old_release_does_not_end_a_link():
    lab = Lab()
    a, _ = boot(lab, "a"), boot(lab, "b")
    a.probe.watch(a.ref("b", "echo"))
    lab.run_for(100)
    lab.replay([("b", "a", frame) for frame in FRAMES])
    assert a.remote.is_connected("b") and a.probe.take() == []


def test_a_node_that_asks_for_the_version_is_not_taken_for_an_old_one():
    lab = Lab()
    a, b = boot(lab, "a"), boot(lab, "b")
    lab.cut("b", "a")
    recording = lab.record()
    asked = a.ref("b", "echo").ask(1)
    lab.run_for(2000)
    lab.heal()
    assert lab.wait(asked) == 1 and 1 in [frame[0] for _, _, frame in recording]
    assert b.remote.dropped == {} and b.toolbox.logged == []
