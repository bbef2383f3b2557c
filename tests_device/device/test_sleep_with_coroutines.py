import asyncio

from perdure import ActorSystem
from perdure.device import deep_sleep
from support.actors import new_system, puppet


async def upload(seconds, seen):
    try:
        await asyncio.sleep(seconds)
        return "uploaded"
    finally:
        seen.append("finally")


def test_a_deep_sleep_waits_for_a_coroutine_and_its_outcome():
    system = new_system()
    ref, seen = puppet(system)
    ref.tell(lambda actor: actor.run_async(upload(20, seen), 25_000))
    deep_sleep(system, 1000)
    assert seen == ["finally", "uploaded"]
    assert 20_000 <= system.toolbox.now_ms() <= 20_010


def test_after_thirty_seconds_a_deep_sleep_cancels_a_coroutine():
    system = new_system()
    ref, seen = puppet(system)
    ref.tell(lambda actor: actor.run_async(upload(90, seen), 100_000))
    deep_sleep(system, 1000)
    assert seen == ["finally"] and system.toolbox.now_ms() == 30_000


def test_a_coroutine_or_another_task_can_begin_a_deep_sleep_under_asyncio():
    async def upload_last():
        deep_sleep(system, 1000)
        return await upload(0.01, seen)

    async def from_the_coroutine():
        ref.tell(lambda actor: actor.run_async(upload_last()))
        await system.run()

    async def from_another_task():
        running = asyncio.create_task(system.run())
        await asyncio.sleep(0.002)
        ref.tell(lambda actor: actor.run_async(upload(0.01, seen)))
        deep_sleep(system, 1000)
        await running

    for main in from_the_coroutine, from_another_task:
        system = ActorSystem()
        system.toolbox.log = lambda text: None
        ref, seen = puppet(system)
        asyncio.run(main())
        assert seen == ["finally", "uploaded"] and system.is_finished
