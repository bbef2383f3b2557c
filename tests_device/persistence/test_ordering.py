from perdure.persistence import (
    AsyncHandlerInvocation,
    DeleteMessagesSuccess,
    JournalError,
    SaveSnapshotSuccess,
    StashingHandlerInvocation,
    WriteRejected,
)
from support.actors import drain, tell_all
from support.persistence import (
    Clerk,
    calls,
    clerk,
    new_rig,
    persisting,
    replayed,
    store_events,
    was_logged,
    written,
)


def doing(name, *steps):
    """A command that notes `name`, and makes each call with name + its suffix."""

    def command(actor):
        actor.note(name)
        for call, suffix in steps:
            getattr(actor, call)(name + suffix, actor.note)

    return command


def outcome(*commands):
    """What an actor with a slow journal notes."""
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.delay("write_messages", 10, times=100)
    tell_all(rig.system, ref, *commands)
    rig.system.run_for(1000)
    return " ".join(seen)


def numbered(name, *names):
    return doing(name, *[(call, str(at + 1)) for at, call in enumerate(names)])


def test_a_handler_runs_after_the_calling_code_and_after_storage():
    def command(actor):
        actor.persist("a", lambda event: actor.note(len(stored("p", 1, 9, 9).poll())))
        actor.note("returning")

    rig = new_rig()
    stored = rig.journal.store.replay_messages
    ref, seen = clerk(rig)
    release = rig.journal.hold("write_messages")
    tell_all(rig.system, ref, command)
    assert seen == ["returning"]
    release()
    rig.system.run_for(60_000)
    assert seen == ["returning", 1]


def test_persist_persist_all_and_defer_hold_back_commands_unless_async():
    for call, argument in ("persist", "e"), ("persist_all", "e"), ("defer", "e"):
        for suffix, expected in ("", "0 e next"), ("_async", "next 0 e"):

            def command(actor, name=call + suffix, argument=argument):
                actor.persist_async("0", actor.note)
                getattr(actor, name)(argument, actor.note)

            assert outcome(command, "next") == expected


def test_persist_all_is_one_write_and_no_events_are_no_write():
    rig = new_rig()
    ref, seen = clerk(rig)
    rig.journal.fail("write_messages", WriteRejected("no"))
    for events in "ab", [], (letter for letter in "cd"):
        ref.tell(lambda actor, events=events: actor.persist_all(events, actor.note))
    tell_all(rig.system, ref, "end")
    assert [entry[2] for entry in seen[:2]] + seen[2:] == ["a", "b", "c", "d", "end"]
    assert written(rig) == [[1, 2], [3, 4]] and rig.events("p") == ["c", "d"]


def test_a_defer_stores_nothing_and_takes_no_number():
    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, numbered("a", "persist", "defer", "persist", "defer"))
    assert written(rig) == [[1, 2]] and rig.events("p") == ["a1", "a3"]


def test_a_defer_runs_at_once_if_no_handler_is_pending():
    for persist, defer in ("persist", "defer"), ("persist_async", "defer_async"):

        def command(actor, calls=(defer, persist, defer, defer)):
            numbered("a", *calls)(actor)
            actor.note("returning")

        assert outcome(command) == "a a1 returning a2 a3 a4"


def test_one_write_is_in_flight_and_the_rest_go_together_after_it():
    rig = new_rig()
    ref, seen = clerk(rig)
    release = rig.journal.hold("write_messages")
    tell_all(rig.system, ref, *[numbered(name, "persist_async") for name in "abcd"])
    assert written(rig) == [[1]]
    release()
    rig.system.run_until_idle()
    assert written(rig) == [[1], [2, 3, 4]]
    assert [after for _, after in calls(rig.journal, "write_messages")] == [0, 1]


def test_a_later_persist_holds_back_commands_for_an_async_one_before_it():
    mixed = "persist", "persist_async", "persist"
    both = [numbered(name, *mixed) for name in "ab"]
    assert outcome(*both) == "a a1 a2 a3 b b1 b2 b3"
    both = [numbered(name, *mixed[:2]) for name in "ab"]
    assert outcome(*both).replace("a2 b ", "b a2 ") == "a a1 b a2 b1 b2"


def test_with_slow_storage_only_async_calls_let_the_next_command_in():
    held = [doing(name, ("persist", "-e"), ("defer", "-d")) for name in "xy"]
    assert outcome(*held) == "x x-e x-d y y-e y-d"
    free = [doing(name, ("persist_async", "-e")) for name in "xy"]
    assert outcome(*free) == "x y x-e y-e"


def test_nested_handlers_run_after_all_outer_ones():
    for outer, inner, expected in (
        ("persist", "persist", "a outer1 outer2 inner1 inner2 b"),
        ("persist_async", "persist_async", "a b outer1 outer2 inner1 inner2"),
        ("persist", "persist_async", "a outer1 outer2 b inner1 inner2"),
        ("persist_async", "persist", "a b outer1 outer2 inner1 inner2"),
        ("persist", "defer", "a outer1 outer2 inner1 inner2 b"),
    ):

        def command(actor, outer=outer, inner=inner):
            def handler(event):
                actor.note(event)
                getattr(actor, inner)("inner" + event[-1], actor.note)

            actor.note("a")
            for event in "outer1", "outer2":
                getattr(actor, outer)(event, handler)

        assert outcome(command, "b") == expected


def test_a_persist_inside_an_async_handler_holds_back_commands():
    def command(actor):
        def handler(event):
            actor.persist("inner", actor.note)
            actor.ref.tell("next")

        actor.persist_async("outer", handler)

    assert outcome(command) == "inner next"


def test_the_sender_in_handlers_and_hooks_is_that_of_the_command():
    class Answering(Clerk):
        def receive_command(self, command):
            self.persist_async(command, lambda event: self.persist("in", self.reply))
            self.defer_async("deferred", self.reply)

        def on_persist_rejected(self, error, event):
            self.reply("rejected")

        def on_persist_failure(self, error, event):
            self.reply("failed")

    rig = new_rig()
    ref, _ = clerk(rig, Answering)
    first, second, third = rig.probe(), rig.probe(), rig.probe()
    ref.tell("fine", first.ref)
    ref.tell(object(), second.ref)
    first.expect("deferred", "in")
    second.expect("rejected", "deferred")
    rig.journal.fail("write_messages", JournalError("broken"))
    ref.tell("doomed", third.ref)
    third.expect("failed")


def test_become_works_in_recovery_commands_and_handlers():
    class Moody(Clerk):
        def receive_recover(self, event):
            self.become(self.mood("replay"))

        def mood(self, name):
            def behaviour(command):
                self.note(name)
                if command == "become":
                    self.become(self.mood("command"))
                elif command == "persist":
                    self.persist("e", lambda event: self.become(self.mood("handler")))
                else:
                    self.unbecome()

            return behaviour

    rig = new_rig()
    store_events(rig, 1)
    ref, seen = clerk(rig, Moody)
    tell_all(rig.system, ref, "become", "persist", "back", "plain")
    assert seen == ["replay", "command", "handler", "plain"]


def test_a_persist_from_outside_a_command_is_written_too():
    rig, actors = new_rig(), []
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, actors.append)
    actors[0].persist("outside", seen.append)
    tell_all(rig.system, ref, "next")
    assert seen == ["outside", "next"]


def test_persistent_actor_base_can_be_driven_directly_by_its_public_methods():
    def command(actor):
        actor.persist("a", actor.note)
        actor.base.flush_batch()
        actor.persist("b", actor.note)
        actor.handle_journal_response(DeleteMessagesSuccess(1))
        actor.handle_snapshot_response(SaveSnapshotSuccess(None))

    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, command)
    assert seen == ["a", "b", "DeleteMessagesSuccess", "SaveSnapshotSuccess"]
    assert written(rig) == [[1], [2]]


def test_commands_wait_once_1024_handlers_are_pending():
    rig = new_rig()
    ref, seen = clerk(rig)
    release = rig.journal.hold("write_messages")
    many = lambda actor: actor.persist_all_async(range(1023), len_of)  # noqa: E731
    len_of = [].append
    tell_all(rig.system, ref, many, numbered("a", "persist_async"), "b")
    assert drain(seen) == ["a"]
    release()
    rig.system.run_until_idle()
    assert sorted(seen) == ["a1", "b"]


def test_a_handler_that_cannot_be_called_is_refused_before_anything_is_stored():
    rig = new_rig()
    ref, seen = clerk(rig, name="meter")
    tell_all(rig.system, ref, lambda actor: actor.persist("a", None), persisting("b"))
    assert was_logged(rig, "/user/meter gave a handler that cannot be called")
    rig.reboot()
    assert clerk(rig)[1] == replayed("b")


def test_persist_and_defer_queue_handler_invocations_that_run_from_the_front():
    def queue_four(actor):
        actor.persist("a", handler)
        actor.persist_async("b", handler)
        actor.defer("c", handler)
        actor.defer_async("d", handler)
        queues.append(actor.base.pending_invocations)

    def queued():
        return [(type(each), each.event, each.sequence_nr) for each in queues[0]]

    def handler(event):
        seen.append((event, queues[0][0].event, len(queues[0])))

    rig, queues = new_rig(), []
    ref, seen = clerk(rig)
    release = rig.journal.hold("write_messages")
    tell_all(rig.system, ref, queue_four)
    assert queued() == [
        (StashingHandlerInvocation, "a", 1),
        (AsyncHandlerInvocation, "b", 2),
        (StashingHandlerInvocation, "c", 0),
        (AsyncHandlerInvocation, "d", 0),
    ]
    release()
    rig.system.run_until_idle()
    assert seen == [("a", "a", 4), ("b", "b", 3), ("c", "c", 2), ("d", "d", 1)]
    assert queued() == []
