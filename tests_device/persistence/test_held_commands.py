from perdure import DeadLetter, PoisonPill, StashError, backoff_on_stop
from support.actors import drain, is_stopped, subscriber, tell_all
from support.persistence import (
    Clerk,
    clerk,
    new_rig,
    persisting,
    replayed,
    store_events,
    was_logged,
)


class Stashing(Clerk):
    """Stashes capital letters until it is opened or restarted."""

    closed = True

    def receive_command(self, command):
        if self.closed and type(command) is str and command.isupper():
            self.stash()
        else:
            super().receive_command(command)

    def open(self, event=None):
        self.closed = False
        self.unstash_all()

    def post_restart(self, error):
        self.closed = False


def held(kind=Clerk, mailbox_size=1024):
    rig = new_rig()
    ref, seen = clerk(rig, kind, "meter", mailbox_size)
    return rig, ref, seen, rig.journal.hold("write_messages")


def test_unstashed_messages_go_ahead_of_held_commands_from_anywhere():
    def in_the_handler(actor):
        actor.persist("e", actor.open)

    def in_the_command(actor):
        actor.persist("e", len)
        actor.open()

    for command in in_the_handler, in_the_command:
        rig, ref, seen, release = held(Stashing)
        tell_all(rig.system, ref, "A", "B", command, "c", "d")
        assert seen == []
        release()
        rig.system.run_until_idle()
        assert seen == ["A", "B", "c", "d"]


def test_messages_released_by_an_async_handler_wait_for_no_new_traffic():
    rig, ref, seen, release = held(Stashing)
    tell_all(rig.system, ref, "A", lambda actor: actor.persist_async("e", actor.open))
    release()
    rig.system.run_until_idle()
    assert seen == ["A"]


def test_stash_raises_in_a_queued_handler_and_in_replay():
    class Confused(Clerk):
        def receive_recover(self, event):
            self.stash()

    rig = new_rig()
    ref, seen = clerk(rig, Confused, "meter")
    tell_all(rig.system, ref, lambda actor: actor.persist("e", actor.receive_recover))
    assert was_logged(rig, "/user/meter failed", "StashError")
    assert [type(error) for error in seen] == [StashError]


def test_a_restart_returns_the_stash_and_then_the_held_commands():
    rig, ref, seen, release = held(Stashing)
    tell_all(rig.system, ref, "A", "B", lambda actor: actor.persist("e", abs), "c")
    release()
    rig.system.run_until_idle()
    assert seen == replayed("e") + ["A", "B", "c"]


def test_stopping_makes_dead_letters_of_the_stash_and_the_held_commands():
    rig, ref, seen, release = held(Stashing)
    letters = subscriber(rig.system, DeadLetter)
    tell_all(rig.system, ref, "A", persisting("e"), "b")
    rig.system.stop(ref)
    assert [letter.message for letter in letters.take()] == ["A", "b"]


def test_held_commands_fill_the_mailbox_and_no_accepted_one_is_dropped():
    rig, ref, seen, release = held(mailbox_size=3)
    tell_all(rig.system, ref, persisting("a", "b", "c", "d"))
    accepted = []
    for number in range(5):
        accepted.append(ref.tell(number))
        rig.system.run_until_idle()
    assert accepted == [True, True, True, False, False]
    assert was_logged(rig, "/user/meter has a full mailbox")
    release()
    rig.system.run_until_idle()
    assert seen == ["a", "b", "c", "d", 0, 1, 2]


def test_a_replay_completes_although_the_mailbox_is_full():
    rig, seen = new_rig(), []
    store_events(rig, 40)
    ref = rig.system.spawn(lambda: Clerk(seen), mailbox_size=1)
    assert ref.tell("first") and not ref.tell("second")
    rig.system.run_until_idle()
    assert seen == replayed(*range(1, 41)) + ["first"]


def test_a_poison_pill_is_not_held_back():
    rig, ref, seen, release = held()
    tell_all(rig.system, ref, persisting("a"), "b", PoisonPill)
    assert is_stopped(rig.system, ref)
    release()
    assert rig.events("p") == ["a"] and seen == []


def test_an_ordinary_stop_command_waits_its_turn():
    rig, ref, seen, release = held()
    tell_all(rig.system, ref, persisting("a"), "b", lambda actor: actor.stop())
    assert not is_stopped(rig.system, ref)
    release()
    assert is_stopped(rig.system, ref) and seen == ["a", "b"]


def test_a_timers_message_is_held_like_a_command():
    def command(actor):
        actor.start_timer("t", "tick", 5)
        actor.persist("a", actor.note)

    rig, ref, seen, release = held()
    ref.tell(command)
    rig.system.run_for(100)
    assert drain(seen) == []
    release()
    rig.system.run_until_idle()
    assert seen == ["a", "tick"]


def test_a_backoff_supervisor_drops_no_command_that_it_accepted():
    rig, seen = new_rig(), []
    ref = rig.spawn(backoff_on_stop(lambda: Clerk(seen), 100, 1000), mailbox_size=3)
    rig.journal.delay("write_messages", 10, times=100)
    accepted = []
    for number in range(40):
        if ref.tell(persisting(number)):
            accepted.append(number)
        rig.system.run_for(2)
    rig.system.run_for(1000)
    assert 7 < len(accepted) < 40 and seen == accepted


def test_a_backoff_supervisor_that_waits_for_its_child_notices_its_end():
    rig, seen = new_rig(), []
    ref = rig.spawn(backoff_on_stop(lambda: Clerk(seen), 100, 100, 0), mailbox_size=1)
    rig.journal.hold("write_messages")
    for command in persisting("a"), "b", "c":
        tell_all(rig.system, ref, command)
    rig.system.run_for(10_100)
    tell_all(rig.system, ref, "d")
    assert seen[1:] == ["d"]
