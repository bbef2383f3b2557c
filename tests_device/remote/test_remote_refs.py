"""A remote ref behaves like a local one, and reaches only what was offered."""

from perdure import PENDING, Actor, AskTimeout, PoisonPill, Terminated, codec
from perdure.actor.cell import Cell
from perdure.actor.messages import Control
from perdure.remote import RemoteError
from perdure.remote.refs import RemoteRef
from perdure.testkit import Probe
from support.checks import raises
from support.remoting import Echo, Lab


def test_a_tell_arrives_with_a_sender_that_can_be_answered():
    lab = Lab()
    a, b = lab.pair()
    assert a.ref("b", "probe").tell({"litres": (1, 2.5, b"x")}, a.probe.ref) is True
    a.ref("b", "probe").tell("anonymous")
    lab.run_for(50)
    sender, nobody = b.probe.senders
    b.probe.expect({"litres": (1, 2.5, b"x")}, "anonymous")
    assert nobody is None
    sender.tell("thanks")
    lab.run_for(50)
    a.probe.expect("thanks")


def test_an_ask_gets_its_reply():
    lab = Lab()
    a, _ = lab.pair()
    futures = [a.ref("b", "echo").ask(number) for number in range(20)]
    assert [lab.wait(future) for future in futures] == list(range(20))


def test_an_ask_that_gets_no_reply_times_out_and_names_the_actor():
    lab = Lab()
    a, _ = lab.pair()
    with raises(AskTimeout, "b/probe did not reply within 300 ms"):
        lab.wait(a.ref("b", "probe").ask("hello", 300))


def test_refs_travel_inside_messages_to_a_third_system_and_home_again():
    lab = Lab()
    a, b = lab.pair()
    c = lab.boot("c")
    a.ref("b", "probe").tell({"refs": [a.probe.ref, a.ref("b", "echo")]})
    lab.run_for(50)
    theirs, own = b.probe.take()[0]["refs"]
    assert own is b.echo
    b.ref("c", "probe").tell(theirs)
    lab.run_for(50)
    (handed_on,) = c.probe.take()
    handed_on.tell(handed_on)
    lab.run_for(50)
    assert a.probe.take()[0] is a.probe.ref


def test_a_forwarded_ask_is_answered_by_a_third_system():
    class Forwarder(Actor):
        def receive(self, message):
            b.ref("c", "echo").tell(message, self.sender)

    lab = Lab()
    a, b = lab.pair()
    lab.boot("c")
    b.remote.expose("forwarder", b.system.spawn(Forwarder))
    assert lab.wait(a.ref("b", "forwarder").ask("far")) == "far"


def test_refs_to_one_actor_are_equal_and_others_are_not():
    lab = Lab()
    a, b = lab.pair()
    a.ref("b", "probe").tell([a.probe.ref, a.probe.ref, a.echo])
    lab.run_for(50)
    first, second, other = b.probe.take()[0]
    assert first == second != other and len({first, second, other}) == 2
    assert a.ref("b", "echo") == a.ref("b", "echo") != a.ref("c", "echo")
    assert a.ref("a", "echo") is a.echo


def test_a_poison_pill_stops_a_remote_actor_after_its_messages():
    lab = Lab()
    a, b = lab.pair()
    echo = a.ref("b", "echo")
    a.probe.watch(echo)
    a.system.run_until_idle()
    echo.tell("last words", a.probe.ref)
    echo.tell(PoisonPill)
    lab.run_for(50)
    words, terminated = a.probe.take()
    assert (words, terminated.ref) == ("last words", echo)


def test_an_ask_fails_at_once_and_says_why_if_nobody_can_take_it():
    lab = Lab()
    a, b = lab.pair()
    b.remote.expose("narrow", b.system.spawn(Actor, mailbox_size=1))
    b.system.stop(b.echo)
    a.ref("b", "narrow").tell("fills it")
    futures = [a.ref("b", name).ask("hi") for name in ("narrow", "echo", "nobody")]
    lab.run_for(50)
    for future, why in zip(futures, ("full mailbox", "has stopped", "not exposed")):
        with raises(AskTimeout, why):
            future.poll()
    assert b.dead_letters() == ["hi"] * 3


def test_4096_bytes_pass_and_a_larger_message_fails_at_the_sender():
    lab = Lab()
    a, b = lab.pair()
    largest = bytes(range(256)) * 16
    assert lab.wait(a.ref("b", "echo").ask(largest)) == largest
    with raises(RemoteError, "too large: 4100 bytes") as caught:
        a.ref("b", "echo").ask(largest + b"!").poll()
    assert caught.error.transient is False
    assert a.ref("b", "probe").tell(largest + b"!") is False
    assert a.has_logged("too large") and a.dead_letters() == [largest + b"!"]


def test_an_unserialisable_message_fails_at_the_sender_and_names_the_type():
    lab = Lab()
    a, b = lab.pair()
    with raises(RemoteError, "not serialisable: cannot store a value of type set"):
        a.ref("b", "echo").ask([{1}]).poll()
    for _ in range(12):  # Past the point at which dead letters are no longer logged.
        del a.toolbox.logged[:]
        assert a.ref("b", "probe").tell({1}) is False
        assert a.has_logged("type set")
    lab.run_for(50)
    b.probe.expect()


def test_a_reply_that_cannot_be_sent_fails_the_ask_and_spares_the_actor():
    class Wordy(Actor):
        def receive(self, size):
            self.reply("x" * size)

    lab = Lab()
    a, b = lab.pair()
    b.remote.expose("wordy", b.system.spawn(Wordy))
    with raises(AskTimeout, "could not reply: the message is too large"):
        lab.wait(a.ref("b", "wordy").ask(5000))
    assert lab.wait(a.ref("b", "wordy").ask(2)) == "xx"


def test_a_class_that_the_receiver_lacks_fails_only_its_own_message():
    class Reading:
        pass

    lab = Lab()
    a, b = lab.pair()
    codec.register(Reading)
    try:
        futures = [a.ref("b", "echo").ask(each) for each in (1, Reading(), 3)]
    finally:
        codec.unregister(Reading)
    assert lab.wait(futures[0]) == 1 and lab.wait(futures[2]) == 3
    with raises(AskTimeout, "is not registered"):
        futures[1].poll()
    assert b.has_logged("Reading")


def test_an_actor_that_was_neither_exposed_nor_sent_cannot_be_reached():
    lab = Lab()
    a, b = lab.pair()
    hidden = Probe(b.system, "hidden")
    a.ref("b", "hidden").tell(1)
    for key in (b"//user/hidden", b"#" + bytes(8), b"#" + bytes(7) + b"\x04", b""):
        RemoteRef(a.remote, "b", key).tell(2)
    lab.run_for(50)
    hidden.expect()
    b.probe.expect()
    assert lab.wait(a.ref("b", "echo").ask("still there")) == "still there"


def test_the_librarys_own_actors_cannot_be_exposed_or_sent():
    lab = Lab()
    a, b = lab.pair()
    journal = a.system.system_guardian.spawn(Actor, "journal", 4)
    with raises(TypeError, "an app's actor"):
        a.remote.expose("journal", journal)
    assert a.ref("b", "probe").tell([journal]) is False
    a.ref("b", "probe").tell("from the journal", journal)
    lab.run_for(50)
    assert b.probe.senders == [None]


def test_a_ref_of_an_earlier_boot_reaches_nothing_but_a_name_reaches_the_new_actor():
    lab = Lab()
    a, b = lab.pair()
    b.ref("a", "probe").tell(b.probe.ref)
    lab.run_for(2000)
    (old,) = a.probe.take()
    b = lab.boot("b")
    b.ref("c", "probe").tell(b.probe.ref)
    old.tell("to the old")
    a.ref("b", "probe").tell("to the name")
    lab.run_for(100)
    b.probe.expect("to the name")


def test_the_table_of_sent_refs_lets_go_of_finished_asks_and_stopped_actors():
    lab = Lab()
    a, b = lab.pair()
    for number in range(60):
        passing = a.system.spawn(Echo)
        a.ref("b", "probe").ask(passing, 5)
        assert lab.wait(a.ref("b", "echo").ask(number)) == number
        a.system.stop(passing)
    assert len(a.remote._refs._targets) < 16


def test_bad_names_and_addresses_are_refused_by_name():
    a = Lab().boot("a")
    for name in ("", "$cluster", "a/b", "x" * 65, "\x1b[2J", None):
        with raises(ValueError, "1 to 64 bytes"):
            a.remote.expose(name, a.echo)
        with raises(ValueError, "1 to 64 bytes"):
            a.ref("b", name)
    with raises(ValueError, "1 to 128 bytes"):
        a.ref(("b", 4001), "echo")


def test_an_endpoint_gets_messages_with_their_origin_until_it_is_removed():
    lab = Lab()
    a, b = lab.pair()
    got = []
    b.remote.serve("cluster", lambda *arrival: got.append(arrival))
    a.remote.send("b", "cluster", ["x" * 4096, "envelope"])
    lab.run_for(100)
    b.remote.serve("cluster", None)
    a.remote.send("b", "cluster", "too late")
    lab.run_for(100)
    assert got == [(["x" * 4096, "envelope"], "a")]


def test_only_an_endpoint_message_that_is_still_unsent_can_be_withdrawn():
    lab = Lab()
    a, b = lab.pair()
    got = []
    b.remote.serve("cluster", lambda message, _: got.append(message))
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.cut("a", "b")
    a.remote.send("b", "cluster", "sent")
    lab.run_for(10)
    a.ref("b", "probe").tell("unwanted")
    for message in "first", "unwanted", "last":
        a.remote.send("b", "cluster", message)
    for message, is_taken in ("sent", False), ("unwanted", True), ("unwanted", False):
        assert (
            a.remote.withdraw("b", "cluster", lambda m, x=message: m == x) is is_taken
        )
    lab.heal()
    lab.run_for(1000)
    assert (got, b.probe.take()) == (["sent", "first", "last"], ["unwanted"])
    assert (a.remote.queued_bytes(), a.remote.free_bytes) == (0, 16384)


def test_a_lost_link_hands_back_only_the_endpoint_messages_that_were_never_sent():
    lab = Lab()
    a, _ = lab.pair()
    unsent = []
    a.remote.serve("cluster", None, unsent.append)
    lab.wait(a.ref("b", "echo").ask("makes the link"))
    lab.cut("a", "b")
    for message in "may have arrived", "never sent":
        a.remote.send("b", "cluster", message)
        lab.run_for(500)
    assert a.remote.is_connected("b") and a.remote.is_silent("b")
    lab.run_for(11_000)
    assert unsent == ["never sent"] and not a.remote.is_connected("b")


def watching_pair():
    lab = Lab()
    a, b = lab.pair()
    a.probe.watch(a.ref("b", "echo"))
    lab.run_for(100)
    return lab, a, b


def test_each_watcher_of_a_remote_actor_gets_one_terminated():
    lab, a, b = watching_pair()
    second = Probe(a.system)
    second.watch(a.ref("b", "echo"))
    lab.run_for(100_000)
    a.probe.expect()
    b.system.stop(b.echo)
    lab.run_for(30_000)
    a.probe.expect(Terminated)
    second.expect(Terminated)


def test_watching_a_missing_remote_actor_gives_terminated():
    lab = Lab()
    a, _ = lab.pair()
    a.probe.watch(a.ref("b", "nobody"))
    a.probe.watch(a.ref("nowhere", "echo"))
    lab.run_for(100)
    assert [message.ref.path for message in a.probe.take()] == ["b/nobody"]
    lab.run_for(11_000)
    assert [message.ref.path for message in a.probe.take()] == ["nowhere/echo"]


def test_a_silent_peer_gives_terminated_after_about_twelve_seconds():
    lab, a, b = watching_pair()
    b.transport.close()
    lab.run_for(11_000)
    a.probe.expect()
    lab.run_for(2000)
    a.probe.expect(Terminated)


def test_a_rebooted_peer_gives_terminated_at_the_next_probe():
    lab, a, _ = watching_pair()
    lab.boot("b")
    lab.run_for(2100)
    a.probe.expect(Terminated)


def test_a_watch_that_starts_after_a_reboot_watches_the_new_actor():
    lab = Lab()
    a, _ = lab.pair()
    lab.wait(a.ref("b", "echo").ask(1))
    b = lab.boot("b")
    lab.run_for(2000)
    a.probe.watch(a.ref("b", "echo"))
    lab.run_for(5000)
    a.probe.expect()
    b.system.stop(b.echo)
    lab.run_for(100)
    a.probe.expect(Terminated)


def test_dropping_a_peer_ends_its_watches_and_asks():
    lab, a, b = watching_pair()
    future = a.ref("b", "echo").ask("queued")
    assert future.poll() is PENDING
    a.remote.drop("b")
    a.probe.expect(Terminated)
    with raises(AskTimeout, "b/echo is lost"):
        future.poll()
    assert lab.wait(a.ref("b", "echo").ask("back")) == "back"
    assert not b.echo._watchers


def test_an_unwatch_or_the_watchers_end_leaves_nothing_on_either_side():
    for stop_watcher in (False, True):
        lab, a, b = watching_pair()
        undo = PoisonPill if stop_watcher else Control(Cell.unwatch, a.ref("b", "echo"))
        a.probe.ref.tell(undo)
        lab.run_for(100)
        assert not b.echo._watchers
        b.system.stop(b.echo)
        lab.run_for(61_000)
        a.probe.expect()
        assert a.remote.links == b.remote.links == {}


def test_a_watch_is_sent_even_when_the_buffer_refuses_messages():
    lab = Lab()
    a, b = lab.pair()
    while a.ref("b", "probe").tell(0):
        pass
    a.probe.watch(a.ref("b", "echo"))
    lab.run_for(1000)
    a.probe.expect()
    b.system.stop(b.echo)
    lab.run_for(100)
    a.probe.expect(Terminated)
