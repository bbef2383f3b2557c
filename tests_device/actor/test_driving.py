import asyncio

from perdure import ActorSystem, Toolbox
from support.actors import Puppet, new_system, puppet


def run_beside(system, task):
    async def main():
        running = asyncio.create_task(system.run())
        try:
            return await task()
        finally:
            system.shutdown()
            await running

    return asyncio.run(main())


class CountingToolbox(Toolbox):
    sleeps = 0

    def sleep(self, ms, has_work):
        self.sleeps += 1
        super().sleep(ms, has_work)


def test_run_for_sleeps_between_timers_on_the_real_clock():
    system = ActorSystem(CountingToolbox())
    ref, seen = puppet(system)
    ref.tell(lambda actor: actor.start_timer("t", "tick", 20))
    ref.tell(lambda actor: actor.start_timer("end", lambda _: system.shutdown(), 40))
    system.run_for(60_000)
    assert seen == ["tick"]
    assert system.toolbox.now_ms() >= 40 and system.toolbox.sleeps <= 6


def test_run_for_returns_although_actors_stay_busy():
    def again(actor):
        system.toolbox.advance(1)
        actor.ref.tell(again)

    system = new_system()
    puppet(system)[0].tell(again)
    system.run_for(50)
    assert 50 <= system.toolbox.now_ms() <= 52


def test_a_tell_from_another_task_wakes_a_sleeping_system():
    # With no timer set the system would sleep for an hour.
    system = ActorSystem()
    ref, seen = puppet(system)

    async def task():
        await asyncio.sleep(0.01)
        ref.tell("wake up")
        for _ in range(10):
            await asyncio.sleep(0)
        assert seen == ["wake up"]
        return await ref.ask(lambda actor: actor.reply("awaited"))

    assert run_beside(system, task) == "awaited"


def test_timers_fire_under_asyncio_on_both_clocks():
    for system in ActorSystem(), new_system():

        def later(actor):
            sender = actor.sender
            actor.start_timer("t", lambda _: sender.tell("rang"), 15)

        async def task(ref=system.spawn(lambda: Puppet([]))):  # noqa: B008
            return await ref.ask(later)

        assert run_beside(system, task) == "rang"
        assert system.toolbox.now_ms() >= 15


def test_busy_actors_give_other_tasks_a_turn_within_10_ms():
    def again(actor):
        system.toolbox.advance(1)
        actor.ref.tell(again)

    async def task():
        times = []
        for _ in range(20):
            await asyncio.sleep(0)
            times.append(system.toolbox.now_ms())
        return [after - before for before, after in zip(times, times[1:])]

    system = new_system()
    puppet(system)[0].tell(again)
    gaps = run_beside(system, task)
    assert sum(gaps) > 0 and max(gaps) <= 10
