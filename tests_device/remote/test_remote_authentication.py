"""Only a fresh frame, made with the key for this very link, reaches an actor."""

import struct

from perdure.remote import RemoteExtensionId, frames
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.remoting import KEY, Lab

NEW_KEY = b"a newer key, and a longer one"


def signed(content):
    return frames.Signer([KEY], "").sign(content)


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
        assert b.remote.dropped == {"wrong key or cluster name": 18}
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
    spoilt.append(signed(frame[:-16] + bytes(1200)))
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
    frame = unseen_frame(lab, a)[:-16]
    later = frame[:26] + struct.pack(">Q", 20)
    new_message = b"\x09\x01\x00\x00\x01#\xf6"
    additions = (
        b"\x02" + frame[1:],
        frame[:1] + b"\x77" + later[2:] + b"a new kind of frame",
        frame[:40] + new_message + frame[40:],
    )
    lab.replay([("a", "b", signed(each)) for each in additions])
    b.probe.expect("open")
    assert b.remote.dropped == {"unknown version": 1, "unknown kind": 1}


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
    samples = [frame[:-16] for _, to, frame in recording if to == "b"]
    a.transport.close()
    link, random = b.remote.links["a"], Random(7)
    for _ in range(1200):
        sample = samples[random.below(len(samples))]
        # A fresh counter and sequence number, so that the rest of the frame is parsed.
        head = sample[:26] + struct.pack(">QH", link.highest_counter + 1, link.expected)
        start = 36 if random.below(8) else 0
        frame = mutated(random, head + sample[36:], start)
        if frame[26:34] == head[26:34]:
            lab.inject("a", "b", signed(frame))
            lab.run_for(0)
        while link.fragments and random.below(4):
            size = min(link.to_come, 1144)
            numbers = link.highest_counter + 1, link.expected, 0, link.to_come - size
            rest = struct.pack(">QHHH", *numbers) + bytes(size)
            lab.inject("a", "b", signed(head[:26] + rest))
            lab.run_for(0)
        assert 0 <= b.remote.free_bytes <= 16384
    assert b.remote.dropped["unreadable"] > 300 and link.expected > 300
    assert all(line.count("\n") == line.count("\x1b") == 0 for line in b.toolbox.logged)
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
