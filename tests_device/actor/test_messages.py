from perdure import (
    RESUME,
    Actor,
    DeadLetter,
    Kill,
    OneForOne,
    PoisonPill,
    UnhandledMessage,
)
from perdure.testkit import Probe
from support.actors import (
    Puppet,
    child_of,
    drain,
    inside,
    is_stopped,
    new_system,
    puppet,
    subscriber,
    tell_all,
)
from support.checks import raises


def test_tell_never_runs_the_receiver_inline_and_keeps_the_order():
    system = new_system()
    ref, seen = puppet(system)
    for number in range(20):
        assert ref.tell(number) is True
    assert seen == []
    tell_all(system, ref, lambda actor: (actor.ref.tell("inner"), seen.append("outer")))
    assert seen == list(range(20)) + ["outer", "inner"]


def test_a_reply_goes_to_the_sender_and_comes_from_the_replier():
    system = new_system()
    (ref, _), probe = puppet(system), Probe(system)
    ref.tell(lambda actor: actor.reply("hello"), probe.ref)
    system.run_until_idle()
    assert (probe.messages, probe.senders) == (["hello"], [ref])


def test_an_actor_yields_after_five_messages_however_slow_they_are():
    for handler_ms in 0, 3:
        system, seen = new_system(), []
        for name in "ab":
            ref = system.spawn(lambda: Puppet([]))
            for _ in range(7):
                ref.tell(
                    lambda actor, name=name, seen=seen, ms=handler_ms: (
                        seen.append(name),
                        actor.system.toolbox.advance(ms),
                    )
                )
        system.run_until_idle()
        assert "".join(seen) == "aaaaabbbbbaabb"


def test_a_stop_overtakes_queued_messages():
    system = new_system()
    (ref, seen), dead = puppet(system), subscriber(system, DeadLetter)
    ref.tell("queued")
    system.stop(ref)
    assert [letter.message for letter in dead.take()] == ["queued"]
    assert seen == []


def test_supervision_overtakes_the_parents_queued_messages():
    system, seen = new_system(), []
    strategy = OneForOne(lambda error: seen.append("decided") or RESUME)
    parent = system.spawn(lambda: Puppet(seen, strategy))
    child_of(system, parent, lambda: Puppet([])).tell(ValueError())
    tell_all(system, parent, "queued")
    assert seen == ["decided", "queued"]


def test_poison_pill_and_kill_wait_their_turn():
    for fatal in PoisonPill, Kill:
        system = new_system()
        ref, seen = puppet(system)
        tell_all(system, ref, "before", fatal, "after")
        assert seen == ["before"] and is_stopped(system, ref)


def test_an_unhandled_message_is_published_and_does_not_loop():
    system = new_system()
    probe = subscriber(system, UnhandledMessage)
    ref = system.spawn(Actor)
    system.event_stream.subscribe(ref, UnhandledMessage)
    ref.tell("what?", probe.ref)
    [event] = probe.take()
    assert (event.message, event.sender, event.recipient) == ("what?", probe.ref, ref)


def test_become_replaces_or_pushes_and_unbecome_stops_at_the_first_behaviour():
    class Moody(Actor):
        def receive(self, message):
            self.act("first", message)

        def act(self, name, message):
            if message == "?":
                self.reply(name)
            elif message == "pop":
                self.unbecome()
            else:
                new, push = message
                self.become(lambda message: self.act(new, message), push)

    system = new_system()
    ref, probe = system.spawn(Moody), Probe(system)
    for step in [("a", False), ("b", False), ("c", True), "pop", "pop", "pop"]:
        ref.tell(step)
        ref.tell("?", probe.ref)
    probe.expect("a", "b", "c", "b", "first", "first")


def test_a_restart_resets_the_behaviour():
    system = new_system()
    ref, seen = puppet(system)
    tell_all(system, ref, lambda actor: actor.become(lambda _: 1 // 0, True), "boom")
    tell_all(system, ref, lambda actor: actor.unbecome(), "plain")
    assert seen == ["plain"]


def test_pushed_behaviours_are_limited():
    def push_too_many(actor):
        for _ in range(1024):
            actor.become(print, push=True)
        with raises(RuntimeError, "/user/p has pushed 1024"):
            actor.become(print, push=True)

    system = new_system()
    inside(system, puppet(system, "p")[0], push_too_many)


def test_a_full_mailbox_refuses_a_new_message_and_logs_the_actors_path():
    system = new_system()
    ref, seen = puppet(system, "small", mailbox_size=2)
    dead = subscriber(system, DeadLetter)
    assert [ref.tell(number) for number in range(3)] == [True, True, False]
    [letter] = dead.take()
    assert (letter.message, letter.recipient, drain(seen)) == (2, ref, [0, 1])
    assert system.toolbox.logged == [
        "/user/small has a full mailbox (2 messages): dead letter (int)"
    ]
    assert ref.tell(3)


def test_the_default_mailbox_takes_1024_messages():
    ref = new_system().spawn(Actor)
    assert [ref.tell(0) for _ in range(1025)].count(False) == 1


def test_terminated_and_unstashed_messages_ignore_the_mailbox_limit():
    system = new_system()
    ref, seen = puppet(system, mailbox_size=1)
    other, _ = puppet(system, "other")
    inside(system, ref, lambda actor: actor.watch(other))
    system.stop(other)
    tell_all(system, ref, "fills it")
    assert drain(seen) == ["fills it", "terminated /user/other"]

    def release(actor):
        actor.ref.tell("fills it")
        actor.unstash_all()
        actor.unbecome()

    def waiting(actor):
        return lambda message: release(actor) if message == "go" else actor.stash()

    for message in lambda actor: actor.become(waiting(actor)), "stashed", "go":
        tell_all(system, ref, message)
    assert seen == ["stashed", "fills it"]


def test_an_actors_methods_raise_a_clear_error_before_pre_start():
    with raises(RuntimeError, "not in __init__"):
        Actor().start_timer("key", "tick", 1)
