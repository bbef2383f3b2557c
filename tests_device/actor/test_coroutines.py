"""`run_async` in virtual time."""

import asyncio

from perdure import Actor, AskTimeout, Failure, Future, PoisonPill
from support.actors import Puppet, drain, inside, new_system, puppet, tell_all
from support.checks import raises


async def after(ms, outcome, seen=None):
    try:
        await asyncio.sleep(ms / 1000)
    finally:
        if seen is not None:
            seen.append("finally")
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def start(system, ref, coroutine, *more, **named):
    inside(system, ref, lambda actor: actor.run_async(coroutine, *more, **named))


def only_error(seen):
    (failure,) = drain(seen)
    assert type(failure) is Failure
    return failure.error


def test_the_value_arrives_when_the_coroutines_sleep_ends_in_virtual_time():
    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, after(3_600_000, "late"), 4_000_000)
    system.run_for(3_599_999)
    assert seen == []
    system.run_for(1)
    assert seen == ["late"]
    assert not system.has_pending_work() and not ref.has_timers_or_stash()
    assert system.scheduler.alarms == [] and system.toolbox.logged == []


def test_run_until_idle_runs_a_coroutine_that_does_not_wait_and_none_is_a_message():
    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, after(0, None))
    assert seen == [None] and system.toolbox.now_ms() == 0


def test_an_exception_arrives_as_a_failure_and_the_actor_goes_on():
    system, error = new_system(), OSError(5)
    ref, seen = puppet(system)
    start(system, ref, after(0, error))
    assert only_error(seen) is error and system.toolbox.logged == []


def test_tags_tell_outcomes_apart_which_come_in_the_order_of_their_ends():
    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, after(500, 1), tag="slow")
    start(system, ref, after(250, None), tag=0)
    start(system, ref, after(750, ValueError()), tag="bad")
    system.run_for(750)
    assert seen[:2] == [(0, None), ("slow", 1)]
    assert seen[2][0] == "bad" and type(seen[2][1].error) is ValueError


def test_each_outcome_has_the_sender_of_the_message_that_started_it():
    class Delayer(Actor):
        def receive(self, message):
            if type(message) is int:
                self.run_async(after(message, "after %d" % message))
            else:
                self.reply(message)

    system = new_system()
    ref = system.spawn(Delayer)
    slow, fast = ref.ask(500), ref.ask(250)
    system.run_for(500)
    assert (slow.poll(), fast.poll()) == ("after 500", "after 250")


def test_a_bare_asyncio_sleep_is_a_coroutine_on_every_interpreter():
    system = new_system()
    ref, seen = puppet(system)
    ref.tell(lambda actor: actor.run_async(asyncio.sleep(1), tag="first"))
    ref.tell(lambda actor: actor.run_async(asyncio.sleep(2), tag="second"))
    system.run_for(500)
    assert seen == []
    system.run_for(1500)
    assert seen == [("first", None), ("second", None)]


def test_gather_wait_for_an_event_and_an_ask_work_together():
    async def work():
        both = await asyncio.gather(after(500, "a"), after(250, "b"))
        try:
            await asyncio.wait_for(after(9000, None, seen), 0.25)
        except asyncio.TimeoutError:
            seen.append(system.toolbox.now_ms())
        await event.wait()
        try:
            await other.ask("unanswered", 125)
        except AskTimeout:
            seen.append(system.toolbox.now_ms())
        return both, await other.ask(lambda actor: actor.reply("reply"))

    system, event = new_system(), asyncio.Event()
    (ref, seen), other = puppet(system), puppet(system)[0]
    start(system, ref, work())
    system.run_for(1000)
    assert drain(seen) == ["finally", 750]
    other.tell(lambda actor: event.set())
    system.run_for(125)
    assert seen == [1125, (["a", "b"], "reply")]


def test_a_task_that_a_coroutine_starts_goes_on_after_it():
    async def work():
        tasks.append(asyncio.create_task(after(500, None, seen)))
        return "started"

    system, tasks = new_system(), []
    ref, seen = puppet(system)
    start(system, ref, work())
    system.run_for(500)
    assert seen == ["started", "finally"]


def test_a_source_that_is_added_later_wakes_a_coroutine_before_the_system_sleeps():
    from perdure.actor.dispatcher import Source

    class Late(Source):
        def poll(self):
            if polls and polls.pop():
                future.set_result("woken")

    async def work():
        return await future

    system, future, polls = new_system(), Future(), []
    ref, seen = puppet(system)
    start(system, ref, work())
    system.add_source(Late())
    system.run_until_idle()
    polls.append(True)
    system.run_until_idle()
    assert seen == ["woken"]


def test_a_timeout_runs_the_finally_blocks_and_then_sends_a_failure():
    async def work():
        try:
            await asyncio.sleep(60)
        finally:
            await after(250, None, seen)

    system = new_system()
    ref, seen = puppet(system, "meter")
    start(system, ref, work(), timeout_ms=500)
    system.run_for(749)
    assert seen == []
    system.run_for(1)
    assert seen.pop(0) == "finally"
    error = only_error(seen)
    assert isinstance(error, asyncio.TimeoutError)
    assert str(error) == "a coroutine of /user/meter did not end within 500 ms"
    assert system.toolbox.logged == []


def test_a_coroutine_that_ignores_its_cancellation_is_closed_a_second_later():
    async def stubborn():
        try:
            while True:
                try:
                    await asyncio.sleep(0.25)
                    turns.append(system.toolbox.now_ms())
                except asyncio.CancelledError:
                    pass
        finally:
            seen.append("finally")

    system, turns = new_system(), []
    ref, seen = puppet(system, "meter")
    start(system, ref, stubborn(), 100)
    system.run_for(5000)
    assert turns == [350, 600, 850] and seen.pop(0) == "finally"
    assert isinstance(only_error(seen), asyncio.TimeoutError)
    assert system.toolbox.logged == [
        "/user/meter closed a coroutine that went on for 1000 ms after it was cancelled"
    ]


def test_a_loop_around_sleep_0_lets_virtual_time_reach_its_timeout():
    async def spin():
        while True:
            await asyncio.sleep(0)

    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, spin(), 50)
    system.run_for(51)
    assert isinstance(only_error(seen), asyncio.TimeoutError)


def test_a_cancellation_from_elsewhere_is_an_ordinary_failure():
    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, after(0, asyncio.CancelledError()))
    error = only_error(seen)
    assert type(error) is RuntimeError and "CancelledError" in str(error)


def test_ctrl_c_in_a_coroutine_passes_through_the_run_method():
    system = new_system()
    ref, _ = puppet(system)
    start(system, ref, after(250, KeyboardInterrupt()))
    with raises(KeyboardInterrupt):
        system.run_for(250)


def test_a_restart_or_a_stop_cancels_it_and_no_outcome_or_dead_letter_follows():
    for ending in ValueError(), PoisonPill:
        system = new_system()
        ref, seen = puppet(system)
        start(system, ref, after(500, "stale", seen))
        tell_all(system, ref, ending)
        assert seen == ["finally"]
        system.run_for(10_000)
        assert seen == ["finally"] and system.event_stream.dead_letter_count == 0
        assert system.scheduler.alarms == [] and not system.has_pending_work()


def test_a_coroutine_whose_actor_fails_in_the_same_handler_never_begins():
    def start_and_fail(actor):
        actor.run_async(after(0, "stale", seen))
        raise ValueError

    system = new_system()
    ref, seen = puppet(system)
    tell_all(system, ref, start_and_fail, "restarted")
    assert seen == ["restarted"] and not system.has_pending_work()


def test_an_outcome_that_is_queued_at_a_restart_does_not_arrive():
    async def work():
        ref.tell(ValueError())
        return "stale"

    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, work())
    tell_all(system, ref, "restarted")
    assert seen == ["restarted"] and len(system.toolbox.logged) == 1


def test_a_stashed_outcome_arrives_again_but_not_after_a_restart():
    def stash_text(actor):
        def stashing(message):
            if type(message) is str:
                actor.stash()
            else:
                actor.receive(message)

        actor.become(stashing)

    def release(actor):
        actor.unbecome()
        actor.unstash_all()

    system = new_system()
    ref, seen = puppet(system)
    for ending, expected in (release, ["outcome"]), (ValueError(), []):
        tell_all(system, ref, stash_text)
        start(system, ref, after(0, "outcome"))
        assert seen == []
        tell_all(system, ref, ending)
        assert drain(seen) == expected and not ref.has_timers_or_stash()


def test_an_error_in_a_cancelled_coroutines_finally_block_is_logged():
    async def work():
        try:
            await asyncio.sleep(1)
        finally:
            raise OSError("stuck")

    system = new_system()
    ref, seen = puppet(system, "valve")
    start(system, ref, work())
    tell_all(system, ref, PoisonPill)
    assert seen == [] and system.toolbox.logged == [
        "/user/valve failed in a cancelled coroutine: OSError: stuck"
    ]


def test_a_shutdown_waits_for_finally_blocks_also_of_gathered_coroutines():
    async def work():
        try:
            await asyncio.gather(after(4000, 1, seen), after(4000, 2, seen))
        finally:
            await asyncio.sleep(0.25)
            seen.append("closed")

    system = new_system()
    ref, seen = puppet(system)
    start(system, ref, work())
    system.on_shutdown(lambda: seen.append("shut down"))
    assert system.shutdown().done()
    assert seen == ["finally", "finally", "closed", "shut down"]


def test_an_outcome_gets_into_a_full_mailbox():
    async def work():
        return ref.tell("first"), ref.tell("refused")

    system = new_system()
    ref, seen = puppet(system, mailbox_size=1)
    start(system, ref, work())
    assert seen == ["first", (True, False)]


def test_the_33rd_coroutine_of_an_actor_fails_and_the_others_go_on():
    system = new_system()
    (ref, seen), (other, others) = puppet(system, "busy"), puppet(system)
    for number in range(33):
        start(system, ref, after(250, number))
    assert str(only_error(seen)) == "/user/busy already runs 32 coroutines"
    start(system, other, after(250, "its own"))
    system.run_for(250)
    assert sorted(drain(seen)) == list(range(32)) and others == ["its own"]
    start(system, ref, after(0, "room again"))
    assert seen == ["room again"]


def test_bad_arguments_raise_errors_that_name_the_cause_and_start_nothing():
    def misuse(actor):
        with raises(TypeError, "not a function: call an `async def` function"):
            actor.run_async(after)
        with raises(TypeError, "takes a coroutine, not NoneType"):
            actor.run_async(None)
        with raises(TypeError, "use system.pipe for a future"):
            actor.run_async(Future())
        for timeout_ms in 0, -1, 0.5, None, True, "5":
            with raises(ValueError, "timeout_ms must be whole milliseconds"):
                actor.run_async(after(0, 1, seen), timeout_ms)

    system = new_system()
    ref, seen = puppet(system)
    inside(system, ref, misuse)
    with raises(RuntimeError, "this Actor is not running"):
        Actor().run_async(after(0, 1, seen))
    system.run_for(10)
    assert seen == [] and not system.has_pending_work()


def test_a_subclass_may_use_the_name_for_something_else():
    class Older(Puppet):
        run_async = True

    system, seen = new_system(), []
    ref = system.spawn(lambda: Older(seen))
    assert inside(system, ref, lambda actor: actor.run_async) is True
    inside(system, ref, lambda actor: Actor.run_async(actor, after(0, "still there")))
    assert seen == ["still there"]


def test_two_systems_keep_their_own_time():
    one, two = new_system(), new_system()
    (first, firsts), (second, seconds) = puppet(one), puppet(two)
    start(one, first, after(500, "one"))
    start(two, second, after(250, "two"))
    one.run_for(500)
    assert (firsts, seconds) == (["one"], [])
    two.run_for(250)
    assert seconds == ["two"]
