"""The handlers of one small write run in one step, in the order of separate steps."""

from perdure import RESUME, Actor, OneForOne
from support.actors import tell_all
from support.persistence import Clerk, clerk, new_rig


def all_of(events, handler):
    return lambda actor: actor.persist_all(events, lambda each: handler(actor, each))


def failing_at_b(actor, event):
    actor.note(event)
    if event == "b":
        raise ValueError("b")


def test_a_resume_goes_on_with_the_next_handler_ahead_of_a_later_write():
    class Lenient(Actor):
        supervisor_strategy = OneForOne(lambda error: RESUME)

        def pre_start(self):
            refs.append(self.spawn(lambda: Clerk(seen)))

    def nesting(actor, event):
        if event == "a":
            actor.persist("nested", actor.note)
        failing_at_b(actor, event)

    rig, refs, seen = new_rig(), [], []
    rig.spawn(Lenient)
    tell_all(rig.system, refs[0], all_of("abcd", nesting), "next")
    assert seen == ["a", "b", "c", "d", "nested", "next"]


def test_a_restart_drops_the_handlers_that_are_left():
    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, all_of("abc", failing_at_b), "next")
    assert seen == ["a", "b"] + [("replayed", event) for event in "abc"] + ["next"]


def test_no_handler_runs_after_one_has_stopped_the_actor():
    def stopping(actor, event):
        actor.note(event)
        actor.stop()

    rig = new_rig()
    ref, seen = clerk(rig)
    tell_all(rig.system, ref, all_of("abc", stopping))
    assert seen == ["a"]


def test_timers_ring_between_slow_handlers_without_changing_their_order():
    def noted(handler_ms):
        def slow(actor, event):
            actor.note(event)
            other.tell("heard " + event)
            rig.system.scheduler.after(1, actor.note, "rang")
            rig.toolbox.advance(handler_ms)

        rig = new_rig()
        ref, seen = clerk(rig)
        other = rig.spawn(lambda: Clerk(seen, "other"))
        tell_all(rig.system, ref, all_of("abcdef", slow), "next")
        return seen

    assert noted(10)[:4] == ["a", "rang", "b", "rang"]
    assert [note for note in noted(10) if note != "rang"] == noted(0)
