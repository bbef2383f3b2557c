import asyncio

from perdure import PENDING, Future, failed, ready
from support.checks import raises


def test_ready_and_failed_futures_give_their_outcome_at_every_poll():
    value, error = ready(None), failed(KeyError("k"))
    for _ in range(2):
        assert value.poll() is None
        with raises(KeyError):
            error.poll()


def test_a_promise_is_pending_until_completed_and_keeps_its_first_outcome():
    future = Future()
    assert future.poll() is PENDING
    assert future.set_result(1) is True
    assert future.set_result(2) is False
    assert future.set_exception(ValueError()) is False
    assert future.poll() == 1


def test_each_poll_resumes_a_generator_once():
    seen = []

    def steps():
        seen.append(1)
        yield
        seen.append(2)
        yield
        return "done"

    future = Future(steps())
    assert seen == []
    assert (future.poll(), seen) == (PENDING, [1])
    assert (future.poll(), seen) == (PENDING, [1, 2])
    assert future.poll() == future.poll() == "done"


def test_yield_from_gives_another_futures_value_or_error():
    promise = Future()

    def steps():
        first = yield from ready(1)
        try:
            yield from promise
        except KeyError:
            return first + 1

    future = Future(steps())
    assert future.poll() is PENDING
    promise.set_exception(KeyError())
    assert future.poll() == 2


def test_a_chain_of_300_futures_needs_no_stack():
    def plus_one(future):
        return (yield from future) + 1

    future = promise = Future()
    for _ in range(300):
        future = Future(plus_one(future))
    assert future.poll() is PENDING
    promise.set_result(0)
    assert future.poll() == 300


def test_ctrl_c_passes_through_and_the_future_never_looks_successful():
    def steps():
        raise KeyboardInterrupt
        yield

    future = Future(steps())
    with raises(KeyboardInterrupt):
        future.poll()
    with raises(RuntimeError, "interrupted by KeyboardInterrupt"):
        future.poll()


def test_misuse_of_a_future_raises_an_error_that_names_it():
    def waits_for_itself():
        yield from selfish

    selfish = Future(waits_for_itself())
    with raises(RuntimeError, "completed by its generator"):
        selfish.set_result(1)
    with raises(RuntimeError, "waiting for itself"):
        selfish.poll()
    with raises(TypeError, "takes a generator, not int"):
        Future(3)
    with raises(TypeError, "fails with an exception"):
        failed("text")
    with raises(ValueError, "PENDING"):
        ready(PENDING)


def test_await_sleeps_until_a_promise_is_completed():
    promise, polls = Future(), []

    class Counted(Future):
        def poll(self):
            polls.append(1)
            return super().poll()

    def steps():
        return (yield from promise) + 1

    async def complete():
        await asyncio.sleep(0.03)
        promise.set_result(1)

    async def main():
        asyncio.create_task(complete())
        return await Counted(steps())

    assert asyncio.run(main()) == 2
    assert len(polls) == 2


def test_await_drives_a_generator_that_yields_bare_and_raises_its_error():
    def steps():
        yield
        yield
        raise KeyError("late")

    async def main():
        assert await ready(5) == 5
        with raises(KeyError):
            await Future(steps())
        return True

    assert asyncio.run(main())


def test_a_cancelled_await_leaves_no_listener_behind():
    promise = Future()

    async def wait():
        await promise

    async def main():
        with raises(asyncio.TimeoutError):
            await asyncio.wait_for(wait(), 0.005)

    asyncio.run(main())
    assert promise._listeners == []


def test_a_coroutine_that_awaits_asyncio_is_a_type_error_and_asyncio_goes_on():
    async def sleeping():
        await asyncio.sleep(0)

    async def waiting():
        await event.wait()

    def refused(function):
        coroutine = function()
        with raises(TypeError, "takes a generator, not"):
            Future(coroutine).poll()
        coroutine.close()

    async def main():
        for function in sleeping, waiting, sleeping:
            refused(function)
        event.set()
        await asyncio.sleep(0.002)
        return "went on"

    event = asyncio.Event()
    for function in sleeping, waiting:
        refused(function)
    assert asyncio.run(main()) == "went on"


def test_a_generator_may_start_an_asyncio_task_and_wait_for_it():
    def steps():
        done = Future()

        async def work():
            await asyncio.sleep(0)
            done.set_result(7)

        asyncio.create_task(work())
        yield
        return (yield from done)

    async def main():
        return await Future(steps())

    assert asyncio.run(main()) == 7
