"""`run_async` on the real clock, under each way of running a system."""

import asyncio

from perdure import ActorSystem, Toolbox
from support.actors import puppet


class QuietToolbox(Toolbox):
    def log(self, text, error=None):
        pass


def forever(system):
    system.run_forever()


def in_steps(system):
    while not system.is_finished:
        system.run_for(3)


def as_a_task(system):
    asyncio.run(system.run())


def as_a_task_after_it_has_begun(system):
    system.run_until_idle()
    asyncio.run(system.run())


def blocking_inside_a_task(system):
    async def main():
        system.run_forever()
        await asyncio.sleep(0)

    asyncio.run(main())


DRIVERS = (
    forever,
    in_steps,
    as_a_task,
    as_a_task_after_it_has_begun,
    blocking_inside_a_task,
)


def shut_down(actor):
    actor.system.shutdown()


async def wait_for_ever(seen):
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.002)
        seen.append("finally")


def run_under_each_driver(work, timeout_ms=5000):
    """What the actor has seen each time, once `work(ref, seen)` has shut the system down."""
    results = []
    for drive in DRIVERS:
        system = ActorSystem(QuietToolbox())
        ref, seen = puppet(system)
        coroutine = work(ref, seen)
        ref.tell(lambda actor, given=coroutine: actor.run_async(given, timeout_ms))
        drive(system)
        assert system.is_finished
        results.append(seen)
    return results


def test_sleeps_events_timers_and_asks_work_under_each_driver():
    async def work(ref, seen):
        event = asyncio.Event()
        ref.tell(lambda actor: actor.start_timer("t", lambda _: event.set(), 5))
        await asyncio.gather(event.wait(), asyncio.wait_for(pause(), 4))
        seen.append(await ref.ask(lambda actor: actor.reply("reply")))
        return shut_down

    async def pause():
        await asyncio.sleep(0.002)

    assert run_under_each_driver(work) == [["reply"]] * len(DRIVERS)


def test_a_timeout_runs_finally_before_the_failure_under_each_driver():
    async def work(ref, seen):
        def note(failure):
            seen.append(type(failure.error))
            ref.system.shutdown()

        ref.tell(lambda actor: actor.become(note))
        await wait_for_ever(seen)

    expected = ["finally", asyncio.TimeoutError]
    assert run_under_each_driver(work, 100) == [expected] * len(DRIVERS)


def test_a_restart_runs_finally_and_sends_nothing_under_each_driver():
    async def work(ref, seen):
        ref.tell(ValueError())
        try:
            await wait_for_ever(seen)
        finally:
            ref.tell(lambda actor: actor.start_timer("t", shut_down, 5))

    assert run_under_each_driver(work) == [["finally"]] * len(DRIVERS)


def test_a_coroutine_can_shut_its_own_system_down_under_each_driver():
    async def work(ref, seen):
        ref.system.shutdown()
        await wait_for_ever(seen)

    assert run_under_each_driver(work) == [["finally"]] * len(DRIVERS)


def test_another_task_can_wake_a_coroutine_that_began_before_or_under_asyncio():
    async def wait():
        await event.wait()
        seen.append("woken")
        return shut_down

    async def main():
        running = asyncio.create_task(system.run())
        await asyncio.sleep(0.01)
        event.set()
        await asyncio.wait_for(running, 10)

    for begins_before in False, True:
        system, event = ActorSystem(), asyncio.Event()
        ref, seen = puppet(system)
        ref.tell(lambda actor: actor.run_async(wait(), 60_000))
        if begins_before:
            system.run_until_idle()
        asyncio.run(main())
        assert seen == ["woken"]
