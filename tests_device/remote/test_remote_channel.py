"""The ordered channel and datagrams, on networks that misbehave."""

from perdure import PENDING, AskTimeout
from perdure.remote import BlockListProvider, RemoteError
from perdure.testkit.virtual_toolbox import Random
from support.checks import raises
from support.remoting import Lab

BUDGET = 16384


def send_all(lab, ref, messages):
    for message in messages:
        while not ref.tell(message):
            lab.run_for(100)


def mixed_sizes(seed):
    lab = Lab(seed, loss=0.2, duplication=0.2, reordering=0.2, delay_ms=(1, 30))
    recording = lab.record()
    a, b = lab.pair()
    random = Random(seed)
    sent = [
        (number, bytes(random.below(4080 if number % 5 == 0 else 40)))
        for number in range(40)
    ]
    for message in sent:
        send_all(lab, a.ref("b", "probe"), [message])
        send_all(lab, b.ref("a", "probe"), [message])
    lab.run_for(20_000)
    assert a.probe.take() == b.probe.take() == sent
    assert max(len(frame) for _, _, frame in recording) == 1200
    assert a.remote.free_bytes == b.remote.free_bytes == BUDGET


def test_messages_of_every_size_arrive_once_and_in_order_both_ways():
    for seed in range(4):
        mixed_sizes(seed)


def test_sizes_around_a_fragments_end_arrive_whole():
    lab = Lab()
    a, b = lab.pair()
    for size in list(range(1127, 1134)) + list(range(2271, 2278)):
        a.ref("b", "probe").tell(bytes(size))
        lab.run_for(30)
        b.probe.expect(bytes(size))


def dialling_at_once(seed):
    lab = Lab(seed, loss=0.2, duplication=0.3, reordering=0.3, delay_ms=(0, 9))
    a, b = lab.pair()
    a.ref("b", "probe").tell("from a")
    lab.run_for(seed % 12)
    b.ref("a", "probe").tell("from b")
    lab.run_for(9000)
    a.probe.expect("from b")
    b.probe.expect("from a")


def test_two_nodes_that_connect_to_each_other_at_once_lose_nothing():
    for seed in range(25):
        dialling_at_once(seed)


def reboots(seed):
    lab = Lab(seed, loss=0.1, duplication=0.2, reordering=0.2, delay_ms=(1, 20))
    a, b = lab.pair()
    random, arrived = Random(seed), []
    for number in range(60):
        a.ref("b", "probe").tell(number)
        lab.run_for(random.below(200))
        if random.below(8) == 0:
            arrived += b.probe.take()
            b = lab.boot("b")
    lab.run_for(15_000)
    arrived += b.probe.take()
    assert arrived == sorted(set(arrived))
    assert set(arrived + a.dead_letters()) == set(range(60))
    assert lab.wait(a.ref("b", "echo").ask("at last", 20_000)) == "at last"
    return len(arrived)


def test_reboots_at_any_moment_lose_messages_only_as_dead_letters_and_repeat_none():
    for seed in range(6):
        assert reboots(seed) > 30


def test_small_messages_share_a_frame_and_a_reply_carries_the_acknowledgement():
    lab = Lab()
    a, b = lab.pair()
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.run_for(20)
    recording = lab.record()
    for number in range(20):
        a.ref("b", "echo").tell(number, a.probe.ref)
    lab.run_for(5000)
    assert a.probe.take() == list(range(20))
    assert [source for source, _, _ in recording] == ["a", "b", "a"]


def test_sequence_numbers_wrap_and_counters_outgrow_small_ints():
    lab = Lab(1, loss=0.2, duplication=0.3)
    a, b = lab.pair()
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.run_for(3000)
    for link in a.remote.links["b"], b.remote.links["a"]:
        link.sequence = link.expected = 0xFFFD
        link.counter = (1 << 30) - 3
    assert [lab.wait(a.ref("b", "echo").ask(n)) for n in range(8)] == list(range(8))


def test_an_outage_of_nine_seconds_loses_nothing():
    lab = Lab()
    a, b = lab.pair()
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.cut("b", "a")
    send_all(lab, a.ref("b", "probe"), [1, bytes(4000), 3])
    lab.run_for(9000)
    lab.heal()
    lab.run_for(2000)
    b.probe.expect(1, bytes(4000), 3)


def test_after_ten_seconds_without_an_answer_messages_become_dead_letters():
    lab = Lab()
    a = lab.boot("a")
    a.ref("b", "probe").tell("one", a.probe.ref)
    future = a.ref("b", "echo").ask("two", 60_000)
    lab.run_for(10_000)
    assert future.poll() is PENDING
    lab.run_for(500)
    with raises(AskTimeout, "b/echo does not answer"):
        future.poll()
    one, two = a.dead.take()
    assert (one.message, one.sender, two.message) == ("one", a.probe.ref, "two")
    assert one.recipient == a.ref("b", "probe")
    assert a.remote.free_bytes == BUDGET
    lab.boot("b")
    assert lab.wait(a.ref("b", "echo").ask("at last")) == "at last"


def test_a_stall_of_this_node_does_not_end_the_link():
    lab = Lab()
    a, b = lab.pair()
    a.ref("b", "probe").tell("patient")
    a.system.run_until_idle()
    a.toolbox.advance(3_600_000)
    lab.run_for(100)
    b.probe.expect("patient")


def test_a_link_is_forgotten_when_idle_and_no_message_is_lost_around_that_moment():
    for wait_ms in range(59_984, 60_010, 2):
        lab = Lab(wait_ms)
        a, b = lab.pair()
        a.ref("b", "probe").tell(1)
        lab.run_for(wait_ms + 10)
        a.ref("b", "probe").tell(2)
        lab.run_for(61_000)
        b.probe.expect(1, 2)
        assert a.remote.links == b.remote.links == {}
        assert a.system.run_slice() is None


def test_all_peers_share_one_buffer_and_a_dead_one_cannot_take_it_all():
    lab = Lab()
    a, b = lab.pair()
    taken = []
    for address in "dead", "gone":
        count = 0
        while a.ref(address, "probe").tell(bytes(100)):
            count += 1
        taken.append(count)
    assert taken == [66, 22]
    with raises(RemoteError, "the send buffer is full") as caught:
        a.ref("dead", "echo").ask(bytes(100)).poll()
    assert caught.error.transient is True and a.has_logged("the send buffer is full")
    assert lab.wait(a.ref("b", "echo").ask(bytes(1000))) == bytes(1000)
    b.ref("a", "probe").tell(bytes(4096))
    lab.run_for(100)
    a.probe.expect(bytes(4096))


def test_many_large_messages_at_once_take_turns_within_the_budget():
    lab = Lab()
    hub = lab.boot("hub")
    for number in range(8):
        lab.boot(str(number)).ref("hub", "probe").tell(bytes([number]) * 4096)
    least = BUDGET
    for _ in range(150):
        lab.run_for(5)
        least = min(least, hub.remote.free_bytes)
    assert 0 <= least < 4096
    assert sorted(hub.probe.take()) == [bytes([n]) * 4096 for n in range(8)]


def test_half_a_message_from_a_peer_that_died_frees_its_buffer():
    lab = Lab(delay_ms=(1, 1))
    a, b = lab.pair()
    a.ref("b", "probe").tell(bytes(4000))
    lab.run_for(6)
    a.transport.close()
    lab.run_for(10)
    assert b.remote.free_bytes < BUDGET - 4000
    lab.run_for(13_000)
    assert b.remote.free_bytes == BUDGET
    b.probe.expect()


def test_a_full_table_of_peers_forgets_the_idlest_and_never_a_busy_one():
    lab = Lab()
    hub = lab.boot("hub", max_peers=2)
    for address in "abc":
        assert lab.wait(lab.boot(address).ref("hub", "echo").ask(1)) == 1
    lab.run_for(50)
    assert sorted(hub.remote.links) == ["b", "c"]
    assert hub.ref("x", "probe").tell(1) and hub.ref("y", "probe").tell(1)
    with raises(RemoteError, "all 2 peers are busy"):
        hub.ref("z", "echo").ask(1).poll()


def test_running_out_of_memory_in_a_send_is_a_lost_frame():
    lab = Lab()
    a, b = lab.pair()
    send, errors = a.transport.send, [OSError(12), None, MemoryError(), OSError(12)]

    def failing_send(address, frame):
        error = errors.pop(0) if errors else None
        if error:
            raise error
        send(address, frame)

    a.transport.send = failing_send
    assert lab.wait(a.ref("b", "echo").ask("through")) == "through"
    assert a.remote.dropped == {"unsent": 3}


def test_a_shutdown_sends_queued_messages_and_reports_what_it_could_not():
    lab = Lab()
    a, b = lab.pair()
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.run_for(20)
    a.ref("b", "probe").tell("goodbye")
    a.ref("nobody", "probe").tell("unheard")
    a.system.shutdown()
    lab.run_for(20)
    b.probe.expect("goodbye")
    assert a.system.event_stream.dead_letter_count == 1
    assert a.has_logged("nobody/probe was not reached before the shutdown")
    with raises(RemoteError, "has shut down"):
        a.ref("b", "echo").ask(1).poll()


def test_a_datagram_waits_for_the_link_and_names_the_boot_that_sent_it():
    lab = Lab(duplication=1)
    a, b = lab.pair()
    a.remote.send_datagram("b", b"replaced")
    a.remote.send_datagram("b", bytes(1150))
    a.remote.send_datagram("a", b"to itself")
    lab.run_for(50)
    assert b.datagrams == [(bytes(1150), "a", a.remote.boot_id)]
    assert a.datagrams == [] and a.remote.free_bytes == BUDGET
    with raises(RemoteError, "too large"):
        a.remote.send_datagram("b", bytes(1151))


def test_datagrams_pass_a_blocked_channel_and_are_never_sent_again():
    lab = Lab()
    a, b = lab.pair()
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.cut("b", "a")
    a.ref("b", "probe").tell(bytes(4000))
    a.remote.send_datagram("b", b"beat")
    lab.run_for(1000)
    assert [arrival[0] for arrival in b.datagrams] == [b"beat"]
    b.probe.expect()
    c = lab.boot("c")
    c.remote.send_datagram("nobody", b"beat")
    lab.run_for(61_000)
    assert c.transport.frames_sent == 1 and c.remote.free_bytes == BUDGET


def test_a_link_follows_each_reboot_whichever_end_speaks_first():
    lab = Lab()
    a, b = lab.pair()
    boots = []
    for speaker_is_a in True, True, False:
        b = lab.boot("b")
        boots.append(b.remote.boot_id)
        speaker, address = (a, "b") if speaker_is_a else (b, "a")
        speaker.remote.send_datagram(address, b"beat")
        lab.run_for(50)
        assert a.remote.links["b"].peer_boot_id == boots[-1]
        assert list(a.remote.links) == ["b"]
    assert len(set(boots)) == 3


def test_a_listener_that_fails_is_logged_and_stops_nothing():
    lab = Lab()
    a, b = lab.pair()
    b.remote.on_datagram = lambda *arrival: 1 // 0
    a.remote.send_datagram("b", b"beat")
    assert lab.wait(a.ref("b", "echo").ask(1)) == 1
    assert b.has_logged("listener failed: ZeroDivisionError")


def test_the_block_list_keeps_the_newest_32_ids_once_each():
    blocked = Lab().boot("a").remote.block_list
    assert isinstance(blocked, BlockListProvider)
    for number in list(range(40)) + [39]:
        blocked.block("north#%d" % number)
    assert blocked.blocked_members() == ["north#%d" % n for n in range(8, 40)]
    assert blocked.is_blocked("north#8") and not blocked.is_blocked("north#7")
