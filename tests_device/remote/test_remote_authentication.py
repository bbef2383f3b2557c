"""Only a fresh frame, made with the key for this very link, reaches an actor."""

import struct

from perdure.crypto import Keyring
from perdure.remote import RemoteExtensionId
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.remoting import KEY, Lab

NEW_KEY = b"a newer key, and a longer one"


KEYRING = Keyring([KEY], "frames", "", 1300)


def sealed(content):
    return KEYRING.seal(content[:32], content[32:])


def content_of(frame):
    return frame[:32] + bytes(KEYRING.unseal(frame))


def counter(number):
    return number.to_bytes(6, "big")


def opened_valve():
    """`a` has told `b` "open" and sent it a datagram, and all of that is recorded."""
    lab = Lab()
    recording = lab.record()
    a, b = lab.pair()
    a.ref("b", "probe").tell("open")
    a.remote.send_datagram("b", b"beat")
    lab.run_for(100)
    lab.tap = None
    b.probe.expect("open")
    assert b.datagrams.pop()[0] == b"beat"
    return lab, a, b, recording


def assert_untouched(*hosts):
    for host in hosts:
        assert (host.probe.take(), host.datagrams) == ([], [])


def test_there_is_no_default_key_and_no_short_one():
    transport = Lab().transport("a")
    with raises(ValueError, "needs a secret key"):
        RemoteExtensionId(transport)
    for key in (b"fifteen bytes..", "text of sixteen or more", 16):
        with raises(ValueError, "16 or more bytes"):
            RemoteExtensionId(transport, key)
        with raises(ValueError, "16 or more bytes"):
            RemoteExtensionId(transport, KEY, second_key=key)
    with raises(ValueError, "buffer_bytes is at least 10240"):
        RemoteExtensionId(transport, KEY, buffer_bytes=4096)


def test_a_wrong_key_or_cluster_name_is_counted_logged_and_not_answered():
    for settings in ({"key": NEW_KEY}, {"cluster_name": "next door"}):
        lab = Lab()
        a, b = lab.boot("a", **settings), lab.boot("b")
        a.ref("b", "probe").tell("open")
        lab.run_for(11_000)
        assert_untouched(b)
        assert b.remote.dropped == {
            "wrong key or cluster name": 19
        }  # One is a version probe.
        assert b.transport.frames_sent == 0
        assert b.toolbox.logged == [
            "dropped a frame (a; %d so far): wrong key or cluster name" % count
            for count in (1, 10)
        ]
        assert a.has_logged("has another key or cluster name")


def test_joining_a_cluster_makes_a_new_boot_that_only_that_cluster_hears():
    lab, a, b, _ = opened_valve()
    before = a.remote.boot_id
    a.remote.join("farm")
    a.ref("b", "probe").tell("from the farm")
    lab.run_for(100)
    assert_untouched(b)
    b.remote.join("farm")
    lab.run_for(1000)
    b.probe.expect("from the farm")
    assert a.remote.boot_id != before


def test_neighbouring_steps_of_a_key_rotation_understand_each_other():
    steps = [(KEY, None), (KEY, NEW_KEY), (NEW_KEY, KEY), (NEW_KEY, None)]
    for first in range(4):
        for second in range(first, 4):
            lab = Lab()
            a = lab.boot("a", key=steps[first][0], second_key=steps[first][1])
            b = lab.boot("b", key=steps[second][0], second_key=steps[second][1])
            a.ref("b", "probe").tell("hello")
            lab.run_for(100)
            assert b.probe.take() == (["hello"] if second - first < 2 else [])


def test_a_replay_is_dropped_and_counted_and_the_link_lives_on():
    lab, a, b, recording = opened_valve()
    a.probe.watch(a.ref("b", "echo"))
    for _ in range(2):  # Within the window of recent frames, and then behind it.
        before = b.remote.dropped.get("replayed", 0)
        lab.replay(recording)
        assert_untouched(a, b)
        assert b.remote.dropped["replayed"] == before + 3
        for number in range(30):
            assert lab.wait(a.ref("b", "echo").ask(number)) == number


def test_recorded_frames_are_refused_after_either_end_reboots_or_forgets():
    for change in "a", "b", "ab", "drop", "idle":
        for is_linked_again in False, True:
            lab, a, b, recording = opened_valve()
            a = lab.boot("a") if change in ("a", "ab") else a
            b = lab.boot("b") if change in ("b", "ab") else b
            if change == "drop":
                b.remote.drop("a")
            lab.run_for(61_000 if change == "idle" else 1000)
            if is_linked_again:
                a.probe.watch(a.ref("b", "echo"))
                lab.run_for(100)
            lab.replay(recording)
            lab.replay(recording)
            assert_untouched(a, b)
            assert sum(b.remote.dropped.values()) >= 6
            assert lab.wait(a.ref("b", "echo").ask("alive")) == "alive"
            assert_untouched(a, b)


def test_a_delayed_frame_cannot_restore_a_link_to_an_earlier_boot():
    lab = Lab(delay_ms=(1, 1))
    a, b = lab.pair()
    a.remote.send_datagram("b", b"from the old boot")
    lab.run_for(1)
    lab.cut("a", "b")
    held_back = lab.record()
    lab.run_for(10)
    lab.tap = None
    lab.heal()
    a = lab.boot("a")
    lab.wait(a.ref("b", "echo").ask(1))
    assert len(held_back) == 1
    lab.replay(held_back)
    assert_untouched(b)
    assert b.remote.links["a"].peer_boot_id == a.remote.boot_id


def test_a_frame_reaches_neither_its_sender_nor_another_member():
    lab, a, b, _ = opened_valve()
    c = lab.boot("c")
    for host in a, b:
        lab.wait(host.ref("c", "echo").ask(1))
    lab.cut("a", "b")
    recording = lab.record()
    a.ref("b", "probe").tell("for b alone")
    a.remote.send_datagram("b", b"for b alone")
    lab.run_for(10)
    lab.tap = None
    unseen = [frame for _, to, frame in recording if to == "b"]
    for source, to in "ba", "ac", "bc", "cb":
        lab.replay([(source, to, frame) for frame in unseen])
    assert_untouched(a, b, c)
    assert a.remote.dropped["reflected"] == 2
    assert c.remote.dropped == {"stale": 6}  # Two are b's answers to "c".
    lab.heal()
    lab.run_for(1000)
    b.probe.expect("for b alone")


def unseen_frame(lab, a):
    lab.cut("a", "b")
    recording = lab.record()
    a.ref("b", "probe").tell("open")
    a.system.run_until_idle()
    return recording[0][2]


def test_a_frame_with_any_byte_or_its_length_changed_is_rejected():
    lab, a, b, _ = opened_valve()
    frame = unseen_frame(lab, a)
    spoilt = [frame[:size] for size in range(len(frame))] + [frame + b"\0"]
    for at in range(len(frame)):
        spoilt.append(frame[:at] + bytes([frame[at] ^ 1 << at % 8]) + frame[at + 1 :])
    spoilt.append(sealed(frame[:32] + bytes(1152)))
    lab.replay([("a", "b", each) for each in spoilt])
    assert_untouched(b)
    assert b.remote.dropped == {
        "garbage": 51,
        "wrong key or cluster name": len(spoilt) - 51,
    }
    lab.replay([("a", "b", frame)])
    b.probe.expect("open")


def test_what_a_later_release_may_add_is_skipped():
    lab, a, b, _ = opened_valve()
    frame = content_of(unseen_frame(lab, a))
    # Its value is one that this release cannot decode.
    new_message = b"\x09\x01\x00\x00\x01$\xff"
    additions = (
        b"\x03" + frame[1:],
        b"\x02\x77" + frame[2:26] + counter(20) + b"a new kind of frame",
        b"\x02\x01" + frame[2:26] + counter(21) + b"a probe with a body",
        frame[:38] + new_message + frame[38:],
    )
    lab.replay([("a", "b", sealed(each)) for each in additions])
    b.probe.expect("open")
    assert b.remote.dropped == {"unknown version": 1, "unknown kind": 1}


def test_a_link_is_made_although_its_probe_and_offer_have_bodies():
    lab = Lab()
    a, b = lab.pair()
    extended = []

    def extend(send):
        def send_with_body(address, frame):
            if frame[1] < 2:
                extended.append(frame[1])
                frame = sealed(frame[:32] + b"what else it supports")
            send(address, frame)

        return send_with_body

    for host in a, b:
        host.transport.send = extend(host.transport.send)
    assert lab.wait(a.ref("b", "echo").ask(1)) == 1
    assert extended == [1, 0, 1] and a.remote.dropped == b.remote.dropped == {}


def test_what_a_later_release_may_put_in_place_of_the_padding_is_skipped():
    lab, a, b, _ = opened_valve()
    content = content_of(unseen_frame(lab, a))
    size = 48 - len(content) % 16
    trailer = b"\0" + b"?" * (size - 2) + bytes([size])
    # Without the tag, and the block of padding that sealing adds.
    frame = KEYRING.sign(sealed(content + trailer)[:-32])
    lab.replay([("a", "b", frame)])
    b.probe.expect("open")
    assert b.remote.dropped == {}


def test_no_frame_shows_a_message_a_name_or_that_a_message_is_repeated():
    lab = Lab()
    recording = lab.record()
    for _ in range(3):
        a, b = lab.pair()
        for _ in range(3):
            for message in "secret", "secret" * 600:
                assert lab.wait(a.ref("b", "echo").ask(message)) == message
            a.remote.send_datagram("b", b"secret" * 8)
    # By their first byte, since one list of them all would need a large block of heap.
    seen = [[] for _ in range(256)]
    for _, _, frame in recording:
        assert b"secret" not in frame and b"echo" not in frame
        if frame[1] != 0:  # An offer may be repeated, whole.
            for at in range(32, len(frame) - 16, 16):
                assert frame[at : at + 16] not in seen[frame[at]]
                seen[frame[at]].append(frame[at : at + 16])
    assert sum(map(len, seen)) > 4000


def test_a_genuine_frame_whose_body_is_not_whole_blocks_is_counted():
    lab, a, b, _ = opened_valve()
    frame = unseen_frame(lab, a)
    lab.replay([("a", "b", KEYRING.sign(frame[:size])) for size in (34, 47, 49)])
    assert_untouched(b)
    assert b.remote.dropped == {"unreadable": 3}


def test_hellos_replayed_from_many_addresses_make_no_link_and_fill_no_table():
    lab, a, b, recording = opened_valve()
    lab.replay([("spoofed %d" % n, "b", recording[0][2]) for n in range(100)])
    assert list(b.remote.links) == ["a"] and len(b.remote._offers) <= 32
    assert lab.wait(lab.boot("c").ref("b", "echo").ask(1)) == 1


def test_more_peers_than_max_offers_can_connect_at_once():
    lab = Lab()
    hub = lab.boot("hub")
    hub.remote.max_offers, hub.transport.queue_size = 4, 64
    echoes = [lab.boot(str(n)).ref("hub", "echo") for n in range(12)]
    futures = [echo.ask(n) for n, echo in enumerate(echoes)]
    lab.run_for(100)
    assert [future.poll() for future in futures] == list(range(12))


def mutated(random, data, start):
    data = bytearray(data)
    for _ in range(1 + random.below(3)):
        at = start + random.below(len(data) - start + 1)
        choice = random.below(8)
        if choice == 0:
            data = data[:at]
        elif choice == 1:
            data = data[:at] + bytes([random.below(256)]) + data[at:]
        elif at < len(data):
            data[at] = (0, 1, 4, 255, random.below(256), data[at] ^ 1)[choice - 2]
    return bytes(data)


def test_fuzzed_frames_with_a_good_tag_raise_nothing_and_leak_nothing():
    lab, a, b, _ = opened_valve()
    recording = lab.record()
    a.probe.watch(a.ref("b", "probe"))
    for message in ([a.echo, a.ref("c", "x"), {"k": (1.5, -1)}], bytes(1300)):
        lab.wait(a.ref("b", "echo").ask(message))
    lab.tap = None
    samples = [content_of(frame) for _, to, frame in recording if to == "b"]
    a.transport.close()
    lab.cut("b", "a")  # No time passes, so its answers would pile up on their way.
    link, random = b.remote.links["a"], Random(7)
    for _ in range(1200):
        sample = samples[random.below(len(samples))]
        # A fresh counter and sequence number, so that the rest of the frame is parsed.
        head = sample[:26] + counter(link.highest_counter + 1)
        head += struct.pack(">H", link.expected)
        start = 34 if random.below(8) else 0
        frame = mutated(random, head + sample[34:], start)
        if frame[26:32] == head[26:32]:
            lab.inject("a", "b", sealed(frame))
            lab.run_for(0)
        while link.fragments and random.below(4):
            size = min(link.to_come, 1144)
            rest = struct.pack(">HHH", link.expected, 0, link.to_come - size)
            rest = counter(link.highest_counter + 1) + rest + bytes(size)
            lab.inject("a", "b", sealed(head[:26] + rest))
            lab.run_for(0)
        assert 0 <= b.remote.free_bytes <= 16384
    assert b.remote.dropped["unreadable"] > 300 and link.expected > 300
    assert all(line.count("\n") == line.count("\x1b") == 0 for line in b.toolbox.logged)
    lab.heal()
    lab.run_for(75_000)
    assert b.remote.free_bytes == 16384 and b.remote.links == {}
    assert lab.wait(lab.boot("a").ref("b", "echo").ask("alive")) == "alive"


def test_an_endless_flood_starves_no_actor_and_lets_run_until_idle_return():
    lab, a, b, recording = opened_valve()
    flood = [bytes(60), b"", recording[0][2], recording[-2][2]]
    read = []

    def receive():
        read.append(len(b.probe.messages))
        return flood[len(read) % 4], "a"

    b.transport.receive = receive
    b.probe.ref.tell("local")
    b.system.run_until_idle()
    assert read.index(1) <= 4 and len(read) <= 600
