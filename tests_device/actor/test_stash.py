from perdure import DeadLetter, PoisonPill, StashError
from perdure.testkit import Probe
from support.actors import (
    Puppet,
    inside,
    new_system,
    puppet,
    subscriber,
    tell_all,
)
from support.checks import raises


class Gate(Puppet):
    """Stashes all but functions and exceptions until it is opened."""

    is_open = False

    def receive(self, message):
        if self.is_open or callable(message) or isinstance(message, Exception):
            super().receive(message)
        else:
            self.stash()

    def open(self):
        self.is_open = True
        self.unstash_all()


def gate(mailbox_size=1024):
    system, seen = new_system(), []
    return system, system.spawn(lambda: Gate(seen), "gate", mailbox_size), seen


def test_unstashed_messages_come_first_in_order_and_with_their_senders():
    system, ref, seen = gate()
    sender = Probe(system).ref
    ref.tell("a")
    ref.tell("b", sender)
    tell_all(
        system,
        ref,
        lambda actor: (
            actor.become(lambda message: seen.append((message, actor.sender))),
            actor.unstash_all(),
        ),
        "c",
    )
    assert seen == [("a", None), ("b", sender), ("c", None)]


def test_a_message_cannot_be_stashed_twice():
    def twice(actor):
        actor.stash()
        with raises(StashError, "/user/p has nothing to stash"):
            actor.stash()

    system = new_system()
    inside(system, puppet(system, "p")[0], twice)


def test_the_stash_is_as_large_as_the_mailbox():
    system, ref, _ = gate(mailbox_size=2)
    for message in "ab":
        tell_all(system, ref, message)
    assert system.toolbox.logged == []
    ref.tell(lambda actor: (setattr(Gate, "is_open", True), actor.stash()))
    try:
        system.run_until_idle()
    finally:
        Gate.is_open = False
    assert "the stash of /user/gate is full" in system.toolbox.logged[0]


def test_a_restart_unstashes():
    system, ref, seen = gate()
    tell_all(system, ref, "a", "b", ValueError(), "c", Gate.open)
    assert seen == ["a", "b", "c"]


def test_a_stop_makes_dead_letters_of_the_stash():
    system, ref, _ = gate()
    dead = subscriber(system, DeadLetter)
    tell_all(system, ref, "stashed", PoisonPill, "queued")
    assert [letter.message for letter in dead.take()] == ["stashed", "queued"]


def test_timer_messages_and_terminated_can_be_stashed():
    system, ref, seen = gate()
    other, _ = puppet(system, "other")
    inside(system, ref, lambda a: (a.watch(other), a.start_timer("t", "tick", 5)))
    system.stop(other)
    system.run_for(5)
    assert seen == []
    tell_all(system, ref, Gate.open)
    assert seen == ["terminated /user/other", "tick"]


def test_once_received_and_stashed_a_timers_message_is_like_any_other():
    def hold(actor):
        actor.become(lambda message: (actor.stash(), actor.unbecome()))
        actor.start_timer("t", "tick", 1)

    system = new_system()
    ref, seen = puppet(system)
    ref.tell(hold)
    system.run_for(5)
    tell_all(system, ref, lambda actor: (actor.cancel_timer("t"), actor.unstash_all()))
    assert seen == ["tick"]
