import asyncio

from perdure import Actor, ActorSystem, Future
from perdure.toolbox import Toolbox
from support import heap_shortage
from support.actors import Puppet, new_system, puppet, tell_all
from support.heap_shortage import Hog


def test_a_shortage_at_any_moment_hangs_no_actor_and_loses_no_event():
    felt, _ = heap_shortage.run(0, 10, longest_ms=200)
    assert felt >= 3


def run_in_a_full_heap(system, ms, meanwhile=int):
    hog = Hog()
    try:
        hog.take(0)
        meanwhile()
        system.run_for(ms)
    finally:
        hog.give_back()
    system.run_for(1000)


def test_a_stop_a_watch_and_a_pipe_in_a_full_heap_take_effect_after_it():
    def stop_and_complete():
        system.stop(target)
        future.set_result("piped")

    system, future = new_system(), Future()
    (watcher, seen), target = puppet(system), puppet(system, "target")[0]
    tell_all(system, watcher, lambda actor: actor.watch(target))
    system.pipe(future, watcher)
    system.run_until_idle()
    run_in_a_full_heap(system, 50, stop_and_complete)
    assert sorted(seen) == ["piped", "terminated /user/target"]
    assert system.toolbox.logged[-1].startswith("the heap was full for about")


def test_a_system_whose_first_run_is_in_a_full_heap_starts_its_actors_after_it():
    system, seen = new_system(), []
    system.spawn(lambda: Puppet(seen)).tell("kept")
    run_in_a_full_heap(system, 50)
    assert seen == ["kept"]


def test_a_fixed_rate_timer_makes_up_for_each_tick_that_a_full_heap_delayed():
    class Counter(Actor):
        def pre_start(self):
            self.start_timer("beat", 1, 10, fixed_rate=True)

        def receive(self, step):
            beats[0] += step

    system, beats = new_system(), [0]
    system.spawn(Counter)
    system.run_until_idle()
    run_in_a_full_heap(system, 50)
    assert beats == [105]


def test_an_asyncio_task_that_fills_the_heap_still_runs_so_that_it_can_free_it():
    async def main():
        running = asyncio.create_task(system.run())
        await asyncio.sleep_ms(1)
        hog.take(0)
        try:
            ref.tell("meanwhile")
            for _ in range(5):
                await asyncio.sleep_ms(5)
        finally:
            hog.give_back()
        ref.tell(lambda actor: system.shutdown())
        await running

    system, hog = ActorSystem(Toolbox()), Hog()
    system.toolbox.log = lambda text, error=None: None
    ref, seen = puppet(system)
    tell_all(system, ref, lambda actor: actor.start_timer("due", "due", 10))
    asyncio.run(main())
    assert "meanwhile" in seen
